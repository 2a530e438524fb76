local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local lookup = require("rille.text.jinja.lookup")
local operators = require("rille.text.jinja.operators")
local signature = require("rille.text.jinja.signature")
local strings = require("rille.text.jinja.strings")
local tests = require("rille.text.jinja.tests")
local values = require("rille.text.jinja.values")

--- Jinja's filters, which follow `|`, with transformers' `tojson`.
local filters, add = signature.collection()

add("length count", "value", values.length)
add("string safe", "value", values.text)
add("upper", "value:text", strings.upper)
add("lower", "value:text", strings.lower)
add("capitalize", "value:text", strings.capitalize)
add("replace", "value:text old:text new:text count:integer?", strings.replace)

add("trim", "value:text chars:string?", function(text, characters)
  return strings.strip(text, characters, "both")
end)

add("title", "value:text", function(text)
  return strings.recase(text, function(previous)
    return not previous or strings.is_space(previous) or utf8.char(previous):find("[-({[<]") ~= nil
  end)
end)

local HTML = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ["'"] = "&#39;", ['"'] = "&#34;" }

add("escape e", "value:text", function(text)
  limits.spend_bytes(#text * 5)
  return (text:gsub("[&<>'\"]", HTML))
end)

add("indent", "value:string width? first:flag? blank:flag?", function(text, width, first, blank)
  local indent = type(width) == "string" and width or values.text(operators["*"](" ", width or 4))
  local lines = strings.lines(text .. "\n")
  for i, line in ipairs(lines) do
    if (i == 1 and first) or (i > 1 and (blank or line ~= "")) then
      lines[i] = strings.join({ indent, line })
    end
  end
  return strings.join(lines, "\n")
end)

function filters.format(arguments, named)
  signature.bind("format", {}, {}, named)
  local format = values.text(table.remove(arguments, 1))
  return operators["%"](format, values.make("tuple", arguments))
end

add("default d", "value default_value? boolean:flag?", function(value, default, is_boolean)
  if values.kind(value) == "undefined" or (is_boolean and not values.is_true(value)) then
    return default == nil and "" or default
  end
  return value
end)

---@param value any
---@return number?
local function to_number(value)
  values.check_defined(value)
  if type(value) ~= "string" then
    return values.number(value)
  end
  local text = strings.strip(value, nil, "both")
  return text:find("^[%d.eE+-]+$") and tonumber(text) or nil
end

add("int", "value default?", function(value, default)
  local number = to_number(value)
  if not number then
    return default == nil and 0 or default
  end
  return math.tointeger((math.modf(number))) or limits.fail("%s is beyond 64 bits", number)
end)

add("float", "value default?", function(value, default)
  local number = to_number(value)
  return number and number + 0.0 or default == nil and 0.0 or default
end)

add("abs", "value", function(value)
  return operators["<"](value, 0) and operators["*"](value, -1) or values.number(value)
end)

---@param character string
---@return string
local function json_escape(character)
  local code = utf8.codepoint(character) - 0x10000
  if code < 0 then
    return ("\\u%04x"):format(code + 0x10000)
  end
  return ("\\u%04x\\u%04x"):format(0xD800 + (code >> 10), 0xDC00 + (code & 0x3FF))
end

add(
  "tojson",
  "value ensure_ascii:flag? indent:integer? separators:items? sort_keys:flag?",
  function(value, is_ascii, indent, separators, sort_keys)
    separators = separators or { indent and "," or ", ", ": " }
    if #separators ~= 2 or type(separators[1]) ~= "string" or type(separators[2]) ~= "string" then
      limits.fail("the 'separators' of tojson must be two strings")
    end
    local options = { indent = indent, separators = separators, sort_keys = sort_keys }
    local text = values.to_json(value, options)
    limits.spend(is_ascii and #text // 4 or 0)
    return is_ascii and text:gsub("[\x7F\xC2-\xF4][\x80-\xBF]*", json_escape) or text
  end
)

add("list", "value:items", function(items)
  return values.make("list", items)
end)

add("items", "value", function(dict)
  local kind = values.kind(dict)
  if kind ~= "dict" and kind ~= "undefined" then
    limits.fail("items needs a dict, not %s", kind)
  end
  return values.make("generator", kind == "dict" and values.pairs(dict) or {})
end)

---@param item any
---@return any
local function or_undefined(item)
  return item == nil and values.undefined("item of an empty list") or item
end

add("first", "value:items", function(items)
  return or_undefined(items[1])
end)

add("last", "value:items", function(items)
  return or_undefined(items[#items])
end)

add("reverse", "value", function(value)
  local subject = type(value) == "string" and value or values.make("list", values.items(value))
  local reversed = lookup.slice(subject, json.null, json.null, -1)
  return type(value) == "string" and reversed or values.make("generator", reversed)
end)

add("join", "value:items d:text? attribute?", function(items, separator, attribute)
  for i, item in ipairs(items) do
    items[i] = values.text(lookup.path(item, attribute))
  end
  return strings.join(items, separator)
end)

add("sum", "value:items attribute? start?", function(items, attribute, total)
  total = total or 0
  for _, item in ipairs(items) do
    total = operators["+"](total, lookup.path(item, attribute))
  end
  return total
end)

---@param item any
---@param is_case_sensitive? boolean
---@param attribute any
---@return any
local function sort_key(item, is_case_sensitive, attribute)
  local key = lookup.path(item, attribute)
  return type(key) == "string" and not is_case_sensitive and strings.lower(key) or key
end

--- A stable sort.
---@param items any[]
---@param is_reversed? boolean
---@param is_case_sensitive? boolean
---@param attribute any
---@return any[]
local function sorted(items, is_reversed, is_case_sensitive, attribute)
  local order, keys, is_before = {}, {}, operators[is_reversed and ">" or "<"]
  for i, item in ipairs(items) do
    order[i], keys[i] = i, sort_key(item, is_case_sensitive, attribute)
    if keys[i] ~= keys[i] then
      limits.fail("cannot sort nan")
    end
  end
  table.sort(order, function(a, b)
    limits.spend(1)
    if operators["=="](keys[a], keys[b]) then
      return a < b
    end
    return is_before(keys[a], keys[b])
  end)
  for i, position in ipairs(order) do
    order[i] = items[position]
  end
  return values.make("list", order)
end

add("sort", "value:items reverse:flag? case_sensitive:flag? attribute?", sorted)

local function dictsort(dict, is_case_sensitive, by, is_reversed)
  local position = ({ key = 0, value = 1 })[by or "key"]
    or limits.fail("dictsort sorts by 'key' or 'value'")
  return sorted(values.pairs(dict), is_reversed, is_case_sensitive, position)
end

add("dictsort", "value:dict case_sensitive:flag? by:string? reverse:flag?", dictsort)

for name, is_reversed in pairs({ min = false, max = true }) do
  add(name, "value:items case_sensitive:flag? attribute?", function(items, ...)
    return or_undefined(sorted(items, is_reversed, ...)[1])
  end)
end

add("unique", "value:items case_sensitive:flag? attribute?", function(items, ...)
  local kept, seen = {}, values.make("list", {})
  for _, item in ipairs(items) do
    local key = sort_key(item, ...)
    if not operators["in"](key, seen) then
      kept[#kept + 1], seen[#seen + 1] = item, key
    end
  end
  return values.make("generator", kept)
end)

--- Takes the subject from the front of a filter's arguments. Any false value has no items.
---@param arguments any[]
---@return any[]
local function take_items(arguments)
  local subject = table.remove(arguments, 1)
  return values.is_true(subject) and values.items(subject) or {}
end

--- Calls the filter or test that `arguments` begins with on an item, with the rest of them.
---@param functions table<string, rille.jinja.Function>
---@param item any
---@param arguments any[]
---@param named? table
---@return any
local function apply(functions, item, arguments, named)
  local name = arguments[1] == nil and json.null or arguments[1]
  local action = functions[name]
  if not action then
    local kind = functions == tests and "test" or "filter"
    limits.fail("the %s %s is not supported", kind, values.repr(name))
  end
  limits.enter()
  limits.spend(#arguments)
  return limits.leave(action(table.move(arguments, 2, #arguments, 2, { item }), named))
end

local function attribute_or_default(item, path, default)
  local found = lookup.path(item, path)
  if values.kind(found) == "undefined" and default ~= nil and default ~= json.null then
    return default
  end
  return found
end

local map_attribute = signature.define("map", "value attribute default?", attribute_or_default)

function filters.map(arguments, named)
  local items = take_items(arguments)
  for i, item in ipairs(items) do
    if #arguments == 0 then
      items[i] = map_attribute({ item }, named)
    else
      items[i] = apply(filters, item, arguments, named)
    end
  end
  return values.make("generator", items)
end

for _, name in ipairs({ "select", "reject", "selectattr", "rejectattr" }) do
  filters[name] = function(arguments, named)
    local items, kept, attribute = take_items(arguments), {}, nil
    if name:find("attr") then
      attribute = table.remove(arguments, 1) or limits.fail("%s needs an attribute", name)
    end
    for _, item in ipairs(items) do
      local result = lookup.path(item, attribute)
      if #arguments > 0 then
        result = apply(tests, result, arguments, named)
      end
      if values.is_true(result) == (name:find("select") ~= nil) then
        kept[#kept + 1] = item
      end
    end
    return values.make("generator", kept)
  end
end

return filters
