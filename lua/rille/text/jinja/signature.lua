local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local tables = require("rille.tables")
local values = require("rille.text.jinja.values")

--- Fits the arguments of a call in a template to a function's parameters.
---@class rille.text.jinja.signature
local M = {}

--- Anything that a template can call: it gets values by position, and a dict of them by name.
---@alias rille.jinja.Function fun(arguments: any[], named?: table): any

--- The arguments in the order of `names`, with nil for any not given.
---@param callee string
---@param names string[]
---@param arguments any[]
---@param named? table
---@return any[]
function M.bind(callee, names, arguments, named)
  if #arguments > #names then
    limits.fail("too many arguments for %s", callee)
  end
  limits.spend(#names)
  local bound, unused = tables.append({}, arguments), {}
  for i = #arguments + 1, named and #names or 0 do
    bound[i], unused[names[i]] = named and named[names[i]], false
  end
  for _, name in ipairs(named and values.keys(named) or {}) do
    if unused[name] ~= false then
      limits.fail("%s has no use for the argument '%s'", callee, name)
    end
  end
  return bound
end

local CONVERSIONS = { text = values.text, flag = values.is_true, items = values.items }

--- Makes a Lua function callable from templates.
---@param callee string
---@param parameters string Such as "value:text width:integer?". After the colon is a kind that the
--- value must have, or a conversion: `text`, `flag` or `items`. With `?` it may be absent, and if
--- it has a kind, none. Either gives nil.
---@param action function
---@return rille.jinja.Function
function M.define(callee, parameters, action)
  local names, kinds, is_optional = {}, {}, {}
  for name, kind, mark in parameters:gmatch("([%w_]+):?(%a*)(%??)") do
    names[#names + 1], kinds[name], is_optional[name] = name, kind, mark == "?"
  end
  return function(arguments, named)
    local bound = M.bind(callee, names, arguments, named)
    for i, name in ipairs(names) do
      local value, kind = bound[i], kinds[name]
      if is_optional[name] and (value == nil or value == json.null and kind ~= "") then
        bound[i] = nil
      elseif value == nil then
        limits.fail("%s needs the argument '%s'", callee, name)
      elseif CONVERSIONS[kind] then
        bound[i] = CONVERSIONS[kind](value)
      elseif kind ~= "" and kind ~= values.kind(value) then
        values.check_defined(value)
        limits.fail("the '%s' of %s must be %s, not %s", name, callee, kind, values.kind(value))
      end
    end
    return action(table.unpack(bound, 1, #names))
  end
end

--- A new table of functions, and what adds one to it, under several names if spaces part them.
---@return table<string, rille.jinja.Function> functions
---@return fun(names: string, parameters: string, action: function) add
function M.collection()
  local functions = {}
  return functions, function(names, parameters, action)
    for name in names:gmatch("%S+") do
      functions[name] = M.define(name, parameters, action)
    end
  end
end

return M
