local errors = require("rille.errors")
local is_tensor = require("rille.host.tensor").is_tensor
local tables = require("rille.tables")

--- Checks of what callers give `rille.comm`. `what` names the call in each message.
---@class rille.comm.arguments
local M = {}

local NONE = {}

local function shown(value)
  return type(value) == "string" and ("%q"):format(value)
    or is_tensor(value) and "a tensor" or type(value) == "table" and "a table" or tostring(value)
end

--- One of `choices`.
---@generic T
---@param what string
---@param name string
---@param value T
---@param choices string[]
---@return T
function M.choice(what, name, value, choices)
  if not tables.contains(choices, value) then
    errors.fail("%s: %s must be one of %s, not %s", what, name, table.concat(choices, ", "),
      shown(value))
  end
  return value
end

--- A table that has no key but `names`; an empty one for nil.
---@param what string
---@param options any
---@param names string[]
---@return table
function M.options(what, options, names)
  if options ~= nil and type(options) ~= "table" then
    errors.fail("%s: the options must be a table, not %s", what, shown(options))
  end
  for key in pairs(options or NONE) do
    M.choice(what, "an option", key, names)
  end
  return options or NONE
end

--- A whole number.
---@param what string
---@param name string
---@param value any
---@return integer
function M.integer(what, name, value)
  return math.type(value) and math.tointeger(value)
    or errors.fail("%s: %s must be a whole number, not %s", what, name, shown(value)) --[[@as any]]
end

--- A string that C can take.
---@param what string
---@param name string
---@param value any
---@return string
function M.text(what, name, value)
  if type(value) ~= "string" or value:find("\0", 1, true) then
    errors.fail("%s: %s must be a string with no zero byte, not %s", what, name, shown(value))
  end
  return value
end

--- Seconds above 0, or nil.
---@param what string
---@param value any
---@return number?
function M.timeout(what, value)
  local is_valid = value == nil or type(value) == "number" and value > 0
  if not is_valid then
    errors.fail("%s: the time-out must be a number of seconds above 0, not %s", what, shown(value))
  end
  return value
end

--- A tensor.
---@param what string
---@param name string
---@param value any
---@return rille.Tensor
function M.tensor(what, name, value)
  if not is_tensor(value) then
    errors.fail("%s: %s must be a tensor, not %s", what, name, shown(value))
  end
  return value
end

return M
