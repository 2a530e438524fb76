-- While the policy samples, what only training needs leaves the device, which makes room for the
-- cache of keys and values. Each tensor comes back at its next use. Gradients need no moving: none
-- exists between an update and the next backward pass.

local LEAN = { keeps_tensors = false }

local function put_away_weights(models, is_sampled)
  for _, name in ipairs(rille.json.keys(models)) do
    for _, weight in ipairs(rille.nn.parameters(models[name].network or models[name])) do
      if not is_sampled[weight] then
        require("rille.memory.swap").put_away(weight)
      end
    end
  end
end

return rille.feature({
  name = "offload",
  summary = "Moves the optimiser's state and idle weights off the device during the rollout",
  serves = "rollouts",
  live = false,
  known_as = { verl = "actor_rollout_ref.actor.fsdp_config.optimizer_offload",
    mindspeed = "generate_config.offload_train_optimizer" },
  saves_memory = { "sampling" },
  conflicts = { "graph-capture" },
  options = {
    offload_param = { default = true,
      help = "Also the weights that sampling does not read: a reference, a critic, f32 masters",
      known_as = { verl = "actor_rollout_ref.actor.fsdp_config.param_offload",
        mindspeed = "generate_config.offload_train_param" } },
  },
  validate = function(config)
    return config.offload_param and config.shard_parameters
      and "--shard-parameters moves the weights itself; give --no-offload-param" or nil
  end,
  costs = {
    memory = function(parts, work, config)
      if work.sampling then
        local policy = work.models[1]
        local is_copied = parts:of("narrow weights", "sampling") > 0
        parts:limit("moments", 0, "sampling", "passes")
        parts:limit("weights", not config.offload_param and math.huge
          or is_copied and 4 * policy.outline.embedding
          or require("rille.planner.memory").weight_bytes(policy), "sampling")
      end
    end,
  },
  patch = function(hooks, config)
    local swap, eviction = require("rille.memory.swap"), require("rille.host.eviction")
    local optimizers, is_sampling = {}, false
    local is_sampled = setmetatable({}, { __mode = "k" }) -- as the last rollout showed

    hooks:wrap("optim.begin", function(inner, optimizer)
      optimizers[#optimizers + 1] = optimizer
      return inner(optimizer)
    end, LEAN)

    hooks:wrap("rl.rollout", function(inner, prompts)
      for _, optimizer in ipairs(optimizers) do
        for _, parameter in ipairs(optimizer.parameters) do
          local is_own = hooks.call("optim.keeps_gradient", parameter)
          for _, moment in ipairs(is_own and optimizer.moments[parameter] or {}) do
            swap.put_away(moment)
          end
        end
      end
      put_away_weights(config.offload_param and hooks.run.models or {}, is_sampled)
      local _ <close> = require("rille.cleanup")(function() is_sampling = false end)
      is_sampling = true
      local groups = inner(prompts)
      for _, weight in ipairs(rille.nn.parameters(hooks.run.models.policy.network)) do
        is_sampled[weight] = not eviction.is_evicted(weight)
      end
      return groups
    end, LEAN)

    local function leave_copy(inner, weight)
      local copy, scales = inner(weight)
      local is_idle = is_sampling and weight.is_parameter and not is_sampled[weight]
      if is_idle and config.offload_param then
        swap.put_away(weight)
      end
      return copy, scales
    end
    hooks:wrap("op.round_weight", leave_copy, LEAN)
    hooks:wrap("op.quantize_weight", leave_copy, LEAN)
  end,
})
