local operators = require("rille.text.jinja.operators")
local signature = require("rille.text.jinja.signature")
local strings = require("rille.text.jinja.strings")
local values = require("rille.text.jinja.values")

--- Jinja's tests, which follow `is`.
local tests, add = signature.collection()

-- An undefined value passes for an empty sequence.
for name, kinds in pairs({
  undefined = "undefined",
  none = "none",
  boolean = "boolean",
  integer = "integer",
  float = "float",
  number = "integer float boolean",
  string = "string",
  mapping = "dict",
  sequence = "string list tuple dict undefined",
  iterable = "string list tuple dict undefined generator loop",
  callable = "function undefined loop",
}) do
  add(name, "value", function(value)
    return kinds:find(values.kind(value), 1, true) ~= nil
  end)
end

add("defined", "value", function(value)
  return values.kind(value) ~= "undefined"
end)

for _, boolean in ipairs({ true, false }) do
  add(tostring(boolean), "value", function(value)
    return value == boolean
  end)
end

add("sameas", "value other", function(value, other)
  return values.kind(value) == values.kind(other) and operators["=="](value, other)
    and (type(value) ~= "table" or value == other)
end)

for symbol, names in pairs({
  ["=="] = "eq equalto",
  ["!="] = "ne",
  ["<"] = "lt lessthan",
  ["<="] = "le",
  [">"] = "gt greaterthan",
  [">="] = "ge",
  ["in"] = "",
}) do
  add(symbol .. " " .. names, "value other", operators[symbol])
end

for name, remainder in pairs({ even = 0, odd = 1 }) do
  add(name, "value", function(value)
    return operators["%"](value, 2) == remainder
  end)
end

add("divisibleby", "value num", function(value, divisor)
  return operators["%"](value, divisor) == 0
end)

for name, other in pairs({ lower = "upper", upper = "lower" }) do
  add(name, "value:text", function(text)
    return strings[name](text) == text and strings[other](text) ~= text
  end)
end

return tests
