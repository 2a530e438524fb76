local errors = require("rille.errors")
local json = require("rille.json")

--- Reads and checks the columns of a row.
---@class rille.data.columns
local M = {}

local MOST_LISTED = 20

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

--- Fails for want of a column, listing those that the row has.
---@param row table
---@param where string
---@param names string[] Any of these would have done.
---@param flag? string The option that names another column.
function M.missing(row, where, names, flag)
  local present = {}
  for index, key in ipairs(json.keys(row)) do
    local shown = row[key] == json.null and key .. " (null)" or key
    present[math.min(index, MOST_LISTED + 1)] = index > MOST_LISTED and "..." or shown
  end
  errors.fail('%s: no column "%s"; the row has %s%s', where, table.concat(names, '" or "'),
    #present > 0 and table.concat(present, ", ") or "none",
    flag and (" (choose one with %s)"):format(flag) or "")
end

---@param message any
---@return string? problem
local function message_problem(message)
  if not json.is_object(message) then
    return 'is not an object with "role" and "content"'
  elseif type(message.role) ~= "string" then
    return 'has no string under "role"'
  end
  local has_content = type(message.content) == "string" or json.is_array(message.content)
  if not has_content and not json.is_array(message.tool_calls) then
    return 'has no string under "content"'
  end
end

--- Fails unless `prompt` is a string or a list of messages.
---@param prompt any
---@param where string
---@param key string The column that held it.
function M.check_prompt(prompt, where, key)
  if type(prompt) == "string" then
    return
  elseif not json.is_array(prompt) or #prompt == 0 then
    errors.fail('%s: "%s" must be a string or a list of one or more messages', where, key)
  end
  for index, message in ipairs(prompt) do
    local problem = message_problem(message)
    if problem then
      errors.fail('%s: message %d of "%s" %s', where, index, key, problem)
    end
  end
end

return M
