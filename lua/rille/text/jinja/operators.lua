local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local plural = require("rille.plural")
local strings = require("rille.text.jinja.strings")
local tables = require("rille.tables")
local values = require("rille.text.jinja.values")

--- Python's binary operators, by their symbols.
---@type table<string, fun(a: any, b: any): any>
local M = {}

---@param symbol string
---@param a any
---@param b any
local function refuse(symbol, a, b)
  values.check_defined(a)
  values.check_defined(b)
  limits.fail("cannot apply '%s' to %s and %s", symbol, values.kind(a), values.kind(b))
end

local function equals(a, b)
  local kind = values.kind(a)
  if kind ~= values.kind(b) then
    return values.number(a) ~= nil and values.number(a) == values.number(b)
  elseif kind ~= "dict" and not values.is_sequence(a) then
    limits.spend_bytes(kind == "string" and math.min(#a, #b) or 0)
    return kind == "undefined" or a == b
  end
  limits.enter()
  local count, is_equal = values.length(a), true
  local keys = kind == "dict" and values.keys(a)
  for i = 1, count do
    local key = keys and values.check_key(keys[i]) or i
    limits.spend(1)
    is_equal = is_equal and b[key] ~= nil and equals(a[key], b[key])
  end
  return limits.leave(is_equal and count == values.length(b))
end

local function is_less(a, b)
  if values.number(a) and values.number(b) then
    return values.number(a) < values.number(b)
  elseif type(a) == "string" and type(b) == "string" then
    limits.spend_bytes(#a + #b)
    return a < b
  elseif not values.is_sequence(a) or values.kind(a) ~= values.kind(b) then
    refuse("<", a, b)
  end
  for i = 1, math.min(#a, #b) do
    limits.spend(1)
    if not equals(a[i], b[i]) then
      return is_less(a[i], b[i])
    end
  end
  return #a < #b
end

local function is_in(item, container)
  if type(container) == "string" then
    if type(item) ~= "string" then
      refuse("in", item, container)
    end
    return strings.find(container, item) ~= nil
  elseif values.kind(container) == "dict" then
    limits.spend_bytes(type(item) == "string" and #item or 0)
    return container[item] ~= nil
  end
  for _, other in ipairs(values.items(container)) do
    if equals(item, other) then
      return true
    end
  end
  return false
end

M["=="], M["<"], M["in"] = equals, is_less, is_in

M["!="] = function(a, b)
  return not equals(a, b)
end

M[">"] = function(a, b)
  return is_less(b, a)
end

M["<="] = function(a, b)
  return is_less(a, b) or equals(a, b)
end

M[">="] = function(a, b)
  return is_less(b, a) or equals(a, b)
end

M["not in"] = function(item, container)
  return not is_in(item, container)
end

M["~"] = function(a, b)
  return strings.join({ values.text(a), values.text(b) })
end

local function power(x, y)
  if math.type(x) ~= "integer" or math.type(y) ~= "integer" or y < 0 then
    return x ^ y
  end
  local result = 1
  while y > 0 do
    result, x, y = y % 2 == 1 and result * x or result, x * x, y // 2
  end
  return result
end

local ARITHMETIC = {
  ["+"] = function(x, y) return x + y end,
  ["-"] = function(x, y) return x - y end,
  ["*"] = function(x, y) return x * y end,
  ["/"] = function(x, y) return x / y end,
  ["//"] = function(x, y) return x // y end,
  ["%"] = function(x, y) return x % y end,
  ["**"] = power,
}

local function calculate(symbol, a, b)
  local x, y = values.number(a), values.number(b)
  if not x or not y then
    return refuse(symbol, a, b)
  elseif y == 0 and symbol:find("[/%%]") then
    limits.fail("division by zero")
  end
  local result = ARITHMETIC[symbol](x, y)
  if math.type(result) == "integer" and math.abs(ARITHMETIC[symbol](x + 0.0, y)) >= 2 ^ 63 then
    limits.fail("the result of '%s' is beyond 64 bits", symbol)
  end
  return result
end

for symbol in pairs(ARITHMETIC) do
  M[symbol] = function(a, b)
    return calculate(symbol, a, b)
  end
end

M["+"] = function(a, b)
  if type(a) == "string" and type(b) == "string" then
    limits.spend_bytes(#a + #b)
    return a .. b
  elseif values.is_sequence(a) and values.kind(a) == values.kind(b) then
    return values.make(values.kind(a), tables.append(values.items(a), values.items(b)))
  end
  return calculate("+", a, b)
end

M["*"] = function(a, b)
  if math.type(a) == "integer" then
    a, b = b, a
  end
  if math.type(b) ~= "integer" or not (type(a) == "string" or values.is_sequence(a)) then
    return calculate("*", a, b)
  end
  local count = #a > 0 and math.max(b, 0) or 0
  if type(a) == "string" then
    limits.spend_bytes((#a + 4.0) * count)
    return a:rep(count)
  end
  limits.spend((#a + 0.0) * count)
  local repeated = {}
  for _ = 1, count do
    tables.append(repeated, a)
  end
  return values.make(values.kind(a), repeated)
end

M["%"] = function(a, b)
  if type(a) ~= "string" then
    return calculate("%", a, b)
  end
  local fields, used = values.kind(b) == "tuple" and b or { b }, 0
  limits.spend(#a)
  local text = a:gsub("%%(" .. utf8.charpattern .. ")", function(letter)
    if letter == "%" then
      return "%"
    end
    used = used + 1
    local field = fields[used] == nil and json.null or fields[used]
    if letter ~= "s" and not (letter == "d" and math.type(field) == "integer") then
      limits.fail("of the '%%' formats, only %%s, and %%d for an integer, are supported")
    end
    return strings.join({ values.text(field) })
  end)
  if used ~= #fields then
    limits.fail("the format takes %s, not %d", plural(used, "value"), #fields)
  end
  return text
end

return M
