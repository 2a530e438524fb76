-- Sampling has already run the model on every token that training needs. This keeps what its
-- matmuls gave, so that the first update on a rollout computes no forward matmul at all. In the
-- backward pass each layer is replayed from the kept rows, which redoes only its cheap ops.
--
-- That is right only while sampling and training give the same bits, and other patches can end
-- that. So now and then a step is computed in full, and reuse goes on only if its gap is 0.

---@class rille.Tensor
---@field is_reused? boolean Of log-probs: they are sampling's own, so they show no gap.

--- Sets a field until the result, a `<close>` variable, ends.
local function setting(holder, key, value)
  local before = holder[key]
  holder[key] = value
  return require("rille.cleanup")(function() holder[key] = before end)
end

local LEAN = { keeps_tensors = false }

--- `now.recording` is the step's, `now.pass` the batch being recorded, `now.head` what the last
--- such pass gave, and `now.linear` what stands in for a matmul inside a layer.
local function patch_sampling(hooks, now)
  hooks:wrap("engine.logits", function(inner, model, batch)
    local recording = now.recording
    if not (now.is_sampling and recording and recording.model == model) then
      return inner(model, batch)
    elseif recording.used + batch.tokens > recording.capacity then
      recording.capacity = 0 -- later passes would lack this one's tokens
      return inner(model, batch)
    end
    local _ <close> = setting(now, "pass", batch)
    local logits = inner(model, batch)
    now.head = { logits = logits, version = logits:version(), rows = recording:add(batch) }
    return logits
  end, LEAN)

  -- Logits that another patch has changed are not those that training would compute.
  hooks:wrap("op.logprobs", function(inner, logits, ids, temperature, ...)
    local logprobs, entropies = inner(logits, ids, temperature, ...)
    local head = now.head
    if head and rawequal(logits, head.logits) and logits:version() == head.version then
      now.recording:add_draws(head.rows, ids:to_list(), logprobs:to_list(), entropies:to_list(),
        temperature)
    end
    return logprobs, entropies
  end, LEAN)

  hooks:wrap("op.linear", function(inner, x, weight, ...)
    if now.linear then
      return now.linear(inner, x, weight, ...)
    end
    return inner(x, weight, ...)
  end, LEAN)
end

local function record_layer(now, inner, layer, x, batch)
  local recording, tokens = now.recording, batch.tokens
  local _ <close> = setting(now, "linear", function(linear, input, weight, bias, into)
    local shape = input.shape
    if into == nil and #shape == 2 and shape[1] == tokens then
      into = recording:next_rows(weight, tokens, weight.shape[1], input.dtype)
    end
    return linear(input, weight, bias, into)
  end)
  local output = inner(layer, x, batch)
  local rows = recording:next_rows(layer, tokens, output.shape[2], output.dtype)
  if rows then
    require("rille.tensor.ops").copy(rows, output)
  else
    recording.version = nil -- a patch skips or repeats this layer, so no row can be trusted
  end
  return output
end

--- The op that stands for a layer in training.
local function replayed_layer(now)
  return rille.autograd.builtin("replayed layer", function(node, x, call)
    node.call, node.inner_parameters = call, rille.nn.parameters(call.layer)
    node:save(x)
    return call.recording:read(call.layer, call.rows)
  end, function(node, grad)
    local call, x = node.call, node:saved()
    x.requires_grad, x.grad = true, rille.zeros(x.shape, { dtype = x.dtype, device = x.device })
    local output = rille.autograd.enable_grad(function()
      local _ <close> = setting(now, "linear", function(linear, input, weight, ...)
        return call.recording:read(weight, call.rows) or linear(input, weight, ...)
      end)
      local scope <close> = rille.scope()
      return scope:keep(call.inner(call.layer, x, call.batch))
    end)
    output:backward(grad)
    return x.grad
  end)
end

--- A copy of a batch that lasts until the backward pass.
local function lasting(batch)
  local copy = {}
  for key, value in pairs(batch) do
    copy[key] = rille.is_tensor(value) and value:detach():retain() or value
  end
  return copy
end

local function patch_model(hooks, now)
  local replays = setmetatable({}, { __mode = "k" }) -- by batch
  local replay_layer

  hooks:wrap("model.forward", function(inner, model, batch)
    local recording = now.recording
    if recording and recording.model == model and rille.autograd.is_enabled()
      and recording.used > 0 and recording.version == model:version() then
      local list = recording:find(batch)
      replays[batch] = list and { recording = recording, row_list = list,
        rows = rille.tensor(list, { dtype = "i32", device = model.device }):retain() }
    end
    return inner(model, batch)
  end, LEAN)

  hooks:wrap("model.layer", function(inner, layer, x, batch)
    local replay = replays[batch]
    if batch == now.pass then
      return record_layer(now, inner, layer, x, batch)
    elseif not (replay and x.requires_grad and replay.recording:is_whole(layer)) then
      return inner(layer, x, batch)
    end
    replay.batch, replay_layer = replay.batch or lasting(batch), replay_layer or replayed_layer(now)
    return replay_layer(x, setmetatable({ inner = inner, layer = layer }, { __index = replay }))
  end, LEAN)

  hooks:wrap("model.score", function(inner, model, hidden, batch, temperature)
    local replay, is_replaced = replays[batch], require("rille.train.checks").is_replaced
    local known = replay and not (is_replaced("model.score") or is_replaced("engine.logits"))
      and replay.recording:scores(batch, replay.row_list, temperature)
    if not known then
      return inner(model, hidden, batch, temperature)
    end
    local logprobs, entropy = rille.nn.functional.token_logprobs(hidden, model.head, batch.targets,
      temperature, model.vocabulary, known, model.network.logit_cap)
    logprobs.is_reused = true
    return logprobs, entropy
  end, LEAN)
end

local COMPUTING = { model = true, engine = true, op = true, ["rl.rollout"] = true }

--- What else decides how an owner's patches act, if it is a feature: its text and its options.
local function settings_of(run, owner)
  local parts = {}
  for _, feature in ipairs(run.command.plan.on) do
    if feature.name == owner then
      parts[1] = feature.source
      for i, option in ipairs(feature.declared_options) do
        parts[i + 1] = require("rille.options.values").show(run.options[option.name])
      end
    end
  end
  return table.concat(parts, "\n")
end

--- A digest of the patches that can change what the model computes.
local function digest_of_patches(hooks)
  local stream = rille.random.stream(0)
  for _, set in ipairs(hooks.snapshot()) do
    local before = stream
    for _, patch in ipairs(set.patches) do
      local family = patch.hook:match("^[^.]*")
      if COMPUTING[family] or COMPUTING[patch.hook] then
        local _, code = pcall(string.dump, patch.action, true)
        stream = stream:fork(patch.hook, code)
      end
    end
    stream = stream == before and stream or stream:fork(settings_of(hooks.run, set.owner))
  end
  return stream.key
end

--- In a narrower model, keeping rows is slower than computing them again, so it takes the flag.
--- So it does in a run that gives up speed for memory.
local LEAST_WIDTH = 256

local function patch_step(hooks, config, state, now)
  local function drop()
    if now.recording then
      now.recording:free()
      now.recording, now.head = nil, nil
    end
  end

  hooks:wrap("rl.rollout", function(inner, prompts)
    local run = hooks.run
    local pays = config.reuse_rollout or run.models.policy.head:size(2) >= LEAST_WIDTH
      and not require("rille.memory_advice").is_memory_spared()
    now.digest = pays and digest_of_patches(hooks)
    if not now.recording and run.step <= state.trusted_until and now.digest == state.digest then
      local most_rows = #prompts * config.group_size * config.max_new_tokens
      for _, prompt in ipairs(prompts) do
        most_rows = most_rows + #prompt.prompt_ids
      end
      now.recording = require("rille.engine.recording").new(run.models.policy, config.reuse_mb,
        most_rows)
    end
    local _ <close> = setting(now, "is_sampling", true)
    return inner(prompts)
  end, LEAN)

  hooks:wrap("run.step_begin", function(inner, ...)
    drop()
    return inner(...)
  end, LEAN)

  hooks:wrap("run.stage", function(inner, name, ...)
    if name == "update" then
      drop()
    end
    return inner(name, ...)
  end, LEAN)

  hooks:wrap("run.step_end", function(inner, metrics)
    local is_check = metrics.step > state.trusted_until or now.digest ~= state.digest
    local gap = tonumber(metrics.logprob_gap)
    if now.digest and gap and (is_check or gap ~= 0) then
      state.trusted_until = gap == 0 and metrics.step + config.reuse_check_every - 1 or 0
      state.digest = now.digest
    end
    return inner(metrics)
  end, LEAN)
end

--- The share of a step's tokens that would be kept, and their bytes.
---@param work rille.Work
local function planned(work, config)
  local outline, floats = work.models[1].outline, 0
  for _, layer in ipairs(outline.layers) do
    floats = floats + layer.outputs * (work.models[1].adapter > 0 and 2 or 1) + outline.hidden
  end
  local is_idle = not work.sampling
    or not config.reuse_rollout and (outline.hidden < LEAST_WIDTH or work.is_spared)
  local all = floats * work.activation_bytes * work.passes.tokens
  local bytes = is_idle and 0 or math.min(all, config.reuse_mb * 2 ^ 20)
  return bytes / all, bytes
end

--- A step that keeps all its tokens needs only the layers' inputs and a layer or two at work.
---@param parts rille.Parts
---@param work rille.Work
local function count_memory(parts, work, config)
  local outline, share, bytes = work.models[1].outline, planned(work, config)
  local replayed = work.passes.most_tokens * work.activation_bytes * (#outline.layers
    * outline.hidden + 2 * require("rille.planner.memory").floats_in(outline.layers[1].kept))
  parts:add("kept rollout", bytes, "sampling", "passes")
  if share == 1 and work.demand.updates == 1 then
    parts:limit("activations", math.max(replayed, parts:of("activations", "passes") - bytes),
      "passes")
  end
end

return rille.feature({
  name = "reuse-rollout",
  summary = "Keeps sampling's activations, so that the first update is only a backward pass",
  serves = "rollouts",
  is_needed = function(config)
    if (config.pipeline_parallel or 1) * (config.context_parallel or 1)
      * (config.expert_parallel or 1) > 1 then
      return false, "it does not serve pipeline, context or expert parallelism"
    end
    return config.updates_per_rollout ~= nil and config.optimization_level >= 1
      and (config.reuse_rollout or not config.graph_capture),
      "it serves RL trainers from --optimization-level 1, unless --graph-capture is given"
  end,
  options = {
    reuse_mb = { type = "number", default = 2048, min = 0,
      help = "Memory for them; tokens past it are computed again" },
    reuse_check_every = { type = "integer", default = 20, min = 1,
      help = "Computes one step in N in full, to measure logprob_gap" },
  },
  state = { trusted_until = 0, digest = 0 },
  costs = {
    work = function(work, config) work.reused_passes = planned(work, config) end,
    memory = count_memory,
  },
  patch = function(hooks, config, state)
    local now = {}
    patch_sampling(hooks, now)
    patch_model(hooks, now)
    patch_step(hooks, config, state, now)
  end,
})
