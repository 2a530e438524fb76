local errors = require("rille.errors")
local json = require("rille.json")
local keys = require("rille.mindspeed.keys")
local option_values = require("rille.options.values")
local suggest = require("rille.suggest")
local yaml = require("rille.yaml")

--- What became of an entry: it set options, it was checked and holds, or it does not apply.
---@class rille.mindspeed.Fate
---@field options? string[]
---@field remark? string
---@field reason? string

--- Turns a config's keys into settings, and remembers what became of each.
---@class rille.mindspeed.Translation
---@field config rille.mindspeed.Config
---@field trainer string
---@field flagged table<string, rille.Setting> What the command line gives.
---@field settings rille.Setting[]
---@field fates table<rille.mindspeed.Entry, rille.mindspeed.Fate>
---@field defaults rille.mindspeed.Entry[] Those of MindSpeed-RL that were looked up.
---@field warnings string[]
---@field schema rille.Schema
---@field idle_layouts table<string, string?> By section: why its layout has nothing to divide.
---@field private found table<string, rille.mindspeed.Entry[]>
---@field private is_decided table<string, boolean> By option.
---@field private unmatched table<rille.mindspeed.Entry, string[]> The values that would have done.
---@field private withheld table<any, string> Reasons, by entry.
local Translation = {}
Translation.__index = Translation

local READ_BY_DPO = { megatron_training = true, profiler_config = true, msprobe_config = true }

--- A translation with nothing in it yet.
---@param config rille.mindspeed.Config
---@param trainer string
---@param schema rille.Schema
---@param flagged table<string, rille.Setting>
---@return rille.mindspeed.Translation
function Translation.new(config, trainer, schema, flagged)
  return setmetatable({ config = config, trainer = trainer, schema = schema, flagged = flagged,
    settings = {}, fates = {}, defaults = {}, warnings = {}, found = {}, is_decided = {},
    unmatched = {}, withheld = {}, idle_layouts = {} }, Translation)
end

--- The entry in force for a dotted name; nil if it is unset. `megatron_training` and
--- `actor_config` both mean the model that is trained.
---@param name string
---@return rille.mindspeed.Entry?
function Translation:entry(name)
  local section, key = name:match("^(.*)%.([^.]*)$")
  if section == "megatron_training" or section == "actor_config" then
    section = self.trainer == "dpo" and "megatron_training" or "actor_config"
  elseif not section or self.trainer == "dpo" and not READ_BY_DPO[section:match("^[^.]*")] then
    return nil
  end
  name = section .. "." .. key
  if not self.found[name] then
    local found = self.config:find(section, key)
    self.found[name] = found
    self.defaults[#self.defaults + 1] = found[1] and not found[1].place and found[1] or nil
  end
  local entry = self.found[name][1]
  return entry and yaml.value(entry.node) ~= json.null and entry or nil
end

local function convert(option, entry)
  local value, problem = option_values.from_node(option, entry.node)
  if problem then
    errors.usage("%s %s", entry.where, problem)
  end
  return value
end

--- A key's value as one of the types of options, and its entry. Nil if it is unset.
---@param name string
---@param kind "string"|"number"|"integer"|"boolean"|"list"
---@return any value
---@return rille.mindspeed.Entry entry
function Translation:get(name, kind)
  local entry = self:entry(name) --[[@as rille.mindspeed.Entry]]
  return entry and convert({ type = kind }, entry), entry
end

--- Gives an option its value, on account of some entries. Nil keeps the option's own default.
---@param name string
---@param value any
---@param ... rille.mindspeed.Entry?
function Translation:set(name, value, ...)
  local option, first = self.schema.by_name[name], ...
  local where = first and first.where or self.config.path
  if value ~= nil and option then
    local converted, problem = option_values.convert(option, value)
    if problem then
      errors.usage("%s %s", where, problem)
    end
    self.settings[#self.settings + 1] = { name = name, value = converted, where = where }
  end
  self.is_decided[name] = true
  for _, entry in pairs({ ... }) do
    local options = (self.fates[entry] or {}).options or {}
    options[#options + 1], self.fates[entry] = name, { options = options }
  end
end

--- Notes that an entry is honoured without an option.
---@param entry rille.mindspeed.Entry?
---@param remark string
function Translation:accept(entry, remark)
  if entry then
    self.fates[entry] = { remark = remark }
  end
end

--- Keeps keys of a section from any option.
---@param section string
---@param names string Separated by spaces.
---@param reason string
function Translation:drop(section, names, reason)
  for key in names:gmatch("%S+") do
    local entry = self:entry(section .. "." .. key)
    if entry and not self.fates[entry] then
      self.fates[entry] = { reason = reason }
    end
  end
end

local function names_of(option)
  local names = (option.known_as or {}).mindspeed
  return type(names) == "string" and { names } or names or {}
end

--- The option that is known as a key. Of several, the last, since a user's own come first.
---@param name string
---@return string?
function Translation:option_for(name)
  local found
  for _, option in ipairs(self.schema.list) do
    found = require("rille.tables").contains(names_of(option), name) and option.name or found
  end
  return found
end

--- Keeps a key from that option. The reason holds unless another option takes the key.
---@param name string
---@param reason string
function Translation:withhold(name, reason)
  local option = self:option_for(name)
  if option then
    self.is_decided[option], self.withheld[self:entry(name) or name] = true, reason
  end
end

--- Says that the run will differ from MindSpeed-RL's on account of an entry.
---@param entry rille.mindspeed.Entry
---@param format string Follows the entry's name.
---@param ... any
function Translation:warn(entry, format, ...)
  self.warnings[#self.warnings + 1] = entry.where .. " " .. format:format(...)
end

--- What one of `known_as`'s maps of values makes of an entry.
---@private
function Translation:look_up(names, entry)
  local is_switch = names["true"] ~= nil or names["false"] ~= nil
  local value = names[tostring(convert({ type = is_switch and "boolean" or "string" }, entry))]
  if value == nil then
    self.unmatched[entry] = self.unmatched[entry] or {}
    for _, text in ipairs(json.keys(names)) do
      self.unmatched[entry][#self.unmatched[entry] + 1] = type(text) == "string" and text or nil
    end
  end
  return value
end

--- The entry that an option's `known_as` names, and the value that it gives the option, if any.
---@private
function Translation:declared(option, is_wanted)
  local names = names_of(option)
  for _, name in ipairs(self.is_decided[option.name] and {} or names) do
    local entry = self:entry(name)
    local fate = entry and self.fates[entry]
    if entry and not (fate and not fate.options) then
      if not is_wanted then
        return entry
      elseif #json.keys(names) > #names then
        return entry, self:look_up(names, entry)
      end
      return entry, convert(option, entry)
    end
  end
end

--- A feature's own key decides whether it is on; failing that, a value for one of its options does.
---@private
function Translation:map_feature(switch, options)
  local key, is_on = self:declared(switch, true)
  if is_on ~= nil then
    self:set(switch.name, (is_on or switch.default) and is_on, key)
  end
  for _, option in ipairs(options) do
    local entry, value = self:declared(option, is_on ~= false)
    if entry and is_on == false then
      self.fates[entry] = self.fates[entry] or { reason = "its feature is switched off" }
    elseif value ~= nil then
      self:set(option.name, value, entry)
      if not self.is_decided[switch.name] then
        self:set(switch.name, true, entry)
      end
    end
  end
end

--- Sets every option that is still open from the key that its `known_as` names.
function Translation:map_declared()
  for _, option in ipairs(self.schema.list) do
    local feature = option.feature
    if not feature then
      local entry, value = self:declared(option, true)
      if value ~= nil then
        self:set(option.name, value, entry)
      end
    elseif option.name == feature.key and not option.is_hidden then
      self:map_feature(option, feature.declared_options)
    end
  end
  for _, entry in ipairs(self.config.entries) do
    local choices = not self.fates[entry] and self.unmatched[entry]
    if choices then
      errors.usage("%s must be one of %s, not %s%s", entry.where, table.concat(choices, ", "),
        entry.node.text, suggest(entry.node.text, choices))
    end
  end
end

--- What became of an entry of the files.
---@param entry rille.mindspeed.Entry
---@return rille.mindspeed.Fate
function Translation:fate(entry)
  if self.fates[entry] then
    return self.fates[entry]
  elseif self.config:is_unselected(entry) then
    return { reason = "no section selects this model with its key `model`" }
  end
  local own = self:entry("actor_config." .. entry.key)
  local is_weaker = entry.section == "megatron_training" or entry.section:find("^model%.")
  local winner = entry.beaten_by or is_weaker and own ~= entry and own
  if winner and winner.place and (entry.beaten_by or self.fates[winner]) then
    return { remark = "gives way to " .. winner.place }
  elseif entry.key == "model" then
    return { remark = "selects that model's keys" }
  elseif yaml.value(entry.node) == json.null then
    return { remark = "is unset" }
  end
  return { reason = self.withheld[entry] or keys.section(entry.section).reasons[entry.key] }
end

return Translation
