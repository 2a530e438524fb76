local errors = require("rille.errors")
local json = require("rille.json")
local terminal = require("rille.terminal")

--- Reads and checks the columns of a row.
---@class rille.data.columns
local M = {}

local MOST_LISTED, LONGEST_SHOWN = 20, 80

--- The value of the first of `names` that the row has, in any letter case. Null counts as absent.
---@param row table
---@param names string[]
---@return any value
---@return string? key
function M.find(row, names)
  for _, name in ipairs(names) do
    for _, key in ipairs(row[name] ~= nil and { name } or json.keys(row)) do
      if key:lower() == name:lower() and row[key] ~= json.null then
        return row[key], key
      end
    end
  end
end

--- As `find`, for a name that a user gave: `extra_info.answer` may also lead into an object.
---@param row table
---@param name string
---@return any value
---@return string? key
function M.follow(row, name)
  local value, key = M.find(row, { name })
  local head, rest = name:match("^([^.]+)%.(.+)$")
  local inner = not key and head and M.find(row, { head })
  if json.is_object(inner) then
    value, key = M.follow(inner --[[@as table]], rest)
    return value, key and name
  end
  return value, key
end

--- Fails for want of a column, listing those that the row has.
---@param row table
---@param where string
---@param names string[] Any of these would have done.
---@param flag? string The option that names another column.
function M.missing(row, where, names, flag)
  local present = {}
  for index, key in ipairs(json.keys(row)) do
    local shown = terminal.shorten(key:sub(1, 4 * LONGEST_SHOWN), LONGEST_SHOWN)
      .. (row[key] == json.null and " (null)" or "")
    present[math.min(index, MOST_LISTED + 1)] = index > MOST_LISTED and "..." or shown
  end
  errors.fail('%s: no column "%s"; the row has %s%s', where, table.concat(names, '" or "'),
    #present > 0 and table.concat(present, ", ") or "none",
    flag and (" (choose one with %s)"):format(flag) or "")
end

--- A column's value as text, which a number can stand for.
---@param value any
---@param where string
---@param key string
---@return string
function M.text(value, where, key)
  if type(value) ~= "string" and type(value) ~= "number" then
    errors.fail('%s: "%s" must be a string', where, key)
  end
  return type(value) == "string" and value or json.encode(value)
end

return M
