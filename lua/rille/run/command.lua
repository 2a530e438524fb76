local FeaturePatches = require("rille.run.feature_patches")
local FeatureStates = require("rille.run.feature_states")
local Plan = require("rille.run.plan")
local Schema = require("rille.options.schema")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local feature_files = require("rille.run.feature")
local fs = require("rille.fs")
local hooks = require("rille.hooks")
local json = require("rille.json")
local option_values = require("rille.options.values")
local settings = require("rille.options.settings")
local tables = require("rille.tables")
local terminal = require("rille.terminal")

--- What `rille.command` and `rille.run` take.
---@class rille.CommandSpec
---@field name? string By default, the script's.
---@field summary? string
---@field options? rille.OptionGroup[]
---@field defaults? table<string, any> Other defaults for options that are declared elsewhere.
---@field feature_defaults? table<string, any> The same for features' switches and options. A
--- feature that it switches on is part of the command, at any `--optimization-level`.
---@field check? fun(options: table): string? Refuses by returning or raising a message. It may fill
--- in derived values, and runs again at every live change.
---@field hooks? string[] The hooks, or families such as "rl", that it calls; by default, all.
--- Features that patch none of them are refused. An empty list takes no features.
---@field unsettled? fun(given: table<string, rille.Setting>): table<string, string> The options
--- that it settles only once it has its inputs, and how; for `--dry-run`.
---@field on_ranks? boolean It is no run, but takes `--ranks`; every rank then goes through it.
---@field demand? fun(options: table): rille.Demand What a step asks for, for `rille plan`.
---@field has_no_language_model? boolean Features that need one are refused.
---@field arguments? string[] In place of the command line.

--- Something that reads another command's options, with some of its own, as `rille plan` does.
---@class rille.Preview
---@field options rille.OptionGroup
---@field needs table<string, true> Those of the command's required options that it needs too.
---@field show fun(command: rille.Command): integer Gives the exit code.

--- A command's options and features, from its command line to the plan in force.
---@class rille.Command
---@field spec rille.CommandSpec
---@field name string
---@field pipeline string What a recipe's `pipeline:` says to run it.
---@field recipe rille.Recipe?
---@field is_run boolean
---@field is_dry? boolean It only prints its options.
---@field preview? rille.Preview It does this in place of its work.
---@field private offers_dry_run boolean
---@field groups rille.OptionGroup[]
---@field layers rille.Layer[]
---@field known rille.Feature[] The features known at the start.
---@field named table<string, integer> For those from `--feature`, the last layer that names them.
---@field plan rille.Plan The plan in force.
---@field options table<string, any> Its values, in one table that lasts through live changes.
---@field states rille.FeatureStates
---@field patches rille.FeaturePatches
---@field private planned table<string, any> The values as the plan in force gave them.
local Command = {}
Command.__index = Command

local SPEC_FIELDS = {
  "name", "summary", "options", "defaults", "feature_defaults", "check", "hooks", "arguments",
  "unsettled", "demand", "has_no_language_model", "on_ranks",
}

local FEATURE_OPTIONS = {
  title = "Features",
  { name = "feature", type = "list", metavar = "FILE.lua", help = "Loads and enables a feature" },
  { name = "optimization_level", type = "integer", default = 2, min = 0, max = 2,
    help = "Features above this level stay off" },
}
local DRY_RUN_OPTIONS = {
  title = "Dry run",
  { name = "dry_run", type = "boolean", per_launch = true,
    help = "Checks the options and prints them as a recipe; reads no model or data" },
}
local HELP_OPTIONS = {
  title = "Help",
  { name = "debug", type = "boolean", per_launch = true,
    help = "Opens the REPL in the frame of an error or of a non-finite loss" },
  { name = "help", type = "boolean", per_launch = true, help = "Shows this text" },
}

---@type rille.Command?
local current

local function declares(groups, name)
  for _, group in ipairs(groups) do
    for _, option in ipairs(group) do
      if option.name and Schema.key(option.name) == name then
        return true
      end
    end
  end
  return false
end

--- Gathers a command's declarations and layers. Nothing is read or changed yet.
---@param spec rille.CommandSpec
---@param run_options? rille.OptionGroup Those that a run adds.
---@return rille.Command
function Command.new(spec, run_options)
  Schema.check_fields(spec, SPEC_FIELDS, "a command")
  local line = spec.arguments or _G.arg or {}
  local name = spec.name or (line[0] or ""):match("([^/]+)%.lua$") or "script"
  local groups = { table.unpack(spec.options or {}) }
  groups[#groups + 1] = run_options or spec.on_ranks and require("rille.run.ranks").options or nil
  local takes_features = run_options or not spec.hooks or #spec.hooks > 0
  groups[#groups + 1] = takes_features and FEATURE_OPTIONS or nil
  local offers_dry_run = (run_options or line.recipe) ~= nil and not declares(groups, "dry_run")
    and not line.preview
  groups[#groups + 1] = line.preview and line.preview.options
  groups[#groups + 1] = offers_dry_run and DRY_RUN_OPTIONS or nil
  groups[#groups + 1] = HELP_OPTIONS
  local command = {
    spec = spec, name = name, pipeline = line.pipeline or name, recipe = line.recipe,
    is_run = run_options ~= nil, groups = groups, layers = { line.recipe and line.recipe.layer },
    named = {}, known = {}, states = FeatureStates.new(), options = {}, planned = {},
    offers_dry_run = offers_dry_run, preview = line.preview,
  }
  command.patches = FeaturePatches.new(command)
  table.insert(command.layers, settings.flags(line))
  return setmetatable(command, Command)
end

--- The values of the command's own options, before any feature is known.
---@return table<string, any> values
---@return table<string, rille.Setting> given
function Command:first_look()
  local schema = Schema.new(self.groups, self.spec.defaults)
  for _, option in ipairs(schema.list) do
    option.choices = nil -- a feature may add to them
  end
  return settings.resolve(schema, self.layers, true)
end

--- Finds the features. Those of `--feature` add up over the layers, and come last, in that order.
---@private
---@return string[] paths
function Command:find_features()
  local schema, paths, named = Schema.new({ FEATURE_OPTIONS }), json.array(), {}
  for rank, layer in ipairs(self.layers) do
    local paths_by_name = {}
    for _, path in ipairs(settings.resolve(schema, { layer }, true).feature) do
      local feature = feature_files.load(path)
      local twin = paths_by_name[feature.name]
      if twin and fs.absolute(twin) ~= fs.absolute(path) then
        errors.usage("%s and %s both declare the feature %s", twin, path, feature.name)
      end
      feature.is_named, self.named[feature.name], paths_by_name[feature.name] = true, rank, path
      named = feature_files.with(named, feature)
    end
  end
  for _, feature in ipairs(feature_files.discover()) do
    self.known[#self.known + 1] = not self.named[feature.name] and feature or nil
  end
  for i, feature in ipairs(named) do
    self.known[#self.known + 1], paths[i] = feature, feature.path
  end
  return paths
end

--- Says what became of an imported recipe's keys, and in a dry run what all options came to.
function Command:explain()
  local explain = self.recipe and self.recipe.explain
  local remarks = explain and explain(self.options, self.is_dry) or {}
  if self.is_dry then
    io.write(require("rille.run.dry_run")(self, remarks))
    error(errors.new(0, ""))
  elseif remarks[1] then
    terminal.note(table.concat(remarks, "\n"))
  end
end

--- Reads and checks the options, with the early patches in force. `--help` and `--dry-run` end the
--- program here.
function Command:prepare()
  if current then
    current.patches:remove()
  end
  current = self
  local first = self:first_look()
  if first.debug and not errors.observer then
    require("rille.repl.debugger").open_at_errors()
  end
  local paths = first.feature and self:find_features()
  local plan = Plan.new(self, self.known)
  if first.help then
    io.write(require("rille.options.help").text(self.pipeline, self.spec.summary, plan.schema))
    error(errors.new(0, ""))
  end
  plan:choose(self.layers)
  plan.values.feature, self.options = paths, plan.values
  self.is_dry = self.offers_dry_run and plan.values.dry_run
  self.patches:apply_early(plan)
  plan:validate()
  self:adopt(plan)
  if self.preview then
    error(errors.new(self.preview.show(self), ""))
  elseif self.is_dry then
    self:explain()
  end
end

--- Makes a plan the one in force, without touching any patch.
---@private
function Command:adopt(plan)
  local is_old = tables.set_of(self.plan and self.plan.warnings or {})
  for _, warning in ipairs(plan.warnings) do
    if not is_old[warning] then
      terminal.warn(warning)
    end
  end
  plan.values.feature = self.options.feature
  local planned = {}
  for _, values in ipairs({ self.planned, plan.values }) do
    for name in pairs(values) do
      planned[name] = plan.values[name]
      if not option_values.same(self.planned[name], planned[name]) then
        self.options[name] = planned[name]
      end
    end
  end
  self.plan, self.planned = plan, planned
end

--- Changes to other features and further settings in mid-run, whole or not at all.
---@param known rille.Feature[]
---@param extra_layers rille.Layer[] They beat the command line.
---@param wanted? string A feature that must come out on.
function Command:change(known, extra_layers, wanted)
  local plan = Plan.new(self, known)
  plan:choose(tables.append({ table.unpack(self.layers) }, extra_layers))
  if plan.why_off[wanted] then
    errors.usage("%s stays off: %s", wanted, plan.why_off[wanted])
  end
  plan:validate()
  local old_plan, patches = self.plan, hooks.snapshot()
  old_plan.values = self.planned
  local _ <close> = cleanup(function(problem)
    if problem ~= nil then
      hooks.restore(patches)
      self:adopt(old_plan)
    end
  end)
  self:adopt(plan)
  self.patches:apply(true)
end

--- Reads the command line and the recipe, checks the options and applies the features.
---@param spec rille.CommandSpec
---@return table<string, any> options
---@return rille.Command command
function Command.start(spec)
  local command = Command.new(spec)
  if spec.on_ranks then
    require("rille.run.ranks").prepare_command(command)
  else
    command:prepare()
  end
  command.patches:apply()
  if #hooks.snapshot() > 0 then
    terminal.note(require("rille.options.listing").patch_summary(command.plan))
  end
  return command.options, command
end

return Command
