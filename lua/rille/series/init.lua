local File = require("rille.data.file")
local errors = require("rille.errors")
local plain_text = require("rille.plain_text")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")
local text_file = require("rille.data.text_file")

--- What the readers of time series share. A series is an f32 tensor [steps, variables] on the CPU,
--- with NaN for a missing value.
---@class rille.series
local M = { MISSING = 0 / 0, LARGEST = 3.4e38, MAX_BYTES = 1 << 32, MAX_VALUES = 1 << 28 }

local CHUNK = 1 << 16

--- Opens a file that is within the limit.
---@param path string
---@return rille.data.File
function M.open(path)
  if require("rille.fs").is_folder(path) then
    errors.fail("%s is a folder, not a file of series", path)
  end
  local file = File.open(path)
  if file.size > M.MAX_BYTES then
    errors.fail("%s is over the limit of %d bytes for a file of series", path, M.MAX_BYTES)
  end
  return file
end

--- Fails if a file has more values than the limit.
---@param count number
---@param where string
function M.check_count(count, where)
  if count > M.MAX_VALUES then
    errors.fail("%s: there are more than the limit of %d values", where, M.MAX_VALUES)
  end
end

M.trim = plain_text.trim

--- Text from a file, as a message shows it.
---@param text string
---@return string
function M.quote(text)
  return ('"%s"'):format(terminal.shorten(terminal.plain(text:sub(1, 200)), 40))
end

--- Iterates over the trimmed lines that are neither blank nor comments, each with its `file:line`.
--- Published files have comments in other encodings than UTF-8.
---@param path string
---@return fun(): string?, string
function M.tagged_lines(path)
  local lines = text_file.byte_lines(M.open(path))
  return function()
    for line, number in lines do
      local where = path .. ":" .. number
      line = M.trim(line)
      if line:find("\0", 1, true) or not line:find("^[#%%]") and not utf8.len(line) then
        errors.fail("%s: this is not text in UTF-8; save it as UTF-8", where)
      elseif line:find("^[^#%%]") then
        return line, where
      end
    end
    return nil, path
  end
end

--- A decimal number that f32 can hold, or nil.
---@param text string
---@return number?
function M.number(text)
  local value = not text:find("[xX]") and tonumber(text)
  return value and math.abs(value) <= M.LARGEST and value or nil
end

--- A value of a .ts or .tsf file.
---@param text string
---@param where string
---@return number
function M.value(text, where)
  local value = M.number(text)
  if value then
    return value
  end
  text = M.trim(text)
  if text == "" then
    errors.fail("%s: a comma has no value beside it; write ? for a missing one", where)
  elseif text ~= "?" and text:lower() ~= "nan" then
    errors.fail("%s: %s is not a number that fits f32", where, M.quote(text))
  end
  return M.MISSING
end

--- The values between the commas of `text`.
---@param text string
---@param where string
---@return number[]
function M.values(text, where)
  local values = {}
  for each in (text .. ","):gmatch("([^,]*),") do
    values[#values + 1] = M.value(each, where)
  end
  return values
end

--- A boolean of a header, in any letter case.
---@param text string
---@param tag string
---@param where string
---@return boolean
function M.boolean(text, tag, where)
  if text:lower() ~= "true" and text:lower() ~= "false" then
    errors.fail("%s: @%s must be true or false, not %s", where, tag, M.quote(text))
  end
  return text:lower() == "true"
end

--- A tensor on the CPU that no scope frees.
---@param list table
---@return rille.Tensor
function M.tensor(list)
  return tensor.tensor(list, { device = "cpu", dtype = "f32" }):retain()
end

--- Gathers values into a tensor, without holding them all as Lua's numbers.
---@param path string
---@return fun(value: number) add
---@return fun(): rille.Tensor finish
function M.collector(path)
  local chunks, list, count = {}, {}, 0
  return function(value)
    count = count + 1
    list[count] = value
    if count == CHUNK then
      chunks[#chunks + 1], count = M.tensor(list), 0
      M.check_count(#chunks * CHUNK, path)
    end
  end, function()
    chunks[#chunks + 1] = M.tensor(table.move(list, 1, count, 1, {}))
    return tensor.cat(chunks):retain()
  end
end

--- Fills the gaps of a list in place: linearly, and at its ends with the nearest value.
---@param values number[]
---@return number[] values
function M.interpolate(values)
  local before
  for i, value in ipairs(values) do
    if value == value then
      for gap = (before or 0) + 1, i - 1 do
        values[gap] = before
          and values[before] + (value - values[before]) * (gap - before) / (i - before) or value
      end
      before = i
    end
  end
  for gap = (before or #values) + 1, #values do
    values[gap] = values[before]
  end
  return values
end

--- A series with each variable's gaps filled so. One that has no value stays missing.
---@param series rille.Tensor
---@return rille.Tensor
function M.filled(series)
  if series:isfinite():all():item() then
    return series
  end
  local columns = {}
  for column = 1, series:size(2) do
    columns[column] = M.tensor(M.interpolate(series:select(2, column):to_list()))
  end
  return tensor.stack(columns, 2)
end

return M
