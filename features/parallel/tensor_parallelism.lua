-- The blocks of the layers are divided as a model is loaded, by rille.parallel.axes.tensor. What is
-- left for these patches is the output matrix, of which each rank has some rows.

local LEAN = { keeps_tensors = false }

local function vocabulary_of(model)
  return model.network.divided_head and model.network.divided_head()
end

---@param send rille.Send
---@param sweep rille.Sweep
local function count_sweep(send, sweep)
  local outline, degree, sums = sweep.outline, sweep.mesh.degrees.tensor, 0
  local summed_row = 2 * (1 - 1 / degree) * outline.hidden
  for _, layer in ipairs(outline.layers) do
    local module = layer.module
    sums = sums + ((module.self_attn or module.linear_attn).split and 1 or 0)
      + (module.mlp.split and 1 or 0)
  end
  sums = sums * (sweep.forward + sweep.backward)
  send("tensor", sums * sweep.count, sums * sweep.tokens * summed_row * sweep.activation_bytes)
  local calls = sweep.times * sweep.count
  if sweep.mesh.places.pipeline == 0 then
    send("tensor", calls, sweep.times * sweep.tokens * summed_row * 4)
  end
  if outline.head > 0 and not outline.network.score then
    local gathered = 4 + (sweep.is_sampling and outline.head / outline.hidden or 0)
    send("tensor", calls, sweep.times * sweep.rows * gathered * 4 * (degree - 1))
    send("tensor", sweep.backward * sweep.count, sweep.backward * sweep.rows * summed_row * 4)
  end
end

return rille.feature({
  name = "tensor-parallelism",
  summary = "Divides each layer's heads and columns, and the vocabulary, among ranks",
  on_workers = false,
  needs_language_model = true,
  live = false,
  requires = { "mesh" },
  is_needed = function(config)
    return math.max(config.tensor_parallel, config.rollout_tensor_parallel or 1) > 1,
      "--tensor-parallel is 1"
  end,
  options = {
    tensor_parallel = { type = "integer", default = 1, min = 1, max = 65536, per_launch = true,
      help = "Ranks that divide each weight matrix",
      known_as = { verl = "actor_rollout_ref.actor.megatron.tensor_model_parallel_size",
        mindspeed = { "actor_config.tensor_model_parallel_size",
          "megatron_training.tensor_model_parallel_size" } } },
  },
  costs = {
    sweep = count_sweep,
  },
  patch = function(hooks)
    local score = rille.hooks.describe("model.score").default
    hooks:replace("model.score", function(model, hidden, batch, temperature)
      local vocabulary = vocabulary_of(model)
      if vocabulary then
        return vocabulary:score(model, hidden, batch.targets, temperature)
      end
      return score(model, hidden, batch, temperature)
    end, LEAN)

    local logits = rille.hooks.describe("engine.logits").default
    hooks:replace("engine.logits", function(model, batch)
      local vocabulary, own = vocabulary_of(model), logits(model, batch)
      return vocabulary and vocabulary:gather(own) or own
    end, LEAN)

    local logprobs = rille.hooks.describe("engine.logprobs").default
    hooks:replace("engine.logprobs", function(model, ...)
      local vocabulary = vocabulary_of(model)
      if vocabulary then
        return vocabulary:score_logits(model, ...)
      end
      return logprobs(model, ...)
    end, LEAN)
  end,
})
