local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local strings = require("rille.text.jinja.strings")
local tables = require("rille.tables")

--- The values that a template sees, with Python's rules for truth, iteration and printing.
--- They are copies of plain data and built-in functions, so none leads to anything else in Lua.
---@class rille.text.jinja.values
local M = {}

local METATABLES = {}
for _, kind in ipairs({ "list", "tuple", "generator", "namespace", "loop", "undefined" }) do
  METATABLES[kind] = { kind = kind }
end

local MAX_INTEGER_KEYS = 1000
---@type table<table, integer> By dict.
local integer_counts = setmetatable({}, { __mode = "k" })

local LUA_KINDS = { string = "string", boolean = "boolean", ["function"] = "function" }

--- "string", "integer", "float", "boolean", "none", "function", "dict", or a kind given to `make`.
---@param value any
---@return string
function M.kind(value)
  return LUA_KINDS[type(value)]
    or math.type(value)
    or value == json.null and "none"
    or getmetatable(value).kind
    or "dict"
end

--- Marks a table as a value. A generator is a list that is always true and can be read once.
---@param kind "list"|"tuple"|"generator"|"namespace"|"loop"|"undefined"
---@param t table
---@return table t
function M.make(kind, t)
  limits.spend(2)
  return setmetatable(t, METATABLES[kind])
end

--- An empty dict.
---@return table
function M.dict()
  limits.spend(12)
  return json.object()
end

--- The keys of a dict, in order.
---@param dict table
---@return any[]
function M.keys(dict)
  local keys = json.keys(dict)
  limits.spend(#keys)
  return keys
end

--- Checks that a value may be a key of a dict.
---@param key any
---@return string|integer
function M.check_key(key)
  if type(key) ~= "string" and math.type(key) ~= "integer" then
    limits.fail("a key must be a string or an integer, not %s", M.kind(key))
  end
  limits.spend_bytes(type(key) == "string" and #key or 0)
  return key
end

--- Sets an entry of a dict. Lua hashes an integer by its remainder, so chosen ones all collide,
--- and each look-up would pass them all for the price of one step.
---@param dict table
---@param key any
---@param value any
function M.put(dict, key, value)
  if math.type(M.check_key(key)) and dict[key] == nil then
    integer_counts[dict] = (integer_counts[dict] or 0) + 1
    if integer_counts[dict] > MAX_INTEGER_KEYS then
      limits.fail("a dict has more than %d keys that are integers", MAX_INTEGER_KEYS)
    end
  end
  dict[key] = value
end

--- An undefined value. It prints as nothing, and any real use of it fails.
---@param name any The variable, key or attribute that is missing.
---@param owner? any The value that lacks it.
---@return table
function M.undefined(name, owner)
  return M.make("undefined", { name = name, owner = owner })
end

--- Fails if a value is undefined, and says what is missing.
---@param value any
function M.check_defined(value)
  if M.kind(value) ~= "undefined" then
    return
  elseif value.owner == nil then
    limits.fail("%s is undefined", M.repr(value.name))
  end
  limits.fail("this %s has no %s", M.kind(value.owner), M.repr(value.name))
end

--- Copies Lua data into a value.
---@param data any
---@return any
function M.import(data)
  local kind = type(data)
  if kind == "string" and not utf8.len(data) then
    limits.fail("the template was given text that is not valid UTF-8")
  elseif kind == "string" or kind == "number" or kind == "boolean" or data == json.null then
    return data
  elseif kind ~= "table" then
    limits.fail("the template was given a %s, which is not data", kind)
  end
  limits.enter()
  local copy
  if json.is_array(data) then
    copy = M.make("list", {})
    for i, item in ipairs(data) do
      copy[i] = M.import(item)
    end
  else
    copy = M.dict()
    for _, key in ipairs(json.keys(data)) do
      copy[M.import(M.check_key(key))] = M.import(data[key])
    end
  end
  return limits.leave(copy)
end

--- Whether a value is a list or a tuple.
---@param value any
---@return boolean
function M.is_sequence(value)
  local kind = M.kind(value)
  return kind == "list" or kind == "tuple"
end

--- A number, with true and false as 1 and 0; nil for any other value.
---@param value any
---@return number?
function M.number(value)
  return value == true and 1 or value == false and 0 or math.type(value) and value or nil
end

--- Python's truth of a value.
---@param value any
---@return boolean
function M.is_true(value)
  local kind = M.kind(value)
  if kind == "list" or kind == "tuple" or kind == "dict" then
    return next(value) ~= nil
  end
  return value ~= false and value ~= 0 and value ~= "" and kind ~= "none" and kind ~= "undefined"
end

--- What a loop over a value goes through, in a new table.
---@param value any
---@return any[]
function M.items(value)
  local kind = M.kind(value)
  if kind == "string" then
    return strings.characters(value)
  elseif kind == "dict" then
    return M.keys(value)
  elseif kind == "undefined" then
    return {}
  elseif kind ~= "generator" and not M.is_sequence(value) then
    limits.fail("cannot loop over %s", kind)
  end
  limits.spend(#value)
  local items = tables.append({}, value)
  if kind == "generator" then
    table.move({}, 1, #value, 1, value)
  end
  return items
end

--- The (key, value) tuples of a dict.
---@param dict table
---@return table[]
function M.pairs(dict)
  local tuples = M.keys(dict)
  for i, key in ipairs(tuples) do
    tuples[i] = M.make("tuple", { key, dict[key] })
  end
  return tuples
end

--- Python's `len`.
---@param value any
---@return integer
function M.length(value)
  local kind = M.kind(value)
  if kind == "string" then
    return strings.length(value)
  elseif kind == "dict" then
    return #M.keys(value)
  elseif kind ~= "undefined" and not M.is_sequence(value) then
    limits.fail("%s has no length", kind)
  end
  return #value
end

---@param value table
---@param kind string
---@return string
local function container_repr(value, kind)
  limits.enter()
  local parts = M.items(value)
  for i, item in ipairs(parts) do
    parts[i] = M.repr(item) .. (kind == "dict" and ": " .. M.repr(value[item]) or "")
  end
  local brackets = kind == "dict" and "{%s}" or kind == "list" and "[%s]" or #parts == 1 and "(%s,)"
  return limits.leave((brackets or "(%s)"):format(strings.join(parts, ", ")))
end

local STEPS_FOR_DIGITS = 4 -- the shortest form of a float is found by trying
local FIXED_REPRS = { [true] = "True", [false] = "False", [json.null] = "None" }
FIXED_REPRS[math.huge], FIXED_REPRS[-math.huge] = "inf", "-inf"

--- Python's `repr`.
---@param value any
---@return string
function M.repr(value)
  local kind = M.kind(value)
  if kind == "string" then
    return strings.quote(value)
  elseif kind == "dict" or M.is_sequence(value) then
    return container_repr(value, kind)
  elseif kind == "undefined" then
    return "Undefined"
  elseif kind == "integer" then
    return tostring(value)
  elseif not FIXED_REPRS[value] and kind ~= "float" then
    limits.fail("cannot print a %s", kind)
  end
  limits.spend(STEPS_FOR_DIGITS)
  return FIXED_REPRS[value] or value ~= value and "nan" or json.encode(value)
end

--- Python's `str`.
---@param value any
---@return string
function M.text(value)
  return type(value) == "string" and value or M.kind(value) == "undefined" and "" or M.repr(value)
end

--- Pays for writing a value as JSON, and fails if it is not data.
---@param value any
---@param per_item number Bytes of separators.
---@param indent integer
---@param depth integer
local function pay_for_json(value, per_item, indent, depth)
  local kind = M.kind(value)
  M.check_defined(value)
  -- An escape is up to six bytes, and the writer copies text once for each level around it.
  local size = (kind == "string" and #value * 6 or 0) + per_item + indent * depth
  limits.spend_bytes(size * (depth + 1))
  limits.spend(kind == "float" and STEPS_FOR_DIGITS or 0)
  limits.enter()
  if kind == "dict" or M.is_sequence(value) then
    for _, item in ipairs(M.items(value)) do
      pay_for_json(item, per_item, indent, depth + 1)
      if kind == "dict" then
        pay_for_json(value[item], per_item, indent, depth + 1)
      end
    end
  elseif kind ~= "string" and kind ~= "none" and not M.number(value) then
    limits.fail("a %s has no JSON form", kind)
  end
  limits.leave(nil)
end

--- Python's `json.dumps`, with `ensure_ascii` off.
---@param value any
---@param options rille.json.EncodeOptions
---@return string
function M.to_json(value, options)
  local indent = math.max(options.indent or 0, 0)
  limits.spend_bytes(indent)
  pay_for_json(value, #table.concat(options.separators or {}), indent, 0)
  local ok, text = pcall(json.encode, value, options)
  if not ok then
    limits.fail("%s", text)
  end
  return text
end

return M
