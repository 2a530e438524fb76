local json = require("rille.json")
local suggest = require("rille.suggest")
local yaml = require("rille.yaml")

--- The types of options: how a value is read from a flag, a recipe or Lua, and checked.
---@class rille.options.values
local M = {}

local BOOLEANS = {
  ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false,
}
local UNIT_SECONDS = { s = 1, m = 60, h = 3600, d = 86400 }

local function to_string(value)
  return type(value) == "string" and utf8.len(value) and value or nil
end

local function to_number(value)
  value = type(value) == "string" and yaml.number(value) or value
  return type(value) == "number" and math.abs(value) < math.huge and value + 0.0 or nil
end

local function to_integer(value)
  value = type(value) == "string" and yaml.number(value) or value
  -- A larger float may already have lost digits.
  local is_exact = math.type(value) == "integer" or math.type(value) and math.abs(value) < 2 ^ 53
  return is_exact and math.tointeger(value) or nil
end

local function to_boolean(value)
  return BOOLEANS[tostring(value):lower()]
end

local function to_duration(value)
  local hours, minutes, seconds = tostring(value):match("^(%d+):(%d%d):(%d%d)$")
  local count, unit = tostring(value):match("^([%d.]+) ?([smhd])$")
  if hours then
    return to_number(hours * 3600.0 + minutes * 60 + seconds)
  end
  return to_number(count and to_number(count) and count * 1.0 * UNIT_SECONDS[unit] or value)
end

local function to_size(value)
  local count, prefix, binary = tostring(value):upper():match("^([%d.]+) ?([KMGT])(I?)B?$")
  local is_decimal = binary == "" and tostring(value):find("[Bb]$")
  if count then
    return to_number(to_number(count)
      and count * (is_decimal and 1000 or 1024) ^ ("KMGT"):find(prefix))
  end
  return (to_number(value) or 0) >= 1024 and to_number(value) or nil -- 16 is no number of bytes
end

local function to_list(value)
  local items, list = json.is_array(value) and value or { value }, json.array()
  for i, item in ipairs(items) do
    list[i] = to_string(item)
    if list[i] == nil then
      return nil
    end
  end
  return list
end

local function to_map(value)
  if type(value) == "string" and value:find("^%s*{") then
    local is_json, decoded = pcall(json.decode, value)
    value = is_json and decoded
  end
  local key, text = (to_string(value) or ""):match("^([^=]+)=(.*)$")
  local source, map = key and { [key] = text == "" and text or yaml.scalar(text) } or value, {}
  if not (json.is_object(source) or json.is_array(source) and #source == 0) then
    return nil
  end
  json.object(map)
  for _, name in ipairs(json.keys(source)) do
    map[name] = source[name]
  end
  return map
end

--- Each type's conversion from text or a Lua value, its name in a message and its place in help.
---@type table<string, { convert: (fun(value: any): any), wanted: string, metavar: string? }>
M.types = {
  boolean = { convert = to_boolean, wanted = "true or false" },
  duration = { convert = to_duration, wanted = "a time such as 90s, 30m or 2h", metavar = "TIME" },
  integer = { convert = to_integer, wanted = "a whole number", metavar = "N" },
  list = { convert = to_list, wanted = "a list of texts", metavar = "TEXT" },
  map = { convert = to_map, wanted = "KEY=VALUE or a JSON object", metavar = "KEY=VALUE" },
  number = { convert = to_number, wanted = "a number", metavar = "X" },
  size = { convert = to_size, wanted = "a size such as 512MiB, 16G or 80GB", metavar = "SIZE" },
  string = { convert = to_string, wanted = "text in UTF-8", metavar = "TEXT" },
}

--- Writes a value for people.
---@param value any
---@return string
function M.show(value)
  if value == nil then
    return "unset"
  elseif type(value) == "function" or type(value) == "userdata" then
    return "a " .. type(value)
  end
  local text = json.encode(value, { spaced = true })
  text = type(value) == "number" and text == "null" and tostring(value) or text
  return (text:gsub("^(-?%d+)%.0$", "%1"):gsub("^(-?[%d.]+e)%+?(-?)0?(%d+)$", "%1%2%3"))
end

--- Tells whether two values of an option are the same.
---@param a any
---@param b any
---@return boolean
function M.same(a, b)
  local sorted = { sort_keys = true }
  return a == b or type(a) == "table" and json.encode(a, sorted) == json.encode(b, sorted)
end

--- Tells whether a value counts as switched on: anything but nil, false, 0, "" and an empty table.
---@param value any
---@return boolean
function M.is_on(value)
  return not (not value or value == 0 or value == "" or type(value) == "table" and not next(value))
end

--- The choice that a text is in another letter case, if there is just one.
local function as_chosen(option, text)
  local found = {}
  for _, choice in ipairs(option.choices) do
    found[#found + 1] = tostring(choice):lower() == text:lower() and choice or nil
  end
  return #found == 1 and found[1] or text
end

--- What a text stands for. No shell expands the ~ of a recipe's path, or of `--out=~/runs`.
local function as_meant(option, text)
  local home = text:find("^~/") and (option.metavar or "TEXT") ~= "TEXT" and os.getenv("HOME")
  return option.choices and as_chosen(option, text) or home and home .. text:sub(2) or text
end

local function broken_choice(option, value)
  local names = {}
  for i, choice in ipairs(option.choices) do
    if choice == value then
      return nil
    end
    names[i] = tostring(choice)
  end
  return "one of " .. table.concat(names, ", "), suggest(tostring(value), names)
end

local function broken_rule(option, value)
  if option.min and value < option.min then
    return "at least " .. M.show(option.min)
  elseif option.above and value <= option.above then
    return "above " .. M.show(option.above)
  elseif option.max and value > option.max then
    return "at most " .. M.show(option.max)
  end
  for _, item in ipairs(option.choices and (option.type == "list" and value or { value }) or {}) do
    local rule, hint = broken_choice(option, item)
    if rule then
      return rule, hint
    end
  end
end

--- Converts text or a Lua value to an option's type, and checks it.
---@param option rille.Option
---@param given any
---@return any value
---@return string? problem Follows the option's name: "must be ...".
function M.convert(option, given)
  if given == false and option.can_be_off then
    return false
  end
  local value, rule, hint = M.types[option.type].convert(given), M.types[option.type].wanted, nil
  value = type(value) == "string" and as_meant(option, value) or value
  for i, item in ipairs(option.type == "list" and value or {}) do
    value[i] = as_meant(option, item)
  end
  if value ~= nil then
    rule, hint = broken_rule(option, value)
  end
  if rule then
    local shown = M.show(type(value) == "number" and value or given)
    shown = require("rille.terminal").shorten(shown, 60)
    return nil, ("must be %s, not %s%s"):format(rule, shown, hint or "")
  end
  return value
end

--- As `convert`, from a recipe. Scalars are read from their text, so that `007` can be a name.
---@param option rille.Option
---@param node rille.YamlNode
---@return any value Nil for null.
---@return string? problem
function M.from_node(option, node)
  local given = yaml.value(node)
  if given == json.null then
    local needs_value = option.default ~= nil and type(option.default) ~= "table"
    return nil, needs_value and "needs a value" or nil
  elseif node.kind == "scalar" and not (given == false and option.can_be_off) then
    given = node.text
  end
  for i, item in ipairs(option.type == "list" and node.items or {}) do
    given[i] = given[i] ~= json.null and item.text or given[i]
  end
  return M.convert(option, given)
end

return M
