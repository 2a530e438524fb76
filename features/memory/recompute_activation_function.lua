-- The matmul after a feed-forward block's activation needs its output, for the weight's gradient.
-- That output is dropped, and made again from the activation's inputs just before it is needed.
local OPS = { "swiglu", "geglu", "gelu", "sigmoid", "tanh", "erf" }
local COUNT = "recompute_activation_function_num_layers"

return rille.feature({
  name = "recompute-activation-function",
  summary = "Computes the output of each activation function again in the backward pass",
  serves = "training",
  needs_language_model = true,
  known_as = { mindspeed = "megatron_training.recompute_activation_function" },
  saves_memory = { "passes" },
  options = {
    recompute_activation_function_num_layers = { type = "integer", min = 0,
      help = "In only this many layers, after those that --recompute takes whole",
      known_as = { mindspeed = "megatron_training.recompute_activation_function_num_layers" } },
  },
  costs = {
    layer = function(kept, place, config)
      if require("rille.memory.layers").is_counted(place, config, COUNT) then
        kept.activated = 0
      end
    end,
  },
  patch = function(hooks, config)
    require("rille.memory.rebuild").patch_counted(hooks, OPS, config, COUNT)
  end,
})
