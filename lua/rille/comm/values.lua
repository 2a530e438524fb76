local errors = require("rille.errors")
local json = require("rille.json")

--- Plain data as bytes, for another rank. Every bit of a number is kept, and so is what
--- `rille.json` records: null, key order, and `[]` apart from `{}`.
---@class rille.comm.values
local M = {}

local MOST_DEPTH = 150
local CONSTANTS = { t = true, f = false, z = json.null }
local FORMATS = { i = "<i8", d = "<d", s = "<s8" }
local TABLES = { o = json.object, a = json.array, l = function(plain) return plain end }

--- Lets bytes that go to a process other than a rank stand for more than plain data.
---@class rille.comm.Extension
---@field pack fun(value: userdata|string): any Gives plain data in place of a userdata or of a long
--- string.
---@field long_bytes integer

local function add(parts, value, depth)
  local kind = math.type(value) or type(value)
  local extension = parts.extension
  if extension and (kind == "userdata" or kind == "string" and #value >= extension.long_bytes) then
    parts[#parts + 1] = "u"
    add(parts, extension.pack(value), depth + 1)
  elseif kind == "integer" or kind == "float" or kind == "string" then
    local tag = kind == "float" and "d" or kind:sub(1, 1)
    parts[#parts + 1] = tag .. FORMATS[tag]:pack(value)
  elseif kind == "nil" or kind == "boolean" or value == json.null then
    parts[#parts + 1] = value == nil and "n" or value == true and "t" or value and "z" or "f"
  elseif kind ~= "table" then
    errors.fail("only plain data can go to another %s, not a %s value", parts.peer, kind)
  elseif depth > MOST_DEPTH then
    errors.fail("a table that holds itself, or is over %d deep, cannot go to another %s",
      MOST_DEPTH, parts.peer)
  else
    local length, is_marked = 0, getmetatable(value) ~= nil
    local is_object = is_marked and json.is_object(value)
    local is_array = is_marked and json.is_array(value)
    parts[#parts + 1] = is_object and "o" or is_array and "a" or "l"
    while rawget(value, length + 1) ~= nil do
      length = length + 1
      add(parts, value[length], depth + 1)
    end
    parts[#parts + 1] = "n"
    local function add_pair(key)
      if math.type(key) ~= "integer" or key < 1 or key > length then
        add(parts, key, depth + 1)
        add(parts, value[key], depth + 1)
      end
    end
    if is_object then
      for _, key in ipairs(json.keys(value)) do
        add_pair(key)
      end
    else
      for key in next, value do
        add_pair(key)
      end
    end
    parts[#parts + 1] = "n"
  end
end

--- A value's bytes.
---@param value any
---@param extension? rille.comm.Extension
---@return string
function M.encode(value, extension)
  local parts = { extension = extension, peer = extension and "process" or "rank" }
  add(parts, value, 0)
  return table.concat(parts)
end

local function read(text, at, depth, unpack)
  local tag = text:sub(at, at)
  if FORMATS[tag] then
    local room = #text - at - 8
    if room < 0 or tag == "s" and math.ult(room, (FORMATS.i:unpack(text, at + 1))) then
      errors.fail("the value at byte %d is cut short", at)
    end
    return FORMATS[tag]:unpack(text, at + 1)
  elseif tag == "n" or CONSTANTS[tag] ~= nil then
    return CONSTANTS[tag], at + 1
  elseif not (TABLES[tag] or tag == "u" and unpack and text:sub(at + 1, at + 1) ~= "u") then
    errors.fail("no value begins at byte %d", at)
  elseif depth > MOST_DEPTH and tag ~= "u" then
    errors.fail("it is over %d deep", MOST_DEPTH)
  end
  local key, value
  value, at = read(text, at + 1, depth + 1, unpack)
  if tag == "u" then
    return unpack(value), at
  end
  local result = TABLES[tag]({})
  while value ~= nil do
    result[#result + 1] = value
    value, at = read(text, at, depth + 1, unpack)
  end
  key, at = read(text, at, depth + 1, unpack)
  while key ~= nil do
    if key ~= key then
      errors.fail("the key before byte %d is not a number", at)
    end
    result[key], at = read(text, at, depth + 1, unpack)
    key, at = read(text, at, depth + 1, unpack)
  end
  return result, at
end

--- The value that `encode` was given. Raises if the bytes are not from `encode`.
---@param text string
---@param unpack? fun(packed: any): any Undoes the `pack` of an extension.
---@return any
function M.decode(text, unpack)
  local value, after = read(text, 1, 0, unpack)
  if after <= #text then
    errors.fail("the value ends at byte %d of %d", after - 1, #text)
  end
  return value
end

return M
