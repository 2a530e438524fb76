-- Each rank holds some of the layers, and micro-batches pass from rank to rank. In a trainer's
-- passes the stages work on different micro-batches at once; any other call of the model is made by
-- all of them in step.

local LEAN = { keeps_tensors = false }

local function is_staged(model)
  return model.mesh ~= nil and model.mesh.degrees.pipeline > 1
end

local function patch_model(hooks)
  local in_step = require("rille.parallel.pipeline.in_step")
  local passes = require("rille.parallel.pipeline.passes")

  hooks:wrap("model.body", function(inner, model, batch)
    return (not is_staged(model) and inner or passes.is_scheduled() and passes.await
      or in_step.body)(model, batch)
  end, LEAN)

  local function on_last_stage(inner, model, hidden, batch, temperature)
    if not is_staged(model) or passes.is_scheduled() then
      return inner(model, hidden, batch, temperature)
    end
    return in_step.head(model, hidden, inner, model, hidden, batch, temperature)
  end
  hooks:wrap("model.score", on_last_stage, LEAN)
  hooks:wrap("model.value", on_last_stage, LEAN)

  hooks:wrap("engine.logits", function(inner, model, batch)
    if not is_staged(model) then
      return inner(model, batch)
    elseif model.mesh.places.pipeline < model.mesh.degrees.pipeline - 1 then
      hooks.call("model.forward", model, batch)
    end
    return in_step.head(model, nil, inner, model, batch)
  end, LEAN)
end

local function patch_passes(hooks)
  local Mesh, passes = require("rille.parallel.mesh"), require("rille.parallel.pipeline.passes")

  hooks:replace("train.passes", function(micro_batches, loss_of, backward)
    local losses, has_run = passes.run(micro_batches, loss_of, backward)
    local comm = Mesh.current:comm("pipeline")
    for i = 1, comm.rank == comm.size - 1 and #micro_batches or 0 do
      if not has_run[i] then
        backward(losses[i], false)
      end
    end
  end, LEAN)

  hooks:replace("train.forward_passes", function(micro_batches, pass)
    local results, comm = passes.run(micro_batches, pass), Mesh.current:comm("pipeline")
    return comm:broadcast_value(results, comm.size - 1)
  end, LEAN)
end

---@param send rille.Send
---@param sweep rille.Sweep
local function count_sweep(send, sweep)
  local stages, stage = sweep.mesh.degrees.pipeline, sweep.mesh.places.pipeline
  local network = sweep.outline.network.model
  local chunks = stages > 1 and network.layers[#network.layers].chunk // stages or 1
  local sends = sweep.times * (chunks - (stage == stages - 1 and 1 or 0))
    + sweep.backward * (chunks - (stage == 0 and 1 or 0))
  send("pipeline", sends * sweep.count, sends * sweep.tokens * sweep.outline.hidden * 4)
  if sweep.is_sampling and stage == stages - 1 then
    send("pipeline", sweep.count, (stages - 1) * sweep.rows
      * (sweep.outline.hidden + #network.embed_tokens.weight) * 4)
  end
end

return rille.feature({
  name = "pipeline-parallelism",
  summary = "Divides the layers among ranks, through which micro-batches flow",
  on_workers = false,
  needs_language_model = true,
  live = false,
  requires = { "mesh" },
  is_needed = function(config)
    return math.max(config.pipeline_parallel, config.rollout_pipeline_parallel or 1) > 1,
      "--pipeline-parallel is 1"
  end,
  options = {
    pipeline_parallel = { type = "integer", default = 1, min = 1, per_launch = true,
      help = "Ranks among which the layers are divided",
      known_as = { verl = "actor_rollout_ref.actor.megatron.pipeline_model_parallel_size",
        mindspeed = { "actor_config.pipeline_model_parallel_size",
          "megatron_training.pipeline_model_parallel_size" } } },
    virtual_stage_layers = { type = "integer", min = 1, per_launch = true,
      help = "Deals the layers to the stages this many at a time: less idling, more messages",
      known_as = { mindspeed = { "actor_config.num_layers_per_virtual_pipeline_stage",
        "megatron_training.num_layers_per_virtual_pipeline_stage" } } },
    stage_layers = { type = "list", per_launch = true, metavar = "N,N...",
      help = "The layers of each stage, if unequal; a longer list goes round the stages again",
      known_as = { mindspeed = { "actor_config.num_layer_list",
        "megatron_training.num_layer_list" } } },
  },
  validate = function(config)
    return config.virtual_stage_layers and #config.stage_layers > 0
      and "--stage-layers already says what --virtual-stage-layers would; give one of them" or nil
  end,
  costs = {
    sweep = count_sweep,
  },
  patch = function(hooks)
    patch_model(hooks)
    patch_passes(hooks)
  end,
})
