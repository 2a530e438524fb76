local errors = require("rille.errors")
local hooks = require("rille.hooks")
local shapes = require("rille.tensor.shapes")
local tensor = require("rille.tensor")

--- Checks of what hooks give, so that a wrong value is blamed on its hook.
---@class rille.train.checks
local M = {}

local function describe(value)
  if tensor.is_tensor(value) then
    return "a tensor of shape " .. shapes.text(value.shape)
  elseif type(value) == "table" then
    return (#value > 0 or next(value) == nil) and "a list of " .. #value or "a table of fields"
  end
  return (value == nil or type(value) == "number" or type(value) == "boolean") and tostring(value)
    or "a " .. type(value)
end

--- Fails with what a hook must give, and what it gave.
---@param hook string
---@param wanted string
---@param value any
function M.refuse(hook, wanted, value)
  errors.fail("the hook %s must give %s, not %s", hook, wanted, describe(value))
end

--- Tells whether a value is a list, which may be empty.
---@param value any
---@return boolean
function M.is_list(value)
  return type(value) == "table" and (#value > 0 or next(value) == nil)
end

--- Tells whether any of some hooks has a patch, so that what its default needs may not hold.
---@param ... string
---@return boolean
function M.is_patched(...)
  for _, name in ipairs({ ... }) do
    if M.is_replaced(name) or #hooks.describe(name).wrappers > 0 then
      return true
    end
  end
  return false
end

--- Tells whether a patch has taken the place of a hook's default.
---@param name string
---@return boolean
function M.is_replaced(name)
  return hooks.describe(name).replacement ~= nil
end

--- A value of one Lua type.
---@param hook string
---@param value any
---@param kind string
---@param what string Says what is wanted.
---@return any value
function M.of_type(hook, value, kind, what)
  if type(value) ~= kind then
    M.refuse(hook, what, value)
  end
  return value
end

--- A list of tables.
---@param hook string
---@param list any
---@param what string Names its entries.
---@return table[] list
function M.tables(hook, list, what)
  if not M.is_list(list) then
    M.refuse(hook, "a list of " .. what, list)
  end
  for i, entry in ipairs(list) do
    if type(entry) ~= "table" then
      M.refuse(hook, ("a table as entry %d of its %s"):format(i, what), entry)
    end
  end
  return list
end

--- A tensor with a value for each of `count` things.
---@param hook string
---@param value any
---@param count integer
---@param what string Names the things.
---@return rille.Tensor value
function M.by_row(hook, value, count, what)
  if not (tensor.is_tensor(value) and shapes.same(value.shape, { count })) then
    M.refuse(hook, ("a tensor with a value for each of the %d %s"):format(count, what), value)
  end
  return value
end

return M
