local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local json = require("rille.json")
local option_values = require("rille.options.values")

--- The patches of a command's features, kept in line with its plan.
---@class rille.FeaturePatches
---@field private command rille.Command
---@field private patched table<string, { feature: rille.Feature, values: string }> By owner.
local FeaturePatches = {}
FeaturePatches.__index = FeaturePatches

--- Ends the name under which a feature owns its early patches.
local EARLY = " (early)"

--- None yet.
---@param command rille.Command
---@return rille.FeaturePatches
function FeaturePatches.new(command)
  return setmetatable({ command = command, patched = {} }, FeaturePatches)
end

--- Applies those that must be in force while a plan's options are checked.
---@param plan rille.Plan
function FeaturePatches:apply_early(plan)
  for _, feature in ipairs(plan.on) do
    if feature.early_patch then
      self.patched[feature.name .. EARLY] = { feature = feature, values = "" }
      hooks.apply(feature.name .. EARLY, function(patcher)
        feature.early_patch(patcher, self.command.options)
      end)
    end
  end
end

local function own_values(feature, values)
  local own = {}
  for i, option in ipairs(feature.declared_options) do
    own[i] = option_values.show(values[option.name])
  end
  return table.concat(own, "\n")
end

---@private
function FeaturePatches:patch(feature)
  local command = self.command
  local state, is_new = command.states:of(feature)
  local _ <close> = cleanup(function(problem)
    if problem ~= nil and is_new then
      command.states:forget(feature.name)
    end
  end)
  local patches = hooks.apply(feature.name, function(patcher)
    if feature.patch then
      feature.patch(patcher, command.options, state)
    end
  end)
  local idle = {}
  for _, patch in ipairs(patches) do
    idle[#idle + 1] = not command.plan:calls(patch.hook) and patch.hook or nil
  end
  if #idle == #patches and #idle > 0 then
    errors.usage("the feature %s would do nothing: %s never calls %s", feature.name, command.name,
      table.concat(idle, ", "))
  end
end

--- Puts the features' patches in the plan's order, whenever each was applied, inside all others.
local function sort_patches(plan)
  local owners, sets, sorted = {}, {}, {}
  for _, suffix in ipairs({ EARLY, "" }) do
    for _, feature in ipairs(plan.on) do
      owners[#owners + 1] = feature.name .. suffix
    end
  end
  for _, set in ipairs(hooks.snapshot()) do
    owners[#owners + 1], sets[set.owner] = set.owner, set
  end
  for _, owner in ipairs(owners) do
    sorted[#sorted + 1], sets[owner] = sets[owner], nil
  end
  hooks.restore(sorted)
end

--- Brings the patches in line with the plan. A feature is patched again only if its code or its
--- own options have changed.
---@param is_live? boolean Refuses to change a feature that cannot change in mid-run.
function FeaturePatches:apply(is_live)
  local command, before, patched, changed = self.command, self.patched, {}, {}
  for _, feature in ipairs(command.plan.known) do
    local name, old = feature.name, before[feature.name]
    local new = not command.plan.why_off[name]
      and { feature = feature, values = own_values(feature, command.options) } or nil
    patched[name], patched[name .. EARLY] = new, before[name .. EARLY]
    if (old and old.feature) ~= (new and feature) or old and new and old.values ~= new.values then
      if is_live and not (feature.live and (old == nil or old.feature.live)) then
        errors.usage("the feature %s cannot change in mid-run", name)
      end
      hooks.undo(name)
      changed[#changed + 1] = new and feature
    end
  end
  for _, name in ipairs(json.keys(before)) do
    if not patched[name] then
      hooks.undo(name)
    end
  end
  for _, feature in ipairs(changed) do
    self:patch(feature)
  end
  self.patched = patched
  sort_patches(command.plan)
end

--- Takes away all of them.
function FeaturePatches:remove()
  for _, owner in ipairs(json.keys(self.patched)) do
    hooks.undo(owner)
  end
  self.patched = {}
end

return FeaturePatches
