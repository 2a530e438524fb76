-- Each weight matrix stays on one rank (ZeRO stage 3, arXiv:1910.02054), and the others borrow it,
-- a layer at a time, whenever they use it. Sampling would do that for every token, so it keeps what
-- it has borrowed until it ends.

local LEAN = { keeps_tensors = false }

local function weights_of(model)
  return rille.nn.parameters(model.network or model)
end

--- The names of the models that every rank has. Attached code may load one on a single rank.
local function common_names(models)
  local json, meeting = require("rille.json"), require("rille.ranks.meeting")
  local counts, names = {}, {}
  for _, list in ipairs(meeting.gather("the sharding of models", json.keys(models))) do
    for _, name in ipairs(list) do
      counts[name] = (counts[name] or 0) + 1
      names[#names + 1] = counts[name] == meeting.comm.size and name or nil
    end
  end
  return names
end

return rille.feature({
  name = "shard-parameters",
  summary = "Keeps each weight on one rank only, as well as its gradient and moments",
  serves = "training",
  on_workers = false,
  live = false,
  known_as = { trl = "fsdp",
    verl = { "actor_rollout_ref.actor.strategy", fsdp = true, fsdp2 = true } },
  is_needed = function(config)
    return config.shard_parameters and (config.ranks or 1) > 1,
      config.shard_parameters and "the run has one rank" or "--shard-parameters is not given"
  end,
  validate = function(config)
    return config.shard_optimizer == false and "it needs shard-optimizer, which is switched off"
      or nil
  end,
  costs = {
    memory = function(parts, work)
      local policy, ranks = work.models[1], work.mesh.size
      local own = parts:of("weights", "passes") / ranks + 2 * 4 * policy.outline.largest
      parts:limit("weights", own, "passes", "update")
      parts:limit("weights",
        own + require("rille.planner.memory").weight_bytes(policy) * (1 - 1 / ranks), "sampling")
    end,
    sweep = function(send, sweep)
      local loans = (sweep.is_sampling and 1 or sweep.count) * (sweep.times + sweep.backward)
      send("weights", loans * #sweep.outline.weights,
        loans * 4 * sweep.outline.matrices * (1 - 1 / sweep.mesh.size))
    end,
  },
  patch = function(hooks)
    local shards = require("rille.parallel.shards")

    -- A live change may load a further model, so each step looks again.
    local function disperse(inner, ...)
      local models = hooks.run.models
      for _, name in ipairs(common_names(models)) do
        local matrices = {}
        for _, weight in ipairs(weights_of(models[name])) do
          matrices[#matrices + 1] = weight:dim() > 1 and weight or nil
        end
        shards.assign(matrices)
        for _, layer in ipairs(shards.by_layer(matrices)) do
          shards.disperse(layer)
        end
      end
      return inner(...)
    end
    hooks:wrap("run.start", disperse, LEAN)
    hooks:wrap("run.step_begin", disperse, LEAN)

    local function then_give_back(inner, ...)
      local _ <close> = shards.hold()
      return inner(...)
    end
    hooks:wrap("engine.cache", then_give_back, LEAN)
    -- What is still borrowed decides when ranks meet, and so the order in which gradients are
    -- summed. Each update begins with nothing, as a resumed run does.
    hooks:wrap("train.begin", then_give_back, LEAN)

    -- A rank that samples lends nothing, so one that still lacked a layer would wait until its end.
    local function borrow_first(inner, ...)
      local _ <close> = shards.hold()
      shards.fetch(weights_of(hooks.run.models.policy))
      return inner(...)
    end
    hooks:wrap("rl.rollout", borrow_first, LEAN)
    hooks:wrap("rl.evaluate", borrow_first, LEAN)
  end,
})
