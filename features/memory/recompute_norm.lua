-- The matmuls after a norm need its output, for their weights' gradients. That output is dropped,
-- and made again from the norm's input just before it is needed.
local OPS = { "rms_norm", "rsqrt" }
local COUNT = "recompute_norm_num_layers"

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
      if require("rille.memory.layers").is_counted(place, config, COUNT) then
        kept.norms = 0
      end
    end,
  },
  patch = function(hooks, config)
    require("rille.memory.rebuild").patch_counted(hooks, OPS, config, COUNT)
  end,
})
