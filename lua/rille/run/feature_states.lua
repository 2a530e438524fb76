local Tracked = require("rille.storage.tracked")

--- What the features keep, as one light object. A feature's table stays the same table through
--- reloads and restores, since its patches hold it.
---@class rille.FeatureStates
---@field private kept table<string, { values: table, declared: table<any, boolean> }> By name.
local FeatureStates = {}
FeatureStates.__index = FeatureStates

--- No state yet.
---@return rille.FeatureStates
function FeatureStates.new()
  return setmetatable({ kept = {} }, FeatureStates)
end

--- A feature's state. A key gets its first value when some version of the file first declares it.
---@param feature rille.Feature
---@return table state
---@return boolean is_new
function FeatureStates:of(feature)
  local is_new = self.kept[feature.name] == nil
  local own = self.kept[feature.name] or { values = {}, declared = {} }
  for key, value in pairs(Tracked.copy(feature.state or {}, feature.name .. "'s state")) do
    if not own.declared[key] then
      own.values[key], own.declared[key] = value, true
    end
  end
  self.kept[feature.name] = own
  return own.values, is_new
end

--- Drops a feature's state.
---@param name string
function FeatureStates:forget(name)
  self.kept[name] = nil
end

--- What a checkpoint stores.
---@return table
function FeatureStates:state()
  return self.kept
end

--- Goes back to a stored state. Features and declared keys that came later keep their values.
---@param state table
function FeatureStates:load_state(state)
  for name, stored in pairs(state) do
    local own = self.kept[name] or stored
    for key in pairs(own.declared) do
      if not stored.declared[key] then
        stored.values[key], stored.declared[key] = own.values[key], true
      end
    end
    Tracked.refill(own, stored)
    self.kept[name] = own
  end
end

return FeatureStates
