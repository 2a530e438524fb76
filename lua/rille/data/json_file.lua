local errors = require("rille.errors")

--- The rows of a JSON Lines file or of a JSON array. Only their places are kept in memory.
---@class rille.data.JsonFile: rille.data.Source
---@field private path string
---@field private file file*
---@field private limit number
---@field private starts integer[] The byte offset of each row.
---@field private ends integer[]
---@field private lines integer[]
local JsonFile = {}
JsonFile.__index = JsonFile

local BYTE_ORDER_MARK = "\xEF\xBB\xBF"
local NOT_A_ROW = 'a row must be a JSON object in UTF-8, such as {"prompt": "What is 2 + 3?"}'

--- Opens a file for reading at any offset, which for a pipe takes a copy.
---@param path string
---@return file*
local function open_seekable(path)
  local file, problem = io.open(path, "rb")
  if not file then
    errors.fail("cannot read %s", problem)
  end
  ---@cast file file*
  if file:seek("set") then
    return file
  end
  local pipe <close>, copy = file, assert(io.tmpfile())
  for block in pipe:lines(1 << 16) do
    if not copy:write(block) then
      errors.fail("cannot read %s: there is no room for a temporary copy", path)
    end
  end
  copy:seek("set")
  return copy
end

--- Iterates over the lines that are not blank, giving each one's text from its first visible
--- character, its number, and the offset of that character.
---@private
---@return fun(): string?, integer, integer
function JsonFile:visible_lines()
  local number, offset = 0, 0
  self.file:seek("set")
  return function()
    while true do
      local line, problem = self.file:read("L")
      if problem then
        errors.fail("cannot read %s: %s", self.path, problem)
      elseif not line then
        return nil, number, offset
      end
      number, offset = number + 1, offset + #line
      local first = line:find("%S", line:sub(1, 3) == BYTE_ORDER_MARK and 4 or 1)
      if first then
        return line:sub(first), number, offset - #line + first - 1
      end
    end
  end
end

---@private
function JsonFile:add_row(start, finish, line_number)
  local count = self.count + 1
  self.count, self.starts[count], self.ends[count] = count, start, finish
  self.lines[count] = line_number
end

---@private
function JsonFile:index_lines()
  for line, number, offset in self:visible_lines() do
    if line:find("^{%s*$") then
      errors.fail("%s:%d: put each row on one line, or all rows in one array", self.path, number)
    elseif not line:find("^{") then
      errors.fail("%s:%d: %s", self.path, number, NOT_A_ROW)
    end
    self:add_row(offset, offset + line:match("^.*%S()") - 1, number)
    if self.count == self.limit then
      return
    end
  end
end

--- Where the string that opens at `at` closes, if it does on this line.
---@return integer?
local function closing_quote(line, at)
  at = line:find('["\\]', at + 1)
  while at and line:sub(at, at) == "\\" do
    at = line:find('["\\]', at + 2)
  end
  return at
end

-- Between an array's rows: for each state, where a character leads and what any other one means.
local BETWEEN_ROWS = {
  start = { ["["] = "opened" },
  opened = { ["{"] = "in_row", ["]"] = "closed", otherwise = NOT_A_ROW },
  after_row = { [","] = "after_comma", ["]"] = "closed", otherwise = "expected , or ]" },
  after_comma = { ["{"] = "in_row", otherwise = "after a comma, " .. NOT_A_ROW },
  closed = { otherwise = "there is text after the end of the array" },
}
local DEPTH_CHANGE = { ["{"] = 1, ["["] = 1, ["}"] = -1, ["]"] = -1 }

--- Finds rows by counting brackets. What lies within a row is judged when it is decoded.
---@private
function JsonFile:index_array()
  local state, depth, row_start, row_line = "start", 0, 0, 0
  for line, number, offset in self:visible_lines() do
    local at = 1 ---@type integer?
    while at do
      local character = line:sub(at, at)
      if state ~= "in_row" then
        local moves = BETWEEN_ROWS[state]
        if not moves[character] then
          errors.fail("%s:%d: %s", self.path, number, moves.otherwise)
        end
        state, depth, row_start, row_line = moves[character], 1, offset + at - 1, number
      elseif character == '"' then
        at = closing_quote(line, at)
          or errors.fail("%s:%d: a string does not end on its line", self.path, number)
      else
        depth = depth + (DEPTH_CHANGE[character] or 0)
      end
      if depth == 0 then
        self:add_row(row_start, offset + at, row_line)
        if self.count == self.limit then
          return
        end
        state = "after_row"
      end
      at = line:find(state == "in_row" and '[][{}"]' or "%S", at + 1)
    end
  end
  if state ~= "closed" then
    errors.fail("%s:%d: the file ends before the array does", self.path, row_line)
  end
end

--- Finds the rows of a file, whose first character tells which of the two forms it has.
---@param path string
---@param limit? integer Nothing past this many rows is read.
---@return rille.data.JsonFile
function JsonFile.open(path, limit)
  local self = setmetatable({ count = 0, starts = {}, ends = {}, lines = {} }, JsonFile)
  self.path, self.file, self.limit = path, open_seekable(path), limit or math.huge
  if (self:visible_lines()() or ""):find("^%[") then
    self:index_array()
  else
    self:index_lines()
  end
  return self
end

--- The JSON text of a row.
---@param index integer
---@return string
function JsonFile:text(index)
  local size = self.ends[index] - self.starts[index]
  local text = self.file:seek("set", self.starts[index]) and self.file:read(size)
  if not text or #text < size then
    errors.fail("%s: the file was cut short while in use", self:where(index))
  end
  return text
end

--- The file and line at which a row starts, and which row it is if the line holds several.
---@param index integer
---@return string
function JsonFile:where(index)
  local line = self.lines[index]
  local is_shared = self.lines[index - 1] == line or self.lines[index + 1] == line
  return ("%s:%d%s"):format(self.path, line, is_shared and (" (row %d)"):format(index) or "")
end

return JsonFile
