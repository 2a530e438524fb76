local errors = require("rille.errors")
local plural = require("rille.plural")

--- What features that act on a number of layers have in common.
---@class rille.memory.layers
local M = {}

--- Patches so that a run refuses an option that counts more layers than its largest model has.
---@param hooks rille.Patcher
---@param config table
---@param option string
function M.check_count(hooks, config, option)
  local count = config[option]
  hooks:wrap("run.start", function(inner)
    local most
    for _, model in pairs(count and hooks.run.models or {}) do
      local layers = model.network and model.network.model and model.network.model.layers
      most = layers and math.max(most or 0, #layers) or most
    end
    if most and count > most then
      errors.usage("--%s is %d, but the model has %s", option:gsub("_", "-"), count,
        plural(most, "layer"))
    end
    return inner()
  end, { keeps_tensors = false })
end

--- How many of a rank's first layers are computed again whole. A feature that does so sets
--- `config.recomputed_layers`.
---@param config table
---@return integer
function M.recomputed(config)
  return config.recomputed_layers or 0
end

--- Tells whether a rank's layer is among those that an option counts, after the recomputed ones.
---@param place integer
---@param config table
---@param option string Without a value, it counts them all.
---@return boolean
function M.is_counted(place, config, option)
  local after = place - M.recomputed(config)
  return after > 0 and after <= (config[option] or after)
end

return M
