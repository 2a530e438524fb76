local is_tensor = require("rille.host.tensor").is_tensor

--- Shapes and axes, as plain lists and numbers, and the checks of arguments.
---@class rille.tensor.shapes
local M = {}

--- Raises a message with no position: the handler adds that of the script which made the call.
---@param format string
---@param ... any
function M.fail(format, ...)
  error(format:format(...), 0)
end

--- Names a value that a message says is wrong.
---@param value any
---@return string
function M.describe(value)
  if value == nil or type(value) == "number" or type(value) == "boolean" then
    return tostring(value)
  end
  return "a " .. (is_tensor(value) and "tensor" or type(value))
end

--- Raises unless `options` is nil, or a table whose keys are all in `known`.
---@param what string Begins the message.
---@param options any
---@param known table<string, any>
function M.check_options(what, options, known)
  if options ~= nil and type(options) ~= "table" then
    M.fail("%s: the options are a table, not %s", what, M.describe(options))
  end
  for key in next, options or known do
    if known[key] == nil then
      local names = require("rille.json").keys(known)
      M.fail("%s has no option %s; it has %s", what, key, table.concat(names, ", "))
    end
  end
end

--- A shape as "[2, 3]".
---@param shape integer[]
---@return string
function M.text(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

--- Whether two shapes are equal.
---@param a integer[]
---@param b integer[]
---@return boolean
function M.same(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then
      return false
    end
  end
  return true
end

--- A new list of sizes, from one list or from separate arguments.
---@param first? integer|integer[]
---@param ... integer
---@return integer[]
function M.from(first, ...)
  return type(first) == "table" and { table.unpack(first) } or { first, ... }
end

--- Turns a subscript or axis that may count from -1 backwards into one from 1 to `count`.
---@param place any
---@param count integer
---@param what string What is counted, for the message.
---@param shape integer[]
---@return integer
function M.place(place, count, what, shape)
  local whole = type(place) == "number" and math.tointeger(place)
  if not whole then
    M.fail("give the %s as an integer, not %s", what, M.describe(place))
  elseif whole == 0 or whole > count or whole < -count then
    M.fail("%s has no %s %s; they count from 1", M.text(shape), what, whole)
  end
  return whole < 0 and count + 1 + whole or whole --[[@as integer]]
end

--- An axis of a shape, from 1.
---@param shape integer[]
---@param axis any
---@return integer
function M.axis(shape, axis)
  return M.place(axis, #shape, "axis", shape)
end

return M
