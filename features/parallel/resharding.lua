-- Sampling wants another layout than training: fewer ranks to a model, and no pipeline. Before it,
-- the ranks send each other the pieces of a copy of the policy in that layout, and they free it
-- when training begins. Sums then run in another order, so `logprob_gap` is no longer exactly 0.

local LEAN = { keeps_tensors = false }

local function degree(axis, mindspeed, verl)
  return { type = "integer", min = 1, max = 65536, per_launch = true,
    help = ("The %s degree while sampling; by default, --%s-parallel"):format(axis, axis),
    known_as = { mindspeed = "generate_config." .. mindspeed,
      verl = "actor_rollout_ref.rollout." .. verl } }
end

---@param work rille.Work
local function copied_bytes(work)
  local sampling = work.sampling
  if not sampling or work.mesh:divides_like(sampling.mesh) then
    return 0
  end
  return sampling.outline.matrices * work.models[1].matrix_bytes + 4 * sampling.outline.vectors
end

return rille.feature({
  name = "resharding",
  summary = "Samples from a copy of the policy in another layout",
  serves = "rollouts",
  on_workers = false,
  live = false,
  is_needed = function(config)
    return config.rollout_tensor_parallel or config.rollout_pipeline_parallel
      or config.rollout_expert_parallel, "the rollout has no layout of its own"
  end,
  options = {
    rollout_tensor_parallel = degree("tensor", "infer_tensor_parallel_size",
      "tensor_model_parallel_size"),
    rollout_pipeline_parallel = degree("pipeline", "infer_pipeline_parallel_size",
      "pipeline_model_parallel_size"),
    rollout_expert_parallel = degree("expert", "infer_expert_parallel_size",
      "expert_parallel_size"),
  },
  costs = {
    memory = function(parts, work)
      parts:add("resharded weights", copied_bytes(work), "sampling")
    end,
    traffic = function(send, work) -- all of its copy, though it may have some pieces already
      send("reshard", #work.models[1].outline.weights, copied_bytes(work))
    end,
  },
  patch = function(hooks)
    local Mesh = require("rille.parallel.mesh")
    local sampler, is_sampling ---@type rille.Model?, boolean?

    local function with_copy(inner, ...)
      if Mesh.sampling and not sampler then
        sampler = hooks.run:stage("reshard", require("rille.models.loading").relaid,
          hooks.run.models.policy, Mesh.sampling)
      end
      local before = is_sampling
      local _ <close> = require("rille.cleanup")(function() is_sampling = before end)
      is_sampling = true
      return inner(...)
    end
    hooks:wrap("rl.rollout", with_copy, LEAN)
    hooks:wrap("rl.evaluate", with_copy, LEAN)

    hooks:wrap("engine.generate", function(inner, model, ...)
      return inner(is_sampling and model == hooks.run.models.policy and sampler or model, ...)
    end, LEAN)

    local function without_copy(inner, ...)
      for _, weight in ipairs(sampler and rille.nn.parameters(sampler.network) or {}) do
        weight:free()
      end
      sampler = nil
      return inner(...)
    end
    for _, hook in ipairs({ "run.start", "run.step_begin", "rl.prepare", "train.begin",
      "run.step_end" }) do
      hooks:wrap(hook, without_copy, LEAN)
    end
  end,
})
