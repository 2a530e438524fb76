local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local is_shipped = require("rille.run.feature").is_shipped
local json = require("rille.json")
local option_values = require("rille.options.values")
local settings = require("rille.options.settings")
local tables = require("rille.tables")

--- What a command's layers of settings come to: each option's value, and which features are on.
--- Making a plan changes nothing, so a live change is tried on a new one.
---@class rille.Plan
---@field command rille.Command
---@field known rille.Feature[] In the order in which they patch.
---@field schema rille.Schema
---@field values table<string, any>
---@field given table<string, rille.Setting>
---@field on rille.Feature[]
---@field why_off table<string, string> By a feature's name.
---@field warnings string[]
---@field private is_idle table<string, boolean> The command has no use for the feature.
---@field private unusable table<string, string> Why a feature cannot be switched on at all.
local Plan = {}
Plan.__index = Plan

--- Tells whether the command calls a hook. Hooks outside the library's families may be anyone's.
---@param name string
---@return boolean
function Plan:calls(name)
  local family, called = name:match("^[^.]*"), self.command.spec.hooks
  if family == "run" and self.command.is_run or not require("rille.hooks").families[family] then
    return true
  end
  for _, entry in ipairs(called or {}) do
    if entry == family or entry == name then
      return true
    end
  end
  return called == nil and family ~= "run"
end

--- Why a feature, by what it declares, has nothing to act on in this command; or nil.
---@private
function Plan:misuse_of(feature)
  local serves, has = feature.serves, self.schema.by_name
  if feature.needs_language_model and self.command.spec.has_no_language_model then
    return "it serves only language models"
  elseif serves == "training" and not (has.steps or self:calls("run.step_end")) then
    return "this command trains nothing"
  elseif serves == "sampling" and not self:calls("engine.generate") then
    return "it changes only sampling, and this command does none"
  elseif serves == "rollouts" and not has.prompts_per_step then
    return "it serves only trainers that sample"
  end
end

--- Tells whether the command has a use for a feature, and calls any hook that its text patches by
--- name. Running its patch function would be exact, but that may do anything, and it is off.
---@param feature rille.Feature
---@return boolean
function Plan:offers(feature)
  if self:misuse_of(feature) then
    return false
  end
  local offered = true
  for verb, name in feature.source:gmatch(":(%l+)%(%s*[\"']([%w_]+%.[%w_]*)") do
    if verb == "wrap" or verb == "replace" then
      offered = false
      if self:calls(name) then
        return true
      end
    end
  end
  return offered
end

---@private
function Plan:clash_of(feature)
  for _, option in ipairs({ { name = feature.key }, table.unpack(feature.declared_options) }) do
    local taken = self.schema.by_name[option.name]
    if taken or option.feature and option.name == feature.key then
      local owner = taken and (taken.feature and "the feature " .. taken.feature.name
        or self.command.name) or "its own name"
      return ("%s: its flag %s is taken by %s"):format(feature.path, Schema.flag(option.name),
        owner)
    end
  end
end

--- The command's own default for a feature's switch or option, if it has one.
---@private
function Plan:default_of(name)
  return (self.command.spec.feature_defaults or {})[name]
end

--- Adds a feature's switch, options and choices to the schema, as far as they fit.
---@private
function Plan:declare(feature)
  local problem = feature.problem or self:clash_of(feature)
  if problem and feature.is_named then
    errors.usage("%s", problem)
  end
  self.unusable[feature.name] = problem
  self.warnings[#self.warnings + 1] = feature.problem and "skipped a feature: " .. feature.problem
  self.is_idle[feature.name] = not self:offers(feature)
  local is_hidden = problem ~= nil or self.is_idle[feature.name]
  local group = { title = "Feature " .. feature.name }
  if not self.schema.by_name[feature.key] then
    local is_default = feature.level == 0 and not is_hidden or self.command.named[feature.name]
      or self:default_of(feature.key)
    group[1] = { name = feature.key, type = "boolean", help = feature.summary, feature = feature,
      default = is_default and true or nil, is_hidden = is_hidden, live = feature.live,
      known_as = feature.known_as }
  end
  for _, option in ipairs(problem and {} or feature.declared_options) do
    local default = self:default_of(option.name)
    option.is_hidden = is_hidden
    group[#group + 1] = default == nil and option
      or setmetatable({ default = default }, { __index = option })
  end
  self.schema:add(group)
  for name, added in pairs(not problem and feature.adds_choices or {}) do
    local option = self.schema.by_name[name]
    if option and option.choices and not option.feature then
      option.choices = tables.append({ table.unpack(option.choices) }, added)
    end
  end
end

--- Why a feature is off, or nil if it is on.
---@private
function Plan:reason_against(feature)
  local switch, level = self.values[feature.key], self.values.optimization_level
  if self.unusable[feature.name] then
    return self.unusable[feature.name]
  elseif switch == false then
    return "switched off"
  elseif not switch and self.is_idle[feature.name] then
    return self:misuse_of(feature) or self.command.name .. " calls none of its hooks"
  elseif feature.is_needed then
    local is_needed, reason = feature.is_needed(self.values)
    return not option_values.is_on(is_needed)
      and (reason or "its own test finds that it is not needed") or nil
  elseif not switch then
    return Schema.flag(feature.key) .. " is not given"
  elseif feature.level > level and not self:default_of(feature.key) then
    return ("it needs --optimization-level %d, and the level is %d"):format(feature.level, level)
  end
end

--- Tells whether a feature would be on without the layers after `rank`.
---@private
function Plan:is_on_up_to(feature, layers, rank)
  local values = settings.resolve(self.schema, { table.unpack(layers, 1, rank) })
  return not Plan.reason_against(setmetatable({ values = values }, { __index = self }), feature)
end

--- Refuses settings that only a feature that is off would read. A stronger layer that puts it off,
--- as a flag may over a recipe or a stored run, drops them knowingly.
---@private
function Plan:refuse_idle_settings(feature, reason, layers)
  local switch, idle = self.given[feature.key], {}
  local is_own_switch = self.schema.by_name[feature.key].feature == feature
  if self.unusable[feature.name] then
    if is_own_switch and self.values[feature.key] and (switch or self:default_of(feature.key)) then
      errors.usage("%s cannot be used: %s", switch and switch.where or feature.name, reason)
    end
    return
  elseif self.values[feature.key] and (switch or feature.is_named) then
    self.warnings[#self.warnings + 1] = ("%s is off: %s"):format(feature.name, reason)
    return
  end
  for _, option in ipairs(feature.declared_options) do
    local given = self.given[option.name]
    -- A feature with its own test may be switched off by the very value that is given.
    local decides = feature.is_needed and given
      and (given.value == option.default and option.per_launch
        or not option_values.is_on(given.value))
    idle[#idle + 1] = not decides and given or nil
  end
  for _, name in ipairs(json.keys(feature.adds_choices or {})) do
    for _, choice in ipairs(feature.adds_choices[name]) do
      idle[#idle + 1] = self.values[name] == choice and self.given[name] or nil
    end
  end
  for _, given in ipairs(idle) do
    local is_dropped = self.schema.by_name[given.name].feature
      and (switch and switch.rank > given.rank or self:is_on_up_to(feature, layers, given.rank))
    if not is_dropped then
      errors.usage("%s belongs to the feature %s, which is off: %s", given.where, feature.name,
        reason)
    end
  end
end

--- Gathers the options of a command and of the features that it knows.
---@param command rille.Command
---@param known rille.Feature[]
---@return rille.Plan
function Plan.new(command, known)
  local plan = setmetatable({ command = command, known = known }, Plan)
  plan.unusable, plan.is_idle, plan.warnings = {}, {}, {}
  plan.schema = Schema.new(command.groups, command.spec.defaults)
  for turn = 1, 3 do -- the user's own features have first pick of flags
    for _, feature in ipairs(known) do
      if turn == (feature.is_named and 1 or is_shipped(feature.path) and 3 or 2) then
        plan:declare(feature)
      end
    end
  end
  for _, name in ipairs(json.keys(command.spec.feature_defaults or {})) do
    if not plan.schema.by_name[name] then
      errors.fail("%s needs %s, which no feature declares%s", command.name, Schema.flag(name),
        plan.schema:suggest(name))
    end
  end
  return plan
end

--- Reads the settings, and decides which features are on.
---@param layers rille.Layer[]
function Plan:choose(layers)
  self.values, self.given = settings.resolve(self.schema, layers)
  self.on, self.why_off = {}, {}
  for _, feature in ipairs(self.known) do
    local switch, named_rank = self.given[feature.key], self.command.named[feature.name]
    if switch and named_rank and named_rank > switch.rank then -- `--feature` beats a recipe's false
      self.values[feature.key] = true
    end
    local reason = self:reason_against(feature)
    self.why_off[feature.name] = reason
    if reason then
      self:refuse_idle_settings(feature, reason, layers)
    else
      self.on[#self.on + 1] = feature
    end
  end
end

--- Tells whether a feature or option is on. Nil if there is none of that name.
---@private
function Plan:is_on(name)
  local option = self.schema.by_name[Schema.key(name)]
  if option == nil then
    return nil
  elseif option.feature and self.why_off[option.feature.name] then
    return false
  end
  return option.feature ~= nil and option.feature.key == option.name
    or option_values.is_on(self.values[option.name])
end

---@private
function Plan:check_relations(feature)
  local misuse = self:misuse_of(feature)
  if misuse then
    errors.usage("%s: %s", feature.name, misuse)
  end
  for _, name in ipairs(feature.requires or {}) do
    if self:is_on(name) == nil then
      errors.usage("%s: %s requires %s, which is no feature or option%s", feature.path,
        feature.name, name, self.schema:suggest(name))
    elseif not self:is_on(name) then
      errors.usage("%s requires %s; switch it on with %s", feature.name, name, Schema.flag(name))
    end
  end
  for _, name in ipairs(feature.conflicts or {}) do
    if self:is_on(name) then
      errors.usage("%s and %s are incompatible; switch one off", feature.name, name)
    elseif self:is_on(name) == nil then
      -- A name that is near no other may be that of a feature that is not installed.
      local hint = self.schema:suggest(name)
      local message = ("%s: %s conflicts with %s, which is no feature or option%s")
        :format(feature.path, feature.name, name, hint)
      self.warnings[#self.warnings + 1] = hint == "" and message or errors.usage("%s", message)
    end
  end
end

local function run_check(check, values, prefix)
  local problem = check and check(values)
  if type(problem) == "string" then
    errors.usage("%s%s", prefix, problem)
  end
end

--- Checks the options: the features may set values aside, the command checks, the features put
--- them back, and then each judges the result.
function Plan:validate()
  local function each_feature(phase)
    for _, feature in ipairs(self.on) do
      run_check(feature[phase], self.values, feature.name .. ": ")
    end
  end
  each_feature("pre_validate")
  for _, option in ipairs(self.schema.list) do
    local value = self.values[option.name]
    local is_missing = value == nil or type(value) == "table" and next(value) == nil
    local is_wanted = not self.command.preview or self.command.preview.needs[option.name]
    if option.required and is_wanted and is_missing
      and not self.why_off[(option.feature or {}).name] then
      local need = ("%s needs %s"):format((option.feature or self.command).name,
        require("rille.options.help").term(option))
      if not self.command.is_dry then
        errors.usage("%s%s", need, option.help and ": " .. option.help or "")
      end
      self.warnings[#self.warnings + 1] = need .. "; without it the options are checked only singly"
      return each_feature("post_validate")
    end
  end
  run_check(self.command.spec.check, self.values, "")
  each_feature("post_validate")
  for _, feature in ipairs(self.on) do
    self:check_relations(feature)
  end
  each_feature("validate")
end

return Plan
