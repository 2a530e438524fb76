-- Each rank holds some of every layer's experts, and has samples of its own, as a data rank does.
-- Tokens travel to their experts and back, so a rank with less to do serves the others meanwhile.

local LEAN = { keeps_tensors = false }

--- Has a rank serve its axis before it waits anywhere else, on the mesh that is in use.
local function patch_waiting(hooks, config)
  local Mesh, meeting = require("rille.parallel.mesh"), require("rille.ranks.meeting")
  local exchange, is_sampling = require("rille.parallel.expert_exchange"), false

  function meeting.help_others()
    local mesh = is_sampling and Mesh.sampling or Mesh.current
    if mesh and mesh:is_connected("expert") then
      exchange.meet(mesh, "a meeting of all ranks")
    end
  end

  local function while_sampling(inner, ...)
    if not Mesh.sampling or is_sampling or not meeting.is_together() then
      return inner(...)
    end
    meeting.wait("the start of sampling")
    local _ <close> = require("rille.cleanup")(function() is_sampling = false end)
    is_sampling = true
    return inner(...)
  end
  if config.updates_per_rollout then
    hooks:wrap("rl.rollout", while_sampling, LEAN)
    hooks:wrap("rl.evaluate", while_sampling, LEAN)
  end
end

--- A loss of 0 that takes the same way through the model as any other.
local function padding_loss(model, samples)
  return (model.network.score and model.values or model.logprobs)(model, samples):sum() * 0
end

--- Backward passes go in step, so ranks with fewer micro-batches add some that teach nothing.
local function patch_passes(hooks)
  local exchange = require("rille.parallel.expert_exchange")
  local model ---@type rille.Model

  hooks:wrap("train.begin", function(inner, optimizer)
    model = require("rille.train").model_of(optimizer)
    return inner(optimizer)
  end, LEAN)

  hooks:wrap("train.passes", function(inner, micro_batches, loss_of, backward)
    local is_dense = not require("rille.models.experts").blocks_of(model.network)[1]
    if is_dense and model == hooks.run.models.policy then
      rille.errors.usage("--expert-parallel needs a model with experts, and %s has none",
        model.name)
    elseif is_dense then
      return inner(micro_batches, loss_of, backward)
    end
    local padded = table.move(micro_batches, 1, #micro_batches, 1, {})
    local padding = { { prompt_ids = { 0 }, ids = { 0 }, is_padding = true } }
    for _, note in ipairs(exchange.meet(model.mesh, "the start of an update", #micro_batches)) do
      for i = #padded + 1, note.value do
        padded[i] = padding
      end
    end
    return inner(padded, function(micro_batch)
      return micro_batch == padding and padding_loss(model, padding) or loss_of(micro_batch)
    end, backward)
  end, LEAN)
end

--- With virtual stages, a pipeline's order depends on the number of micro-batches, and expert ranks
--- whose orders differed could wait for each other. Passes without gradients then go one by one.
local function patch_virtual_stages(hooks, config)
  local _, chunks = table.concat(config.stage_layers or {}, ","):gsub("%d+", "")
  if config.virtual_stage_layers or chunks > (config.pipeline_parallel or 1) then
    hooks:wrap("train.forward_passes", function(inner, micro_batches, pass)
      local results = {}
      for i, micro_batch in ipairs(micro_batches) do
        results[i] = inner({ micro_batch }, pass)[1]
      end
      return results
    end, LEAN)
  end
end

--- With even routing, all but a rank's own share of the choices travel there and back.
---@param send rille.Send
---@param sweep rille.Sweep
local function count_sweep(send, sweep)
  local ways, away = 2 * (sweep.forward + sweep.backward), 1 - 1 / sweep.mesh.degrees.expert
  for _, layer in ipairs(sweep.outline.layers) do
    send("expert", ways * sweep.count, ways * sweep.tokens * (layer.module.mlp.per_token or 0)
      * away * sweep.outline.hidden * sweep.activation_bytes)
  end
end

return rille.feature({
  name = "expert-parallelism",
  summary = "Divides each layer's experts among ranks, and sends the tokens to them",
  on_workers = false,
  needs_language_model = true,
  live = false,
  requires = { "mesh" },
  is_needed = function(config)
    return math.max(config.expert_parallel, config.rollout_expert_parallel or 1) > 1,
      "--expert-parallel is 1"
  end,
  options = {
    expert_parallel = { type = "integer", default = 1, min = 1, per_launch = true,
      help = "Ranks among which the experts are divided",
      known_as = { verl = "actor_rollout_ref.actor.megatron.expert_model_parallel_size",
        mindspeed = { "actor_config.expert_model_parallel_size",
          "megatron_training.expert_model_parallel_size" } } },
    expert_map = { metavar = "FILE", per_launch = true,
      help = "Which experts each of those ranks holds, from rille eplb",
      known_as = { mindspeed = "generate_config.expert_map_path" } },
    expert_slots = { type = "integer", min = 1, max = 1 << 14, per_launch = true,
      help = "Room for a layer's experts and their replicas, on those ranks together" },
  },
  validate = function(config)
    return config.expert_map and config.expert_slots
      and "--expert-map already says how many slots there are; leave out --expert-slots" or nil
  end,
  costs = {
    sweep = count_sweep,
  },
  patch = function(hooks, config)
    local exchange = require("rille.parallel.expert_exchange")
    hooks:replace("model.experts", function(block, x, chosen, weights)
      local stack = block.experts
      return rille.nn.functional.mix(
        stack.down_proj.placement and exchange.run(stack, x, chosen) or stack(x, chosen), weights)
    end, LEAN)
    patch_waiting(hooks, config)
    if config.expert_parallel > 1 and config.micro_batch_tokens then
      patch_passes(hooks)
      patch_virtual_stages(hooks, config)
    end
  end,
})
