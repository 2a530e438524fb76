local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local keys = require("rille.mindspeed.keys")
local suggest = require("rille.suggest")
local yaml = require("rille.yaml")

--- One key of a config, or one of MindSpeed-RL's defaults.
---@class rille.mindspeed.Entry
---@field section string
---@field key string
---@field node rille.YamlNode
---@field place? string "file:line"; nil for a default.
---@field where string Names it in a message.
---@field beaten_by? rille.mindspeed.Entry

--- A MindSpeed-RL config with its includes, as a flat list of keys.
---@class rille.mindspeed.Config
---@field path string
---@field entries rille.mindspeed.Entry[]
---@field has_section table<string, boolean>
---@field private by_name table<string, rille.mindspeed.Entry>
---@field private is_included table<string, boolean>
local Config = {}
Config.__index = Config

local function joined(section, key)
  return section == "" and key or section .. "." .. key
end

local function is_null(node)
  return node.kind == "scalar" and yaml.value(node) == json.null
end

local function refuse_key(place, section, key)
  local names, elsewhere = { table.unpack(keys.section(section).names) }, nil
  for _, path in ipairs(json.keys(keys.sections)) do
    local outer, name = path:match("^(.-)%.?([^.]*)$")
    names[#names + 1] = outer == section and name or nil
    if keys.sections[path].reasons[key] then
      elsewhere = elsewhere or path
    end
  end
  errors.usage("%s: MindSpeed-RL has no key %s%s%s", place, key,
    section == "" and " at the top" or " in " .. section,
    elsewhere and "; it belongs in " .. elsewhere or suggest(key, names))
end

---@private
function Config:add(section, key, node, place)
  local name = joined(section, key)
  local entry = { section = section, key = key, node = node, place = place,
    where = ("%s: %s"):format(place, name) }
  for _, item in ipairs(node.items or { node }) do
    if item.kind == "map" then
      errors.usage("%s takes a value, not keys; check the indentation below it", entry.where)
    elseif item.text == "???" or (item.text or ""):find("${", 1, true) then
      errors.usage("%s is %s, which Hydra would fill in; write the value", entry.where, item.text)
    end
  end
  if self.by_name[name] then
    self.by_name[name].beaten_by = entry
  end
  self.entries[#self.entries + 1], self.by_name[name] = entry, entry
end

---@private
function Config:add_section(section, node, file, line)
  if is_null(node) then
    return
  elseif node.kind ~= "map" then
    errors.usage("%s:%d: %s must hold keys", file, line, section == "" and "the file" or section)
  end
  self.has_section[section] = true
  local lines = {}
  for _, entry in ipairs(node.entries) do
    local place = ("%s:%d"):format(file, entry.line)
    local key = section == "model" and entry.key or Schema.key(entry.key)
    -- A model's name may hold dots, which would read as a path.
    local inner = joined(section, section == "model" and key:gsub("%.", "/") or key)
    if lines[key] then
      errors.usage("%s: the key %s is already on line %d", place, key, lines[key])
    elseif key ~= "" and keys.section(inner) then
      self:add_section(inner, entry.value, file, entry.line)
    elseif keys.section(section).reasons[key] then
      self:add(section, key, entry.value, place)
    elseif section ~= "" or key ~= "defaults" and key ~= "hydra" then
      refuse_key(place, section, key)
    end
    lines[key] = entry.line
  end
end

--- What a `defaults:` list names, in order: `_self_`, or paths such as `model/qwen25_7b`.
local function includes_of(root, file)
  local includes, list = {}, nil
  for _, entry in ipairs(root.entries or {}) do
    list = entry.key == "defaults" and not is_null(entry.value) and entry.value or list
  end
  local function add(node, prefix)
    if node.kind ~= "scalar" or is_null(node) then
      errors.usage("%s:%d: defaults is a list of names, or of `model: [NAME]`", file, node.line)
    end
    includes[#includes + 1] = { name = prefix .. node.text:gsub("%.yaml$", ""), line = node.line }
  end
  for _, item in ipairs(list and (list.items or { list }) or {}) do
    for _, group in ipairs(item.entries or { { value = item } }) do
      for _, name in ipairs(group.key and group.value.items or { group.value }) do
        add(name, group.key and group.key .. "/" or "")
      end
    end
  end
  return includes
end

--- As in Hydra, a file beats its includes, unless `_self_` places it among them.
---@private
function Config:add_file(section, root, file)
  local is_added = false
  self.is_included[fs.absolute(file)] = true
  for _, include in ipairs(includes_of(root, file)) do
    local path = ("%s%s.yaml"):format(file:match("^.*/") or "", include.name)
    local group = include.name:match("^(.*)/") or section
    if include.name == "_self_" then
      is_added = true
      self:add_section(section, root, file, 1)
    elseif not fs.exists(path) then
      errors.usage("%s:%d: defaults names %s, but there is no %s", file, include.line,
        include.name, path)
    elseif self.is_included[fs.absolute(path)] then
      errors.usage("%s:%d: %s is included twice", file, include.line, path)
    elseif not keys.section(group) then
      refuse_key(("%s:%d"):format(file, include.line), "", group)
    else
      self:add_file(group, yaml.parse_file(path), path)
    end
  end
  if not is_added then
    self:add_section(section, root, file, 1)
  end
end

--- The section of the model that a `model:` key selects.
---@private
function Config:model_section(entry)
  local name, names = entry.node.text or "", {}
  local section = "model." .. name:gsub("%.", "/")
  for _, path in ipairs(json.keys(self.has_section)) do
    names[#names + 1] = path:match("^model%.(.*)")
  end
  if name == "" then
    errors.usage("%s needs the name of a model", entry.where)
  end
  return self.has_section[section] and section
    or errors.usage("%s is %s, but defaults includes no such model%s", entry.where, name,
      suggest(name, names))
end

--- Reads a config and its includes, and refuses what MindSpeed-RL would not know.
---@param path string
---@param root rille.YamlNode
---@return rille.mindspeed.Config
function Config.read(path, root)
  local config = setmetatable({ path = path, entries = {}, by_name = {}, has_section = {},
    is_included = {} }, Config)
  config:add_file("", root, path)
  for _, entry in ipairs(config.entries) do
    if entry.key == "model" and not entry.beaten_by then
      config:model_section(entry)
    end
  end
  return config
end

--- Tells whether an entry is of a model that no `model:` key selects.
---@param entry rille.mindspeed.Entry
---@return boolean
function Config:is_unselected(entry)
  for _, other in ipairs(self.entries) do
    if other.key == "model" and not other.beaten_by
      and self:model_section(other) == entry.section then
      return false
    end
  end
  return entry.section:find("^model%.") ~= nil
end

--- The sections in which a key of `section` is looked for, strongest first. A role's own section
--- beats `megatron_training`, which beats the model's file.
---@param section string
---@return string[]
function Config:sources(section)
  if keys.section(section) ~= keys.sections.megatron_training then
    return { section }
  end
  local model = self.by_name[section .. ".model"] or self.by_name["megatron_training.model"]
  local sources = { section, section ~= "megatron_training" and "megatron_training" or nil }
  sources[#sources + 1] = model and self:model_section(model)
  return sources
end

--- The entries that give a key, strongest first; the last is MindSpeed-RL's default, if it has one.
---@param section string
---@param key string
---@return rille.mindspeed.Entry[]
function Config:find(section, key)
  local found, name = {}, joined(section, key)
  for _, source in ipairs(self:sources(section)) do
    found[#found + 1] = self.by_name[joined(source, key)]
  end
  local known = keys.section(section)
  local default = known and known.defaults[key]
  found[#found + 1] = default and { section = section, key = key, node = default,
    where = ("%s: MindSpeed-RL's default for %s"):format(self.path, name) }
  if found[1] and is_null(found[1].node) and default then
    errors.usage("%s needs a value", found[1].where)
  end
  return found
end

return Config
