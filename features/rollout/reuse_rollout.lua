-- Sampling has already run the model on every token that training needs. This keeps what its
-- matmuls gave, so that the first update on a rollout computes no forward matmul at all. In the
-- backward pass each layer is replayed from the kept rows, which redoes only its cheap ops.
--
-- That is right only while sampling and training give the same bits, and other patches can end
-- that. So now and then a step is computed in full, and reuse goes on only if its gap is 0.

---@class rille.Tensor
---@field is_reused? boolean Of log-probs: they are sampling's own, so they show no gap.

--- What sampling computed under one version of the weights, as rows of slabs.
---@class rille.Recording
---@field model rille.Model
---@field version? integer
---@field capacity integer Rows in each slab.
---@field used integer
---@field slabs table<table, { tensor: rille.Tensor, used: integer }> By weight, or by layer.
---@field rows table<integer|string, integer> A token's row, by its id and the row before.
---@field ends table<rille.Segment, { cached: integer, row: integer|false }>
---@field draws table<integer, number[]> By the key of `rows`: log-prob, entropy and temperature.
local Recording = {}
Recording.__index = Recording

local START = -1

---@param model rille.Model
---@param megabytes number
---@param most_rows integer
function Recording.new(model, megabytes, most_rows)
  local floats = #model.network.model.layers * model.head:size(2)
  for _, weight in ipairs(rille.nn.parameters(model.network.model.layers)) do
    -- By whole shapes, since the ranks that divide a layer must all replay it or all compute it.
    local shape = require("rille.ranks.shares").whole_shape(weight)
    floats = floats + (#shape == 2 and not weight.stack and shape[1] or 0)
  end
  local capacity = math.floor(math.min(megabytes * 2 ^ 20 / (4 * floats), most_rows))
  return setmetatable({ model = model, version = model:version(), capacity = capacity, used = 0,
    slabs = {}, rows = {}, ends = {}, draws = {} }, Recording)
end

function Recording:free()
  for _, slab in pairs(self.slabs) do
    slab.tensor:free()
  end
  self.slabs, self.capacity = {}, 0
end

--- The row of token `id` after the token in `row`, or false. If it is new, it gets `new_row`.
function Recording:follow(row, id, new_row)
  local key = row and (id < 0 and row .. " " .. id -- the mark of an image
    or row * self.model.vocabulary + id)
  if key and new_row and not self.rows[key] then
    self.rows[key] = new_row
  end
  return key and self.rows[key] or false
end

--- The row of a segment's last token before `cached`.
function Recording:row_at(segment, cached)
  local known = self.ends[segment]
  if known and known.cached == cached and not segment.is_kept then -- a kept one may have been split
    return known.row
  end
  local row = segment.parent == nil and START or self:row_at(segment.parent, #segment.parent.ids)
  for i = 1, cached do
    row = self:follow(row, segment.ids[i])
  end
  return row
end

--- Notes where a pass of sampling was put.
---@param batch rille.Batch
---@return (integer|false)[] rows The row that stands for each of `batch.rows`.
function Recording:add(batch)
  local last, rows = {}, {}
  for _, part in ipairs(batch.parts) do
    if part.count > 0 then
      local row = self:row_at(part.source, part.cached)
      for i = 1, part.count do
        row = self:follow(row, part.ids[part.cached + i], self.used + part.first_row + i - 1)
      end
      self.ends[part.source] = { cached = part.cached + part.count, row = row }
      last[part.first_row + part.count - 1] = row
    end
  end
  for i, place in ipairs(batch.row_list) do
    rows[i] = last[place] or false
  end
  self.used = self.used + batch.tokens
  return rows
end

--- Notes the scores of the tokens that were drawn after `rows`.
function Recording:add_draws(rows, ids, logprobs, entropies, temperature)
  for i, row in ipairs(rows) do
    if row then
      self.draws[row * self.model.vocabulary + ids[i]] = { logprobs[i], entropies[i], temperature }
    end
  end
end

--- The next rows of a slab, or nil if it has missed a pass or been written twice in one.
function Recording:next_rows(key, tokens, width, dtype)
  if self.used == 0 and not self.slabs[key] then
    local rows = rille.empty(self.capacity, width, { dtype = dtype, device = self.model.device })
    self.slabs[key] = { tensor = rows:retain(), used = 0 }
  end
  local slab = self.slabs[key]
  if slab then
    slab.used = slab.used == self.used and slab.used + tokens or -1
    local view = require("rille.host.tensor").view
    return slab.used >= 0 and view(slab.tensor, { tokens, width }, nil, self.used * width) or nil
  end
end

--- Tells whether a slab has every pass.
function Recording:is_whole(key)
  return self.slabs[key] ~= nil and self.slabs[key].used == self.used
end

--- Some rows of a slab, if it is whole.
function Recording:read(key, rows)
  return self:is_whole(key) and self.slabs[key].tensor:index_select(1, rows) or nil
end

--- The row of each token of a training batch, if all of them were kept.
---@param batch rille.Batch
---@return integer[]?
function Recording:find(batch)
  local rows, last = {}, {}
  for _, part in ipairs(batch.parts) do
    local row = part.parent and last[part.parent] or START
    for i = 1, part.count do
      row = self:follow(row, part.ids[i])
      if not row then
        return nil
      end
      rows[#rows + 1] = row
    end
    last[part] = row
  end
  return rows
end

--- The log-probs and entropies of a training batch, if every token was drawn at this temperature,
--- and still has the log-prob that it was drawn with. A feature may have edited its sample since.
function Recording:scores(batch, rows, temperature)
  local logprobs, entropies = {}, {}
  for _, sample in ipairs(batch.samples) do
    for i, id in ipairs(sample.ids) do
      local at = #logprobs + 1
      local draw = self.draws[rows[batch.row_list[at] + 1] * self.model.vocabulary + id]
      if not (draw and draw[1] == (sample.logprobs or {})[i] and draw[3] == temperature) then
        return nil
      end
      logprobs[at], entropies[at] = draw[1], draw[2]
    end
  end
  local options = { dtype = "f32", device = self.model.device }
  return { rille.tensor(logprobs, options), rille.tensor(entropies, options) }
end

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
      now.recording = Recording.new(run.models.policy, config.reuse_mb, most_rows)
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
