local errors = require("rille.errors")
local json = require("rille.json")
local model_files = require("rille.hub.model_files")

--- A model's config.json, or an object in it, read with checks.
---@class rille.Config
---@field values table<string, any>
---@field path string
---@field matrix_dtype? rille.Dtype What the model is to hold its matrices in, if not f32.
---@field has_centred_norms? boolean Its family's norms multiply by 1 + their weight.
---@field private prefix string
---@field private defaults? table<string, any>
local Config = {}
Config.__index = Config

local LARGEST_SIZE, LARGEST_NUMBER, MOST_IDS, MOST_SHOWN = 1 << 24, 1e38, 4096, 200

--- Wraps a decoded JSON object.
---@param values any
---@param path string
---@param prefix? string The object's own key and a dot, for messages.
---@return rille.Config
function Config.new(values, path, prefix)
  if not json.is_object(values) then
    errors.fail("%s: %s must be a JSON object", path, prefix and prefix:sub(1, -2) or "the file")
  end
  return setmetatable({ values = values, path = path, prefix = prefix or "" }, Config)
end

--- Reads a file of a model's folder.
---@param path string
---@return rille.Config
function Config.read(path)
  return Config.new(model_files.read_json(path), path)
end

--- The same config, in which an absent key has its family's default. A null stays null, and
--- `values`, which is what is saved, is unchanged.
---@param defaults table<string, any>
---@return rille.Config
function Config:with_defaults(defaults)
  return setmetatable({
    values = self.values, path = self.path, prefix = self.prefix, matrix_dtype = self.matrix_dtype,
    defaults = defaults,
  }, Config)
end

--- A key's value; nil if it is absent or null.
---@param key string
---@return any
function Config:get(key)
  local value = self.values[key]
  if value == nil and self.defaults then
    return self.defaults[key]
  elseif value ~= json.null then
    return value
  end
end

--- Refuses the model because of one key.
---@param key string
---@param cause string
function Config:refuse(key, cause)
  local value = self:get(key)
  local shown = require("rille.terminal").shorten(json.encode(value), MOST_SHOWN)
  errors.fail("%s: %s%s is %s; %s", self.path, self.prefix, key,
    value == nil and "missing" or shown, cause)
end

--- A key's number.
---@param key string
---@param default? number Without one, the key is required.
---@return number value Above 0.
function Config:number(key, default)
  local value = self:get(key) == nil and default or self:get(key)
  if type(value) ~= "number" or value <= 0 then
    self:refuse(key, "it must be a number above 0")
  elseif value < 1 / LARGEST_NUMBER or value > LARGEST_NUMBER then
    self:refuse(key, "it is beyond what a 32-bit float holds")
  end
  return value
end

--- A key's whole number, above 0.
---@param key string
---@param default? integer Without one, the key is required.
---@param most? integer
---@return integer
function Config:size(key, default, most)
  local value = math.tointeger(self:number(key, default))
  if not value or value > (most or LARGEST_SIZE) then
    self:refuse(key, ("it must be a whole number up to %d"):format(most or LARGEST_SIZE))
  end
  return value --[[@as integer]]
end

--- A key's truth value.
---@param key string
---@param default? boolean
---@return boolean
function Config:flag(key, default)
  local value = self:get(key)
  if value ~= nil and type(value) ~= "boolean" then
    self:refuse(key, "it must be true or false")
  end
  return value or value == nil and default == true
end

--- The object under a key, if there is one.
---@param key string
---@return rille.Config?
function Config:object(key)
  if self:get(key) == nil then
    return nil
  end
  local inner = Config.new(self:get(key), self.path, self.prefix .. key .. ".")
  inner.matrix_dtype = self.matrix_dtype
  return inner
end

--- The token ids under a key that holds one or a list, if it is there.
---@param key string
---@return integer[]?
function Config:ids(key)
  local value = self:get(key)
  local ids = value ~= nil and (json.is_array(value) and value or { value }) or nil
  if ids and #ids > MOST_IDS then
    self:refuse(key, ("it must list at most %d"):format(MOST_IDS))
  end
  for _, id in ipairs(ids or {}) do
    if math.type(id) ~= "integer" or id < 0 then
      self:refuse(key, "it must be a token id or a list of them")
    end
  end
  return ids
end

return Config
