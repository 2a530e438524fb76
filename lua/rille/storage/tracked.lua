local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- Small state, copied at the start of every step.
---@class rille.LightObject
---@field state fun(self): any Numbers, strings, booleans and tables of them.
---@field load_state fun(self, state: any, options: table) May raise, to refuse a checkpoint.

--- Large state, such as weights, written only into checkpoints.
---@class rille.HeavyObject
---@field save fun(self, folder: string)
---@field restore fun(self, folder: string)
---@field version fun(self): integer Rises whenever the object changes.

--- The objects that decide a run's next step.
---@class rille.Tracked
---@field names string[] In the order in which they were added.
---@field light table<string, rille.LightObject>
---@field heavy table<string, rille.HeavyObject>
local Tracked = {}
Tracked.__index = Tracked

local MAX_DEPTH = 100

--- From each byte to its two digits, and back.
local HEX = {}
for byte = 0, 255 do
  local digits = ("%02x"):format(byte)
  HEX[string.char(byte)], HEX[digits] = digits, string.char(byte)
end

local function has_only_names(keys)
  for _, key in ipairs(keys) do
    if type(key) ~= "string" or not utf8.len(key) or key:find("^%$") or key:find("\0") then
      return false
    end
  end
  return true
end

--- Copies a value into a form that JSON keeps exactly, with tags for what JSON cannot say.
local function pack(value, path, depth)
  if type(value) == "number" and value - value ~= 0 then
    return { ["$number"] = value ~= value and "nan" or value > 0 and "inf" or "-inf" }
  elseif type(value) == "string" and not utf8.len(value) then
    return { ["$bytes"] = value:gsub(".", HEX) }
  elseif type(value) == "function" or type(value) == "userdata" or type(value) == "thread" then
    errors.fail("%s is a %s; a checkpointed state holds only numbers, strings, booleans and tables",
      path, type(value))
  elseif type(value) ~= "table" or value == json.null then
    return value
  elseif depth > MAX_DEPTH then
    errors.fail("%s... nests deeper than %d levels, or holds itself", path:sub(1, 60), MAX_DEPTH)
  elseif json.is_array(value) then
    local list = {}
    for i, item in ipairs(value) do
      list[i] = pack(item, path, depth + 1)
    end
    return list
  end
  local keys, copy = json.keys(value), {}
  local is_object = has_only_names(keys)
  for i, key in ipairs(keys) do
    local item = pack(value[key], ("%s.%s"):format(path, key), depth + 1)
    copy[is_object and key or i] = is_object and item
      or not is_object and { pack(key, path, depth + 1), item }
  end
  return is_object and copy or { ["$pairs"] = copy }
end

local function unpack(value)
  if type(value) ~= "table" or value == json.null then
    return value
  elseif value["$number"] then
    return ({ nan = 0 / 0, inf = math.huge, ["-inf"] = -math.huge })[value["$number"]]
  elseif value["$bytes"] then
    return (value["$bytes"]:gsub("..", HEX))
  end
  local copy = {}
  for key, item in pairs(value["$pairs"] or value) do
    if value["$pairs"] then
      key, item = unpack(item[1]), item[2]
    end
    copy[key] = unpack(item)
  end
  return copy
end

--- A deep copy of a state.
---@param state any
---@param name string Names it in the message if it cannot be checkpointed.
---@return any
function Tracked.copy(state, name)
  return unpack(pack(state, name, 0))
end

--- Tells whether two parts of snapshots are the same, to the bit.
---@param a any
---@param b any
---@return boolean
function Tracked.is_same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" or a == json.null or b == json.null then
    return a == b and math.type(a) == math.type(b) and (a ~= 0 or 1 / a == 1 / b)
  end
  for key, value in pairs(a) do
    if not Tracked.is_same(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

--- Makes `target` equal `source`, keeping the tables inside it, which others may hold.
---@param target table
---@param source table
function Tracked.refill(target, source)
  for key in pairs(target) do
    if source[key] == nil then
      target[key] = nil
    end
  end
  for key, value in pairs(source) do
    local is_table = type(value) == "table" and value ~= json.null
    if is_table and type(target[key]) == "table" and target[key] ~= json.null then
      Tracked.refill(target[key], value)
    else
      target[key] = value
    end
  end
end

local function as_light_object(data)
  return {
    state = function()
      return data
    end,
    load_state = function(_, state)
      Tracked.refill(data, state)
    end,
  }
end

--- An empty set.
---@return rille.Tracked
function Tracked.new()
  return setmetatable({ names = {}, light = {}, heavy = {} }, Tracked)
end

--- Adds an object, or puts it in the place of the one of that name.
---@param name string
---@param object any A plain table, a `rille.LightObject` or a `rille.HeavyObject`.
function Tracked:add(name, object)
  local function has(method)
    return (type(object) == "table" or type(object) == "userdata")
      and type(object[method]) == "function"
  end
  if type(name) ~= "string" or not name:find("^[%w_-]+$") then
    errors.fail("track: a name has letters, digits, _ and - only, not %s", name)
  end
  local is_heavy = has("save") and has("restore") and has("version")
  if not is_heavy and not (has("state") and has("load_state")) then
    if type(object) ~= "table" or getmetatable(object) or has("save") or has("state") then
      errors.fail("track: %s must be a plain table, or have state and load_state, or have save, "
        .. "restore and version", name)
    end
    object = as_light_object(object)
  end
  self.names[#self.names + 1] = not (self.light[name] or self.heavy[name]) and name or nil
  self.heavy[name], self.light[name] = nil, nil
  self[is_heavy and "heavy" or "light"][name] = object
end

--- The light objects' states, as they are now.
---@return table<string, any>
function Tracked:snapshot()
  local states = json.object()
  for _, name in ipairs(self.names) do
    if self.light[name] then
      states[name] = pack(self.light[name]:state(), name, 0)
    end
  end
  return states
end

--- The heavy objects' versions, as they are now.
---@return table<string, integer>
function Tracked:versions()
  local versions = {}
  for name, object in pairs(self.heavy) do
    versions[name] = object:version()
  end
  return versions
end

--- The first heavy object that is no longer at its version in `versions`.
---@param versions table<string, integer>
---@return string?
function Tracked:changed_since(versions)
  for _, name in ipairs(self.names) do
    if self.heavy[name] and versions[name] and self.heavy[name]:version() ~= versions[name] then
      return name
    end
  end
end

--- Takes the heavy objects from a checkpoint.
---@param path string
function Tracked:restore_heavy(path)
  for _, name in ipairs(self.names) do
    if self.heavy[name] and fs.is_folder(path .. "/" .. name) then
      self.heavy[name]:restore(path .. "/" .. name)
    end
  end
end

--- Puts light objects back to a snapshot's states.
---@param states table<string, any>
---@param options table
function Tracked:load_states(states, options)
  for _, name in ipairs(self.names) do
    if self.light[name] and states[name] ~= nil then
      self.light[name]:load_state(unpack(states[name]), options)
    end
  end
end

return Tracked
