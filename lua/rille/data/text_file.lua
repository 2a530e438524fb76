local Records = require("rille.data.records")
local errors = require("rille.errors")
local json = require("rille.json")

--- Plain text, in which each line that is not blank is a row with the column `text`.
---@class rille.data.text_file
local M = {}

--- The length of a line without its end.
---@param line string
---@return integer
function M.line_length(line)
  local last = #line
  while last > 0 and line:find("^[\r\n]", last) do
    last = last - 1
  end
  return last
end

--- As `file:lines()`, but CR alone ends a line too, as in Excel's "CSV (Macintosh)".
---@param file rille.data.File
---@return fun(): string?, integer, integer
function M.byte_lines(file)
  local next_line, number, at, length, offset = file:lines(), 0, 1, 0, 0
  local line, _ ---@type string?, integer?
  return function()
    number = number + 1
    if at == 1 then
      line, _, offset = next_line()
      length = line and line:find("\r", 1, true) and M.line_length(line) or 0
    end
    local first, cut = at, line and length > 0 and line:find("\r", at, true)
    cut = cut and cut < length and cut or nil
    at = cut and cut + 1 or 1
    return line and (cut or first > 1) and line:sub(first, cut) or line, number, offset + first - 1
  end
end

--- As `byte_lines`, and fails for a line that is not text in UTF-8.
---@param file rille.data.File
---@return fun(): string?, integer, integer
function M.lines(file)
  local next_line = M.byte_lines(file)
  return function()
    local line, number, offset = next_line()
    if line and (line:find("\0", 1, true) or not utf8.len(line)) then
      errors.fail("%s:%d: this is not text in UTF-8; save it as UTF-8", file.path, number)
    end
    return line, number, offset
  end
end

--- Finds the rows of a file.
---@param file rille.data.File
---@param options rille.data.Options Nothing is read past `limit` rows.
---@return rille.data.Source
function M.open(file, options)
  local records = Records.new(file, function(text) return json.object({ text = text }) end)
  records.prompt_key = "text"
  for line, number, offset in M.lines(file) do
    if line:find("%S") then
      records:add(offset, #line:match("^.*%S"), number)
    end
    if records.count == options.limit then
      break
    end
  end
  return records
end

return M
