local Totals = require("rille.train.totals")
local advantage = require("rille.rl.advantage")
local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local gae = require("rille.rl.gae")
local hooks = require("rille.hooks")
local json = require("rille.json")
local metrics = require("rille.rl.metrics")
local rl_hooks = require("rille.rl.hooks")
local tensor = require("rille.tensor")
local tokens = require("rille.train.tokens")
local train = require("rille.train")
local update = require("rille.rl.update")

--- What PPO adds to an RL step: a KL penalty in the reward, advantages from a critic, and the
--- critic's own updates.
---@class rille.rl.ppo
local M = {}

---@class rille.Sample
---@field values? number[] What the critic expected before each token.
---@field returns? number[] What it should have.

---@type rille.OptionGroup
M.options = {
  title = "PPO",
  { name = "critic_model", metavar = "NAME",
    help = "A critic, a reward model or a language model to begin the critic with; else --model",
    known_as = { verl = "critic.model.path" } },
  { name = "critic_lr", type = "number", default = 1e-5, min = 0, live = true,
    help = "The critic's learning rate; its other settings are the policy's",
    known_as = { verl = "critic.optim.lr", mindspeed = "critic_config.lr" } },
  { name = "critic_warmup", type = "integer", default = 0, min = 0, live = true,
    help = "Steps in which only the critic learns",
    known_as = { verl = "trainer.critic_warmup" } },
  { name = "value_clip_range", type = "number", default = 0.5, min = 0, live = true,
    help = "How far a value may move on one rollout",
    known_as = { verl = "critic.cliprange_value", mindspeed = "rl_config.cliprange_value" } },
  { name = "gamma", type = "number", default = 1, min = 0, max = 1, live = true,
    help = "Discounts a reward for each token that it lies ahead",
    known_as = { verl = "algorithm.gamma", mindspeed = "rl_config.gamma" } },
  { name = "gae_lambda", type = "number", default = 0.95, min = 0, max = 1, live = true,
    help = "Towards 0 advantages trust the critic; towards 1, the reward that came",
    known_as = { verl = "algorithm.lam", mindspeed = "rl_config.lam" } },
  { name = "whiten", type = "boolean", default = true, live = true,
    help = "Gives a step's advantages the mean 0 and the variance 1" },
  { name = "kl_coef", type = "number", default = 0, min = 0, live = true,
    help = "Weighs a KL penalty in each token's reward; 0 loads no reference",
    known_as = { verl = "algorithm.kl_ctrl.kl_coef", mindspeed = "rl_config.init_kl_coef" } },
}

M.kl_coef = hooks.declare("ppo.kl_coef",
  "the mean over a step's samples of their mean KL, how many they are -> the penalty's weight",
  function(_, _)
    return hooks.run.options.kl_coef
  end)

M.value_loss = hooks.declare("ppo.value_loss",
  "batch, with `values`, `old_values` and `returns` -> each token's loss for the critic",
  ---@param batch rille.LossBatch
  ---@return rille.Tensor
  function(batch)
    local range, old = hooks.run.options.value_clip_range, batch.old_values
    local free = (batch.values - batch.returns) ^ 2
    local bounded = (batch.values:clamp(old - range, old + range) - batch.returns) ^ 2
    batch.clipped = bounded:gt(free)
    return bounded:where(batch.clipped, free) / 2
  end)

--- Loads the critic, which must read token ids as the policy does.
---@param options table<string, any>
---@param policy rille.Model
---@return rille.Model
function M.load_critic(options, policy)
  local critic = require("rille.models").load(options.critic_model or options.model,
    { offline = options.offline, head = "score",
      adapter = not options.critic_model and options.adapter or nil })
  local id = options.critic_model and policy:first_token_unlike(critic)
  if id then
    errors.usage("--critic-model must have the tokenizer of --model, but token %d differs", id)
  end
  return critic
end

M.critic = hooks.declare("ppo.critic", "-> the critic and its optimiser, which the run then tracks",
  ---@return rille.Model, rille.AdamW
  function()
    local critic = M.load_critic(hooks.run.options, hooks.run.models.policy)
    return critic, train.optimizer(critic, hooks.run.options)
  end)

M.update_critic = hooks.declare("ppo.update_critic",
  "the critic's optimiser, groups with their values and returns -> nothing: its updates of a step",
  ---@param optimizer rille.AdamW
  ---@param groups rille.Group[]
  function(optimizer, groups)
    M.train_critic(hooks.run, optimizer, groups)
  end)

local function model_pass(run, stage, samples, what)
  return checks.model_pass(run:stage(stage, rl_hooks.model_pass, samples, what), samples)
end

--- Each token's KL from the reference, as it was drawn.
local function kl_by_token(run, samples)
  local reference = model_pass(run, "reference", samples, "ref_logprobs")
  local _ <close> = tensor.scope()
  local batch = tokens.batch(samples)
  batch.logprobs, batch.old_logprobs = batch.rollout_logprobs, batch.rollout_logprobs
  batch.ref_logprobs = tokens.column(samples, function(_, place) return reference[place] end)
  batch.ref_logprobs = batch.ref_logprobs:where(batch.mask, batch.logprobs)
  return tokens.cut(checks.by_token("rl.kl", rl_hooks.kl(batch), batch), samples, {})
end

--- Each token's KL and its weight, if there is a penalty.
local function kl_penalty(run, samples)
  if run.options.kl_coef == 0 or #samples == 0 then
    run:log("kl", json.null)
    run:log("kl_coef", 0)
    return nil, 0
  end
  local kl, means = kl_by_token(run, samples), {}
  for i, sample in ipairs(samples) do
    means[i] = advantage.moments(tokens.live_values({ sample }, { kl[i] })) or 0
  end
  local weight = checks.of_type("ppo.kl_coef", M.kl_coef(advantage.moments(means), #samples),
    "number", "a number")
  run:log("kl", advantage.moments(tokens.live_values(samples, kl)) or json.null)
  run:log("kl_coef", weight)
  return kl, weight
end

--- The sample's reward goes to the last token that the policy drew.
local function token_rewards(sample, kl, weight)
  local rewards, last = {}, 0
  for at = 1, #sample.ids do
    rewards[at] = kl and -weight * kl[at] or 0
    last = sample.mask and sample.mask[at] == 0 and last or at
  end
  rewards[last] = last > 0 and rewards[last] + sample.reward or nil
  return rewards
end

local function whiten(samples, advantages)
  local mean, deviation = advantage.moments(tokens.live_values(samples, advantages))
  local scale = math.sqrt((deviation or 0) ^ 2 + 1e-8)
  for i, sample in ipairs(samples) do
    for at, value in ipairs(advantages[i]) do
      advantages[i][at] = sample.mask and sample.mask[at] == 0 and 0.0 or (value - mean) / scale
    end
  end
end

local function is_scored(sample)
  return sample.reward
end

--- The advantages of a step's tokens. Sets each sample's `values` and `returns`; one that was not
--- scored has neither, and the advantage 0.
---@param groups rille.Group[]
---@return (number|number[])[] advantages For each sample, in order.
function M.advantages(groups)
  local run, samples = hooks.run, update.trained_samples(groups, is_scored)
  local kl, weight = kl_penalty(run, samples)
  local values = model_pass(run, "values", samples, "values")
  local advantages, returns, place = {}, {}, {}
  for i, sample in ipairs(samples) do
    advantages[i], returns[i] = gae.estimate(token_rewards(sample, kl and kl[i], weight), values[i],
      sample.mask, run.options.gamma, run.options.gae_lambda)
    sample.values, sample.returns, place[sample] = values[i], returns[i], i
  end
  if run.options.whiten then
    whiten(samples, advantages)
  end
  metrics.log_range(run, "advantage", tokens.live_values(samples, advantages))
  metrics.log_range(run, "return", tokens.live_values(samples, returns))
  metrics.log_range(run, "value", tokens.live_values(samples, values))
  local all = {}
  for i, sample in ipairs(forest.samples_of(groups)) do
    all[i] = advantages[place[sample]] or 0.0
  end
  return all
end

--- One micro-batch's share of the critic's loss. Its clipped tokens are counted in `totals`.
local function value_loss_of(run, samples, weights, totals)
  local batch = tokens.batch(samples)
  batch.weights = tokens.column(samples, function(sample) return weights[sample] end) * batch.mask
  batch.old_values = tokens.column(samples, function(sample) return sample.values end)
  batch.returns = tokens.column(samples, function(sample) return sample.returns end)
  batch.values = run.models.critic:values(samples)
  local losses = checks.by_token("ppo.value_loss", M.value_loss(batch), batch)
  if batch.clipped then
    totals:add_sum("clipped", batch.clipped * batch.mask)
  end
  return (losses * batch.weights):sum(), batch
end

--- Makes the critic's updates, on the same mini-batches as the policy's, and logs their means.
---@param run rille.Run
---@param optimizer rille.AdamW
---@param groups rille.Group[] As `advantages` left them.
function M.train_critic(run, optimizer, groups)
  local samples = update.trained_samples(groups, function(sample)
    return sample.returns or sample.reward
      and errors.fail("a replacement of rl.advantage must set each sample's values and returns")
  end)
  local updates = update.plan(run, groups, samples, samples)
  local totals = Totals.new()
  for number, each in ipairs(updates) do
    update.make(run, optimizer, each, totals, function(micro_batch, figures)
      return value_loss_of(run, micro_batch, each.weights, figures)
    end, { hook = "ppo.value_loss", lr = run.options.critic_lr, update = number,
      updates = #updates, stage_prefix = "critic_" })
  end
  local means = totals:means()
  run:log("value_loss", means.loss)
  run:log("value_clip_fraction", (totals.sums.clipped or 0) / math.max(1, totals.sums.live))
  run:log("critic_grad_norm", means.grad_norm)
  run:log("critic_lr", means.lr)
end

return M
