local Records = require("rille.data.records")
local errors = require("rille.errors")
local json = require("rille.json")
local text_file = require("rille.data.text_file")

--- Finds the rows of a JSON Lines file or of a JSON array.
---@class rille.data.json_file
local M = {}

local NOT_A_ROW = 'a row must be a JSON object in UTF-8, such as {"prompt": "What is 2 + 3?"}'

local function index_lines(file, records, limit)
  for line, number, offset in text_file.byte_lines(file) do
    local first, last = line:find("%S"), #line
    if first and line:find("^{%s*$", first) then
      errors.fail("%s:%d: put each row on one line, or all rows in one array", file.path, number)
    elseif first and not line:find("^{", first) then
      errors.fail("%s:%d: %s", file.path, number, NOT_A_ROW)
    elseif first then
      while line:find("^%s", last) do
        last = last - 1
      end
      records:add(offset + first - 1, last - first + 1, number)
    end
    if records.count == limit then
      return
    end
  end
end

-- Between an array's rows: for each state, where a character leads and what any other one means.
local BETWEEN_ROWS = {
  start = { ["["] = "opened" },
  opened = { ["{"] = "in_row", ["]"] = "closed", otherwise = NOT_A_ROW },
  after_row = { [","] = "after_comma", ["]"] = "closed", otherwise = "expected , or ]" },
  after_comma = { ["{"] = "in_row", otherwise = "after a comma, " .. NOT_A_ROW },
  closed = { otherwise = "there is text after the end of the array" },
}
-- For each state, what comes before the next character that matters.
local SKIPPED = setmetatable({ in_row = '^[^][{}"\n]*()', in_string = '^[^"\\\n]*()',
  escaped = "^()" }, { __index = function() return "^[ \t\r\f\v]*()" end })
local DEPTH_CHANGE = { ["{"] = 1, ["["] = 1, ["}"] = -1, ["]"] = -1 }

--- Takes one character that matters. What lies within a row is judged when it is decoded.
---@return string state
local function advance(scan, state, character, offset)
  if character == "\n" then
    if state == "in_string" or state == "escaped" then
      errors.fail("%s:%d: a string does not end on its line", scan.path, scan.line)
    end
    scan.line = scan.line + 1
    return state
  elseif state == "in_string" then
    return character == '"' and "in_row" or "escaped"
  elseif state == "escaped" or state == "in_row" and character == '"' then
    return "in_string"
  elseif state ~= "in_row" then
    local moves = BETWEEN_ROWS[state]
    scan.depth, scan.row_start, scan.row_line = 1, offset, scan.line
    return moves[character] or errors.fail("%s:%d: %s", scan.path, scan.line, moves.otherwise)
  end
  scan.depth = scan.depth + DEPTH_CHANGE[character]
  if scan.depth > 0 then
    return state
  end
  scan.records:add(scan.row_start, offset + 1 - scan.row_start, scan.row_line)
  return "after_row"
end

--- Goes by blocks, since a whole array is often one line.
local function index_array(file, records, limit)
  local scan, state = { path = file.path, records = records, line = 1 }, "start"
  for block, offset in file:blocks() do
    local at = block:match(SKIPPED[state])
    while at <= #block do
      state = advance(scan, state, block:sub(at, at), offset + at - 1)
      if records.count == limit then
        return
      end
      at = block:match(SKIPPED[state], at + 1)
    end
  end
  if state == "in_string" or state == "escaped" then
    advance(scan, state, "\n")
  elseif state ~= "closed" then
    errors.fail("%s:%d: the file ends before the array does", file.path, scan.row_line)
  end
end

local function first_character(file)
  for block in file:blocks() do
    if block:find("%S") then
      return block:match("%S")
    end
  end
end

--- Finds the rows of a file, whose first character tells which of the two forms it has.
---@param file rille.data.File
---@param options rille.data.Options Nothing is read past `limit` rows.
---@return rille.data.Source
function M.open(file, options)
  local records = Records.new(file, json.decode)
  local index = first_character(file) == "[" and index_array or index_lines
  index(file, records, options.limit)
  return records
end

--- Tells whether a file begins with a row in JSON, whatever its name says.
---@param file rille.data.File
---@return boolean
function M.recognises(file)
  local character = first_character(file)
  return (character == "{" or character == "[") and pcall(function()
    return M.open(file, { limit = 1 }):row(1)
  end)
end

return M
