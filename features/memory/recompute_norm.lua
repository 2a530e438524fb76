-- The matmuls after a norm need its output, for their weights' gradients. That output is dropped,
-- and made again from the norm's input just before it is needed.
local OPS = { "rms_norm", "rsqrt" }

local function covers(place, config)
  local after = place - (config.recomputed_layers or 0)
  return after > 0 and after <= (config.recompute_norm_num_layers or after)
end

return rille.feature({
  name = "recompute-norm",
  summary = "Computes the output of each norm in a layer again in the backward pass",
  serves = "training",
  known_as = { mindspeed = "megatron_training.recompute_norm" },
  saves_memory = { "passes" },
  options = {
    recompute_norm_num_layers = { type = "integer", min = 0,
      help = "In only this many layers, after those that --recompute takes whole",
      known_as = { mindspeed = "megatron_training.recompute_norm_num_layers" } },
  },
  costs = {
    layer = function(kept, place, config)
      kept.norms = covers(place, config) and 0 or kept.norms
    end,
  },
  patch = function(hooks, config)
    require("rille.memory.layers").check_count(hooks, config, "recompute_norm_num_layers")
    require("rille.memory.rebuild").patch(hooks, { ops = OPS, follows = true,
      covers = function(place) return covers(place, config) end })
  end,
})
