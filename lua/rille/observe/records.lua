local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- A run's file of JSON lines, ordered by `step`, read without holding it. The run may be writing
--- it, so a last line that is cut off is left out.
---@class rille.Records
---@field path string
---@field size integer Its bytes when it was opened.
---@field private file file*?
---@field private buffer string
---@field private start integer The first unread place in the buffer.
---@field private offset integer The same place in the file.
---@field private line integer? The number of the last line read, unless a seek has lost count.
local Records = {}
Records.__index = Records

local CHUNK, LONGEST_LINE = 1 << 16, 1 << 26

--- Opens a file; one that is absent has no records. The result can be a `<close>` variable.
---@param path string
---@return rille.Records
function Records.open(path)
  local records = { path = path, size = 0, buffer = "", start = 1, offset = 0, line = 0 }
  if fs.exists(path) then
    local file, problem = io.open(fs.check_ordinary(path), "rb")
    records.file, records.size = file or errors.fail("cannot read %s", problem), fs.size(path)
  end
  return setmetatable(records, Records)
end

--- Closes the file.
function Records:__close()
  if self.file then
    self.file:close()
  end
end

--- The next line, with its line end if it has one.
---@private
---@return string?
function Records:next_line()
  local stop = self.buffer:find("\n", self.start, true)
  while not stop and self.file do
    local rest = self.buffer:sub(self.start)
    if #rest >= LONGEST_LINE then
      errors.fail("%s: the line at byte %d is over %d MiB", self.path, self.offset,
        LONGEST_LINE >> 20)
    end
    local more, problem = self.file:read(math.max(CHUNK, #rest))
    if problem then
      errors.fail("cannot read %s: %s", self.path, problem)
    end
    self.buffer, self.start = rest .. (more or ""), 1
    stop = not more and #rest or self.buffer:find("\n", #rest + 1, true)
  end
  local line = self.buffer:sub(self.start, stop)
  self.start, self.offset = self.start + #line, self.offset + #line
  self.line = self.line and self.line + 1
  return line ~= "" and line or nil
end

--- The next record, or nil at the end.
---@return table?
function Records:next()
  local offset, line
  repeat
    offset, line = self.offset, self:next_line()
    line = line and offset == 0 and line:gsub("^\u{FEFF}", "") or line
  until line == nil or line:find("%S")
  if line == nil or line:sub(-1) ~= "\n" and not errors.try(json.decode, line) then
    return nil
  end
  local place = self.path .. (self.line and ":" .. self.line or ", the line at byte " .. offset)
  local record = json.decode(line, place)
  if not (json.is_object(record) and math.type(record.step) == "integer") then
    errors.fail("%s: a line must be an object with a whole number as its step", place)
  end
  return record
end

--- Goes to the first line that begins at `offset` or later.
---@private
function Records:jump(offset)
  self.buffer, self.start, self.offset, self.line = "", 1, math.max(offset - 1, 0), nil
  if self.file then
    self.file:seek("set", self.offset)
  end
  if offset > 0 then
    self:next_line()
  end
end

--- The first offset from which the next record has at least this step, or there is none.
---@private
function Records:bisect(step)
  local low, high = 0, self.size
  while low < high do
    local middle = (low + high) // 2
    self:jump(middle)
    local record = self:next()
    if record and record.step < step then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

--- Goes to the first record of `step` or a later one, reading only some tens of lines.
---@param step number
function Records:seek(step)
  self:jump(self:bisect(step))
end

--- The highest step below `limit`, if there is one.
---@param limit number
---@return integer?
function Records:step_before(limit)
  local offset = self:bisect(limit)
  if offset > 0 then
    self:jump(offset - 1)
    return self:next().step
  end
end

--- Calls `action(key, number)` for each finite number or boolean of a metrics line, its step aside.
--- Those in a nested object are named "outer/inner".
---@param metrics table
---@param action fun(key: string, value: number)
---@param prefix? string
function Records.each_number(metrics, action, prefix)
  for _, key in ipairs(json.keys(metrics)) do
    local value, name = metrics[key], (prefix or "") .. key
    if type(value) == "boolean" then
      action(name, value and 1 or 0)
    elseif type(value) == "number" and math.abs(value) < math.huge and name ~= "step" then
      action(name, value)
    elseif json.is_object(value) then
      Records.each_number(value, action, name .. "/")
    end
  end
end

return Records
