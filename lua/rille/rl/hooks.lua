local advantage = require("rille.rl.advantage")
local checks = require("rille.rl.checks")
local data_hooks = require("rille.data.hooks")
local engine_options = require("rille.engine.options")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local random = require("rille.random")
local tokens = require("rille.train.tokens")
local train_hooks = require("rille.train.hooks")

--- The stages of an RL step, in order. The defaults are GRPO, as TRL has it.
---@class rille.rl.hooks
local M = {}

---@class rille.Run
---@field dataset rille.Dataset
---@field cursor rille.data.Cursor
---@field reward? rille.Reward Absent only if `rl.reward` is patched.
---@field prompts rille.Prompts
---@field origin rille.Origin
---@field drawn table<integer, integer> How many samples each prompt has had in this step.
---@field rounds integer How often this step has sampled for `rl.select`.
---@field advantages? function The default of `rl.advantage`, in place of GRPO's.
---@field has_kl_in_reward? boolean `--kl-coef` weighs no term of the loss.

--- A micro-batch, as flat tensors with a row for each token of each sample. Columns that
--- `rl.prepare` gives are here too.
---@class rille.LossBatch
---@field samples rille.Sample[]
---@field update integer Which update on this rollout it belongs to, from 1.
---@field logprobs rille.Tensor Under the present weights; differentiable, as the next two are.
---@field entropy rille.Tensor
---@field hidden rille.Tensor
---@field rollout_logprobs rille.Tensor As the sampler gave them.
---@field old_logprobs rille.Tensor The same, unless `rl.prepare` gives others.
---@field ref_logprobs? rille.Tensor Under the reference, if there is a KL term.
---@field advantages rille.Tensor
---@field mask rille.Tensor 1 where the policy drew the token, 0 where the environment added it.
---@field sample_index rille.Tensor Which of `samples` a token belongs to, from 0.
---@field weights rille.Tensor The loss is the sum of these times `rl.loss`; 0 where `mask` is.
---@field default_loss? rille.Tensor What the default of `rl.loss` gave, once it has.
---@field policy_loss? rille.Tensor What `rl.policy_loss` gave that default.
---@field token_metrics table<string, rille.Tensor> Each is logged as its mean over drawn tokens.
---@field token_maxima table<string, rille.Tensor> Each, from 0 up, is logged as its largest there.
---@field [string] any

local function kl_weight()
  return hooks.run.has_kl_in_reward and 0 or hooks.run.options.kl_coef
end

M.prompts = hooks.declare("rl.prompts", "count -> the prompts of one round of sampling",
  ---@param count integer
  ---@return table[]
  function(count)
    local run, prompts = hooks.run, {}
    local source = checks.is_patched("data.prompt") and "what data.prompt gives" or "the prompt"
    for i, row in ipairs(checks.tables("data.rows", data_hooks.rows(count), "rows")) do
      local ids = data_hooks.prompt(row)
      run.models.policy:check_ids(ids, run.dataset:where(row) .. ": " .. source)
      prompts[i] = run.prompts:of(row, ids)
    end
    return prompts
  end)

M.turn = hooks.declare("rl.turn",
  "sample that has stopped -> the ids that the environment adds, or nil to end it",
  ---@param _ rille.Sample
  ---@return integer[]?
  function(_) end)

M.rollout = hooks.declare("rl.rollout",
  "prompts, each with `prompt_ids`, `row` and `answer` -> groups: the same with `samples`",
  ---@param prompts table[]
  ---@return rille.Group[]
  function(prompts)
    local run = hooks.run
    local options = engine_options.from(run.options)
    options.step, options.drawn, options.turn = run.step, run.drawn, M.turn
    return run.models.policy:generate(prompts, options)
  end)

M.load_reward = hooks.declare("rl.load_reward", "data set -> the run's reward",
  ---@param dataset rille.Dataset
  ---@return rille.Reward
  function(dataset)
    return require("rille.rewards").for_command(hooks.run.options, dataset)
  end)

M.reward = hooks.declare("rl.reward",
  "groups -> groups, with each `sample.reward` set, or nil if unscored",
  ---@param groups rille.Group[]
  ---@return rille.Group[]
  function(groups)
    if not hooks.run.reward then
      errors.usage("--reward is required, since the patch of rl.reward calls the default")
    end
    checks.scorable(groups, hooks.run.reward)
    hooks.run.reward:score(groups)
    return groups
  end)

M.ready = hooks.declare("rl.ready",
  "a round's groups, scored unless paused -> those to go on with, or nil to sample another round",
  ---@param groups rille.Group[]
  ---@return rille.Group[]?
  function(groups)
    return groups
  end)

M.select = hooks.declare("rl.select",
  "groups: those kept so far, then the new ones -> those to keep, and whether to draw more",
  ---@param groups rille.Group[]
  ---@return rille.Group[], boolean
  function(groups)
    return groups, false
  end)

M.advantage = hooks.declare("rl.advantage",
  "groups -> a list with, for each sample in order, a number or a list by token",
  ---@param groups rille.Group[]
  ---@return (number|number[])[]
  function(groups)
    local run = hooks.run
    if run.advantages then
      return run.advantages(groups)
    elseif run.options.group_size < 2 then
      errors.usage("GRPO compares the samples of one prompt, so --group-size must be at least 2")
    end
    return advantage.group_normalised(groups, run.options.advantage_eps)
  end)

M.ref_logprobs = hooks.declare("rl.ref_logprobs",
  "samples that this rank computes -> a list by token for each, from the reference that it loads",
  ---@param samples rille.Sample[]
  ---@return number[][]
  function(samples)
    return tokens.score(hooks.run.origin:reference(), samples, hooks.run.options)
  end)

local PASSES = {
  entropy = function(run, samples)
    return tokens.score(run.models.policy, samples, run.options, 2)
  end,
  ref_logprobs = function(_, samples)
    return M.ref_logprobs(samples)
  end,
  values = function(run, samples)
    return tokens.compute(samples, run.options.micro_batch_tokens, function(part)
      return run.models.critic:values(part)
    end)
  end,
}

M.model_pass = hooks.declare("rl.model_pass",
  'samples, "entropy", "ref_logprobs" or "values" -> a list by token for each, with no gradient',
  ---@param samples rille.Sample[] All those that a statistic of the step or the update covers.
  ---@param what "entropy"|"ref_logprobs"|"values"
  ---@return number[][]
  function(samples, what)
    local models = hooks.run.models
    if what == "ref_logprobs" and models.policy.mesh and not models.reference then
      M.ref_logprobs({}) -- all ranks load a divided one together, even those with no share
    end
    return train_hooks.spread(samples, function(share) return PASSES[what](hooks.run, share) end)
  end)

M.updates = hooks.declare("rl.updates", "groups -> for each optimiser step on them, its groups",
  ---@param groups rille.Group[]
  ---@return rille.Group[][]
  function(groups)
    local options, updates, parts = hooks.run.options, {}, {}
    local size = options.mini_batch_size or math.max(1, #groups)
    for pass = 1, options.updates_per_rollout do
      if options.shuffle_mini_batches then
        groups, parts = table.move(groups, 1, #groups, 1, {}), {}
        random.stream(options.seed, "mini-batches", hooks.run.step, pass):shuffle(groups)
      end
      for first = 1, math.max(1, #groups), size do
        parts[first] = parts[first]
          or table.move(groups, first, math.min(first + size - 1, #groups), 1, {})
        updates[#updates + 1] = parts[first]
      end
    end
    return updates
  end)

M.trains_on = hooks.declare("rl.trains_on",
  "sample -> false to leave it out of the loss and its weights; its reward still counts",
  ---@param _ rille.Sample
  ---@return boolean
  function(_)
    return true
  end)

M.needs_gradient = hooks.declare("rl.needs_gradient",
  "group -> false if no loss term reaches it: it is then not computed, but its tokens still count",
  ---@param group rille.Group
  ---@return boolean
  function(group)
    for _, sample in ipairs(group.samples) do
      local values = sample.advantage
      for _, value in ipairs(type(values) == "table" and values or { values }) do
        if value ~= 0 then
          return true
        end
      end
    end
    return kl_weight() ~= 0 or hooks.run.options.entropy_coef ~= 0
  end)

M.prepare = hooks.declare("rl.prepare",
  "samples that this rank computes -> further columns of the batch by name, as rl.advantage gives",
  ---@param samples rille.Sample[]
  ---@return table<string, (number|number[])[]>
  function(samples)
    return { ref_logprobs = kl_weight() ~= 0 and M.ref_logprobs(samples) or nil }
  end)

M.token_weights = hooks.declare("rl.token_weights",
  "all samples of the update -> the weights of their tokens in the loss, as rl.advantage gives",
  ---@param samples rille.Sample[]
  ---@return (number|number[])[]
  function(samples)
    local weights, each = {}, 1 / math.max(1, tokens.count_live(samples))
    for i = 1, #samples do
      weights[i] = each
    end
    return weights
  end)

M.update_columns = hooks.declare("rl.update_columns",
  "all samples of an update that is about to begin, its number -> further columns, as rl.prepare",
  function(_, _)
    return {}
  end)

M.ratio = hooks.declare("rl.ratio",
  "batch -> each token's probability now, over that when it was drawn",
  ---@param batch rille.LossBatch
  ---@return rille.Tensor
  function(batch)
    return (batch.logprobs - batch.old_logprobs):exp()
  end)

M.clip_range = hooks.declare("rl.clip_range",
  "batch -> how far below and how far above 1 the ratio may go: numbers or tensors",
  ---@param _ rille.LossBatch
  ---@return rille.Operand, rille.Operand
  function(_)
    return hooks.run.options.clip_range, hooks.run.options.clip_range
  end)

M.policy_loss = hooks.declare("rl.policy_loss",
  "batch -> each token's clipped surrogate. It may set `batch.clipped`, for the metric",
  ---@param batch rille.LossBatch
  ---@return rille.Tensor
  function(batch)
    local ratio = checks.by_token("rl.ratio", M.ratio(batch), batch)
    local low, high = checks.clip_range(M.clip_range(batch))
    local free = -batch.advantages * ratio
    local bounded = -batch.advantages * ratio:clamp(1 - low, 1 + high)
    batch.clipped = bounded:gt(free)
    return bounded:where(batch.clipped, free)
  end)

M.kl = hooks.declare("rl.kl",
  "batch -> each token's estimate of the KL divergence from the reference",
  ---@param batch rille.LossBatch
  ---@return rille.Tensor
  function(batch)
    local difference = checks.reference(batch) - batch.logprobs
    if hooks.run.has_kl_in_reward then
      return -difference
    end
    return (difference:expm1() - difference) * checks.by_token("rl.ratio", M.ratio(batch), batch)
  end)

M.loss = hooks.declare("rl.loss",
  "batch -> each token's loss: the policy's, plus the KL term, less the entropy bonus",
  ---@param batch rille.LossBatch
  ---@return rille.Tensor
  function(batch)
    local options = hooks.run.options
    local loss = checks.by_token("rl.policy_loss", M.policy_loss(batch), batch)
    batch.policy_loss = loss
    if kl_weight() ~= 0 then
      batch.kl = checks.by_token("rl.kl", M.kl(batch), batch)
      loss = loss + options.kl_coef * batch.kl
    end
    if options.entropy_coef ~= 0 then
      loss = loss - options.entropy_coef * batch.entropy
    end
    batch.default_loss = loss
    return loss
  end)

M.evaluate = hooks.declare("rl.evaluate",
  "held-out prompts, generate, score, the counts of earlier samples -> their scored groups",
  ---@param prompts table[]
  ---@param generate fun(prompts: table[]): rille.Group[]
  ---@param score fun(groups: rille.Group[])
  ---@return rille.Group[]
  function(prompts, generate, score, _)
    local groups = generate(prompts)
    score(groups)
    return groups
  end)

-- Scripts reach every hook of a step through this module.
M.rows, M.prompt = data_hooks.rows, data_hooks.prompt
M.reduce, M.update = train_hooks.reduce, train_hooks.update

return M
