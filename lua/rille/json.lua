local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.json")
local unicode = require("rille.unicode")

--- JSON that keeps 64-bit integers, every bit of a float, key order, null, and `[]` apart from
--- `{}`. Objects and arrays are ordinary tables; their metatables record the rest.
---@class rille.json
local M = {}

--- Stands for null, which a table cannot hold as nil.
---@type table
M.null = setmetatable({}, {
  __tostring = function()
    return "null"
  end,
  __newindex = function()
    error("json.null cannot be changed", 2)
  end,
})

local ARRAY, MOST_FILE_BYTES = {}, 1 << 28

---@param object table
---@param key any
---@param value any
local function add_key(object, key, value)
  local shape = getmetatable(M.object(object))
  if value ~= nil and not shape.is_listed[key] then
    shape.is_listed[key] = true
    shape.key_order[#shape.key_order + 1] = key
  end
  rawset(object, key, value)
end

-- Decoded objects with the same keys share a metatable, until a key is added to one of them.
local shared_shapes = setmetatable({}, {
  __mode = "v",
  __index = function(shapes, joined_keys)
    local shape = { key_order = {}, __newindex = add_key }
    for key in joined_keys:gmatch("([^\0]*)\0") do
      shape.key_order[#shape.key_order + 1] = key
    end
    shapes[joined_keys] = shape
    return shape
  end,
})

---@param t table
---@return any[]?
local function key_order(t)
  local shape = getmetatable(t)
  return type(shape) == "table" and rawget(shape, "key_order") or nil
end

---@param a any
---@param b any
---@return boolean
local function key_precedes(a, b)
  if type(a) ~= type(b) then
    return type(a) < type(b)
  elseif type(a) == "string" or type(a) == "number" then
    return a < b
  end
  return tostring(a) < tostring(b)
end

--- The keys of a table: in the order of the document or of insertion if it is known, else sorted.
---@param t table
---@return any[]
function M.keys(t)
  local keys, order = {}, key_order(t)
  if order then
    for _, key in ipairs(order) do
      if t[key] ~= nil then
        keys[#keys + 1] = key
      end
    end
    return keys
  end
  for key in pairs(t) do
    keys[#keys + 1] = key
  end
  table.sort(keys, key_precedes)
  return keys
end

--- Marks a table as an object that remembers the order in which keys are added.
---@param t? table Keys that it already has come first, in the order of `keys`.
---@return table t
function M.object(t)
  t = t or {}
  if key_order(t) and getmetatable(t).is_listed then
    return t
  end
  local shape = { key_order = M.keys(t), is_listed = {}, __newindex = add_key }
  for _, key in ipairs(shape.key_order) do
    shape.is_listed[key] = true
  end
  return setmetatable(t, shape)
end

--- Marks a table as an array.
---@param t? table
---@return table t
function M.array(t)
  return setmetatable(t or {}, ARRAY)
end

--- Whether a value is written as an array: it is marked as one, or it is an unmarked table whose
--- keys are 1 to n. An unmarked empty table is therefore an array.
---@param value any
---@return boolean
function M.is_array(value)
  if type(value) ~= "table" or value == M.null or key_order(value) then
    return false
  elseif getmetatable(value) == ARRAY then
    return true
  end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if value[count] == nil then
      return false
    end
  end
  return true
end

--- Whether a value is written as an object.
---@param value any
---@return boolean
function M.is_object(value)
  return type(value) == "table" and value ~= M.null and not M.is_array(value)
end

--- Parses JSON. An integer beyond 64 bits becomes a float; a repeated key is an error.
---@param text string
---@param source_name? string Begins the message of a failure: a path, or "path:line".
---@return any
function M.decode(text, source_name)
  local value, problem = host.decode(text, M.null, ARRAY, shared_shapes)
  if problem then
    errors.fail("%s%s", source_name and source_name .. ": " or "", problem)
  end
  return value
end

--- Parses a JSON file of at most 256 MiB.
---@param path string
---@return any
function M.read(path)
  return M.decode(fs.read(path, MOST_FILE_BYTES), path)
end

local ESCAPES = {
  ['"'] = '\\"',
  ["\\"] = "\\\\",
  ["\b"] = "\\b",
  ["\f"] = "\\f",
  ["\n"] = "\\n",
  ["\r"] = "\\r",
  ["\t"] = "\\t",
}
for code = 0, 31 do
  ESCAPES[string.char(code)] = ESCAPES[string.char(code)] or ("\\u%04x"):format(code)
end

---@param text string
---@return string
local function quote(text)
  return '"' .. unicode.repair(text):gsub('[\0-\31"\\]', ESCAPES) .. '"'
end

local FORMATS = {}
for digits = 1, 17 do
  FORMATS[digits] = "%." .. digits .. "g"
end

--- The shortest digits that read back as the same finite float, laid out as Python does.
---@param x number
---@return string
local function float_text(x)
  local size = math.abs(x)
  if size < 1e16 and x % 1 == 0 then
    return ("%.1f"):format(x)
  end
  -- Any 15 digits survive in a normal float, so trying fewer finds nothing new.
  for digits = size < 2.3e-308 and 1 or 15, 16 do
    local text = FORMATS[digits]:format(x)
    if tonumber(text) == x then
      return text
    end
  end
  return (size >= 1e16 and "%.16e" or FORMATS[17]):format(x)
end

---@class rille.json.Writer
---@field comma string
---@field colon string
---@field indent? string
---@field sort_keys? boolean
---@field path any[] The keys that lead to the value in hand.
---@field is_open table<table, boolean>

---@param writer rille.json.Writer
---@param depth integer
---@param cause string
local function refuse(writer, depth, cause)
  local place = depth > 0 and " at " .. table.concat(writer.path, ".", 1, math.min(depth, 8)) or ""
  errors.fail("cannot write JSON%s: %s", place, cause)
end

--- Stands in for a key that `decode` would refuse, and is like no other key of its table.
local function readable_key(key, t, is_taken)
  local name = unicode.repair(key):gsub("\0", "\u{FFFD}")
  while t[name] ~= nil or is_taken[name] do
    name = name .. "\u{FFFD}"
  end
  is_taken[name] = true
  return name
end

local value_text

---@param writer rille.json.Writer
---@param t table
---@param depth integer
---@return string[]
local function member_texts(writer, t, depth)
  local keys, is_taken = M.keys(t), nil
  if writer.sort_keys then
    table.sort(keys, key_precedes)
  end
  for i, key in ipairs(keys) do
    local name = math.type(key) == "integer" and t[tostring(key)] == nil and tostring(key) or key
    if type(name) ~= "string" then
      refuse(writer, depth, ("the key %s is not a string"):format(key))
    elseif not utf8.len(name) or name:find("\0", 1, true) then
      is_taken = is_taken or {}
      name = readable_key(name, t, is_taken)
    end
    writer.path[depth + 1] = key
    keys[i] = quote(name) .. writer.colon .. value_text(writer, t[key], depth + 1)
  end
  return keys
end

---@param writer rille.json.Writer
---@param t table
---@param depth integer
---@return (string|integer)[]
local function element_texts(writer, t, depth)
  local texts, path, number_type = {}, writer.path, math.type
  for i = 1, #t do
    local value = t[i]
    path[depth + 1] = i
    texts[i] = number_type(value) == "integer" and value or value_text(writer, value, depth + 1)
  end
  return texts
end

---@param writer rille.json.Writer
---@param t table
---@param depth integer
---@return string
local function table_text(writer, t, depth)
  if writer.is_open[t] then
    refuse(writer, depth, "a table contains itself")
  elseif depth >= host.max_depth then
    refuse(writer, depth, ("tables nest deeper than %d levels"):format(host.max_depth))
  end
  writer.is_open[t] = true
  local is_array = M.is_array(t)
  local texts = (is_array and element_texts or member_texts)(writer, t, depth)
  writer.is_open[t] = false
  local inner, outer = "", ""
  if writer.indent and #texts > 0 then
    outer = "\n" .. writer.indent:rep(depth)
    inner = outer .. writer.indent
  end
  local body = table.concat(texts, writer.comma .. inner)
  return (is_array and "[" or "{") .. inner .. body .. outer .. (is_array and "]" or "}")
end

---@param writer rille.json.Writer
---@param value any
---@param depth integer
---@return string
function value_text(writer, value, depth)
  local kind = math.type(value) or type(value)
  if kind == "string" then
    return quote(value)
  elseif kind == "float" then
    return value - value == 0 and float_text(value) or "null"
  elseif kind == "integer" or kind == "boolean" then
    return tostring(value)
  elseif value == nil or value == M.null then
    return "null"
  elseif kind ~= "table" then
    refuse(writer, depth, ("a %s has no JSON form"):format(kind))
  end
  return table_text(writer, value, depth)
end

---@class rille.json.EncodeOptions
---@field indent? integer Spaces a level, with each element on its own line.
---@field spaced? boolean A space after each comma and colon.
---@field separators? string[] The text after an element and after a key, in place of those.
---@field sort_keys? boolean Sorts the keys of objects whose order is known, too.

--- Writes a value as JSON. NaN and infinities become null, and invalid UTF-8 becomes U+FFFD, as
--- does a zero byte in a key.
---@param value any
---@param options? rille.json.EncodeOptions
---@return string
function M.encode(value, options)
  options = options or {}
  local indent, spaced, separators = options.indent, options.spaced, options.separators or {}
  return value_text({
    comma = separators[1] or (spaced and not indent) and ", " or ",",
    colon = separators[2] or (spaced or indent) and ": " or ":",
    indent = indent and (" "):rep(indent),
    sort_keys = options.sort_keys,
    path = {},
    is_open = {},
  }, value, 0)
end

return M
