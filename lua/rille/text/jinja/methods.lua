local host = require("rille.host.unicode")
local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local operators = require("rille.text.jinja.operators")
local signature = require("rille.text.jinja.signature")
local strings = require("rille.text.jinja.strings")
local values = require("rille.text.jinja.values")

local string_methods, add_to_string = signature.collection()
local dict_methods, add_to_dict = signature.collection()
local list_methods, add_to_list = signature.collection()

for name, ends in pairs({ strip = "both", lstrip = "left", rstrip = "right" }) do
  add_to_string(name, "self chars:string?", function(text, characters)
    return strings.strip(text, characters, ends)
  end)
end

for _, name in ipairs({ "upper", "lower", "capitalize" }) do
  add_to_string(name, "self", strings[name])
end

add_to_string("title", "self", function(text)
  return strings.recase(text, function(previous)
    return not previous or not host.category(previous):find("^L[ult]")
  end)
end)

add_to_string("replace", "self old:string new:string count:integer?", strings.replace)

add_to_string("split", "self sep:string? maxsplit:integer?", function(text, separator, most)
  return values.make("list", strings.split(text, separator, most))
end)

---@param text string
---@return string
local function mirror(text)
  local characters, mirrored = strings.characters(text), {}
  for i = #characters, 1, -1 do
    mirrored[#mirrored + 1] = characters[i]
  end
  return table.concat(mirrored)
end

add_to_string("rsplit", "self sep:string? maxsplit:integer?", function(text, separator, most)
  local parts, list = strings.split(mirror(text), separator and mirror(separator), most), {}
  for i = #parts, 1, -1 do
    list[#list + 1] = mirror(parts[i])
  end
  return values.make("list", list)
end)

add_to_string("splitlines", "self", function(text)
  return values.make("list", strings.lines(text))
end)

add_to_string("join", "self iterable:items", function(separator, parts)
  for _, part in ipairs(parts) do
    if type(part) ~= "string" then
      limits.fail("join needs strings, not %s", values.kind(part))
    end
  end
  return strings.join(parts, separator)
end)

add_to_string("find", "self sub:string", function(text, part)
  local at = strings.find(text, part)
  return at and utf8.len(text, 1, at - 1) or -1
end)

add_to_string("count", "self sub:string", function(text, part)
  return part == "" and strings.length(text) + 1 or #strings.split(text, part) - 1
end)

add_to_string("isdigit", "self", function(text)
  limits.spend(#text)
  for _, character in utf8.codes(text) do
    if host.category(character) ~= "Nd" then
      return false
    end
  end
  return text ~= ""
end)

--- The text without an affix, or nil if that is not at its start or its end.
---@param text string
---@param affix any
---@param is_suffix boolean
---@return string?
local function without(text, affix, is_suffix)
  if type(affix) ~= "string" then
    limits.fail("a prefix or suffix must be a string, not %s", values.kind(affix))
  end
  limits.spend_bytes(#text)
  local first = is_suffix and #text - #affix + 1 or 1
  if first >= 1 and text:sub(first, first + #affix - 1) == affix then
    return is_suffix and text:sub(1, first - 1) or text:sub(#affix + 1)
  end
end

for test, removal in pairs({ startswith = "removeprefix", endswith = "removesuffix" }) do
  add_to_string(test, "self affix", function(text, affixes)
    affixes = values.kind(affixes) == "tuple" and values.items(affixes) or { affixes }
    for _, affix in ipairs(affixes) do
      if without(text, affix, test == "endswith") then
        return true
      end
    end
    return false
  end)
  add_to_string(removal, "self affix", function(text, affix)
    return without(text, affix, test == "endswith") or text
  end)
end

function string_methods.format(arguments, named)
  local format, parts, at, position = arguments[1], {}, 1, 0
  limits.spend(#format)
  while at <= #format do
    local literal, stop = format:match("^([^{}]+)()", at)
    if not literal then
      literal, stop = format:match("^([{}])%1()", at)
    end
    if not literal then
      local field, value
      field, stop = format:match("^{([%w_]*)}()", at)
      position = position + 1
      if field then
        local index = field == "" and position - 1 or field:find("^%d+$") and tonumber(field)
        value = (index and arguments or named or {})[index and index + 2 or field]
      end
      if value == nil then
        limits.fail("format supports only {}, {0} and {name}, each with a value")
      end
      literal = values.text(value)
    end
    parts[#parts + 1], at = literal, stop
  end
  return strings.join(parts)
end

add_to_dict("get", "self key default?", function(dict, key, default)
  if operators["in"](key, dict) then
    return dict[key]
  end
  return default == nil and json.null or default
end)

add_to_dict("keys", "self", function(dict)
  return values.make("list", values.keys(dict))
end)

add_to_dict("values", "self", function(dict)
  local list = values.keys(dict)
  for i, key in ipairs(list) do
    list[i] = dict[key]
  end
  return values.make("list", list)
end)

add_to_dict("items", "self", function(dict)
  return values.make("list", values.pairs(dict))
end)

add_to_list("index", "self:items value", function(items, wanted)
  for i, item in ipairs(items) do
    if operators["=="](item, wanted) then
      return i - 1
    end
  end
  limits.fail("%s is not in the list", values.repr(wanted))
end)

--- Python's methods, by the kind of value that has them. Its first argument is that value. None
--- changes anything, as in transformers' sandbox.
---@type table<string, table<string, rille.jinja.Function>>
return { string = string_methods, dict = dict_methods, list = list_methods, tuple = list_methods }
