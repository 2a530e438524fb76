local Totals = require("rille.train.totals")
local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local json = require("rille.json")
local later = require("rille.tensor.later")
local rl_hooks = require("rille.rl.hooks")
local tables = require("rille.tables")
local tokens = require("rille.train.tokens")
local train = require("rille.train")
local train_hooks = require("rille.train.hooks")

--- The updates on one rollout: micro-batches, the loss, and the optimiser's steps.
---@class rille.rl.update
local M = {}

---@type rille.OptionGroup
M.options = tables.append(tables.merged(train.options), {
  { name = "updates_per_rollout", type = "integer", default = 1, min = 1, live = true,
    help = "Passes over each rollout; each is one optimiser step, or one for each mini-batch",
    known_as = { trl = "num_iterations", verl = "actor_rollout_ref.actor.ppo_epochs",
      mindspeed = "rl_config.epochs" } },
  { name = "mini_batch_size", type = "integer", min = 1, live = true,
    help = "Prompts in one optimiser step; by default, all of the rollout's",
    known_as = { verl = "actor_rollout_ref.actor.ppo_mini_batch_size",
      mindspeed = "rl_config.mini_batch_size" } },
  { name = "shuffle_mini_batches", type = "boolean", live = true,
    help = "Deals the prompts into mini-batches anew in each pass",
    known_as = { verl = "actor_rollout_ref.actor.shuffle",
      mindspeed = "rl_config.shuffle_mini_batch" } },
}) --[[@as rille.OptionGroup]]

--- For scripts, beside the options that it reads.
M.optimizer = train.optimizer

--- What one optimiser step learns from.
---@class rille.Update
---@field samples rille.Sample[] All whose tokens count.
---@field weights table<rille.Sample, number|number[]>
---@field needed rille.Sample[] Those of them that are computed.
---@field micro_batches rille.Sample[][] This rank's share of those, within the budget of tokens.

--- The samples of some groups that `rl.trains_on` leaves in, and that `filter` does.
---@param groups rille.Group[]
---@param filter? fun(sample: rille.Sample): any
---@return rille.Sample[]
function M.trained_samples(groups, filter)
  local samples = {}
  for _, sample in ipairs(forest.samples_of(groups)) do
    local is_in = checks.of_type("rl.trains_on", rl_hooks.trains_on(sample), "boolean",
      "true or false")
    samples[#samples + 1] = is_in and (not filter or filter(sample)) and sample or nil
  end
  return samples
end

--- The optimiser steps on a rollout. Passes over the same groups share one table.
---@param run rille.Run
---@param groups rille.Group[]
---@param samples rille.Sample[] Those whose tokens count.
---@param needed rille.Sample[] Those of them that must be computed.
---@return rille.Update[]
function M.plan(run, groups, samples, needed)
  local counts, is_needed = tables.set_of(samples), tables.set_of(needed)
  local updates, made = {}, {}
  for i, part in ipairs(checks.tables("rl.updates", rl_hooks.updates(groups), "lists of groups")) do
    if not made[part] then
      local update = { samples = {}, needed = {} }
      for _, sample in ipairs(forest.samples_of(part)) do
        update.samples[#update.samples + 1] = counts[sample] and sample
        update.needed[#update.needed + 1] = is_needed[sample] and sample
      end
      update.weights = checks.by_sample("rl.token_weights",
        rl_hooks.token_weights(update.samples), update.samples)
      update.micro_batches = forest.split(train_hooks.share(update.needed),
        run.options.micro_batch_tokens)
      made[part] = update
    end
    updates[i] = made[part]
  end
  if #updates == 0 then
    errors.fail("the hook rl.updates must give at least one list of groups")
  end
  return updates
end

---@param samples rille.Sample[]
---@param columns table<string, table<rille.Sample, any>>
---@return rille.LossBatch
local function batch_of(samples, columns)
  local batch = tokens.batch(samples)
  batch.advantages = tokens.column(samples, function(sample) return sample.advantage end)
  for _, name in ipairs(json.keys(columns)) do
    batch[name] = tokens.column(samples, function(sample) return columns[name][sample] end)
  end
  batch.old_logprobs = batch.old_logprobs or batch.rollout_logprobs
  batch.weights = batch.weights * batch.mask
  return batch
end

--- What the names of `batch.token_metrics` begin with among the totals.
local TOKEN_METRIC = "token "

local function add_sum(totals, name, values, weights)
  if values then
    totals:add_sum(name, values:detach() * weights)
  end
end

local function add_largest(totals, name, values, mask)
  if values:numel() > 0 then
    later.item((values:detach() * mask):max(), function(value) totals:raise(name, value) end)
  end
end

--- One micro-batch's share of the loss. Its figures go to `totals`.
local function loss_of(run, samples, columns, update, totals)
  local batch = batch_of(samples, columns)
  batch.update = update
  batch.logprobs, batch.entropy, batch.hidden = run.models.policy:logprobs(samples,
    { temperature = run.options.temperature })
  if update == 1 and not batch.logprobs.is_reused then
    add_largest(totals, "logprob_gap", (batch.logprobs:detach() - batch.rollout_logprobs):abs(),
      batch.mask)
  end
  -- A token that the environment added was never drawn, so its ratio is 1.
  batch.old_logprobs = batch.old_logprobs:where(batch.mask, batch.logprobs:detach())
  local losses = checks.by_token("rl.loss", rl_hooks.loss(batch), batch)
  totals:add("own losses", rawequal(losses, batch.default_loss) and 0 or 1, 0)
  add_sum(totals, "kl", batch.kl, batch.mask)
  add_sum(totals, "clipped", batch.clipped, batch.mask)
  add_sum(totals, "ppo_kl", batch.old_logprobs - batch.logprobs:detach(), batch.mask)
  add_sum(totals, "policy_loss", batch.policy_loss, batch.weights)
  for _, name in ipairs(json.keys(batch.token_metrics)) do
    add_sum(totals, TOKEN_METRIC .. name, batch.token_metrics[name], batch.mask)
  end
  for name, values in pairs(batch.token_maxima) do
    add_largest(totals, name, values, batch.mask)
  end
  return (losses * batch.weights):sum(), batch
end

--- The updates, the samples that need a gradient, and the columns that all their batches have.
local function prepare(run, groups, samples)
  local counts, needed = tables.set_of(samples), {}
  for _, group in ipairs(groups) do
    local is_needed = rl_hooks.needs_gradient(group)
    checks.of_type("rl.needs_gradient", is_needed, "boolean", "true or false")
    for _, sample in ipairs(is_needed and group.samples or {}) do
      needed[#needed + 1] = counts[sample] and sample
    end
  end
  local updates, is_own, own = M.plan(run, groups, samples, needed), {}, {}
  for _, update in ipairs(updates) do
    for _, micro_batch in ipairs(update.micro_batches) do
      for _, sample in ipairs(micro_batch) do
        is_own[sample] = true
      end
    end
  end
  for _, sample in ipairs(needed) do
    own[#own + 1] = is_own[sample] and sample
  end
  return updates, needed, checks.columns(rl_hooks.prepare(own), own)
end

---@param update rille.Update
local function columns_for(update, number, shared)
  local own = checks.columns(rl_hooks.update_columns(update.samples, number), update.samples,
    "rl.update_columns")
  return tables.merged(shared, own, { weights = update.weights })
end

--- Groups that are skipped teach nothing, which should come as no surprise.
local function warn_of_skipping(run, needed, samples, has_own_loss)
  if #needed == #samples or checks.is_patched("rl.needs_gradient") then
    return
  elseif has_own_loss then
    run:warn("rl.loss is not called for groups whose advantages are all 0; if its patch adds a "
      .. "term that reaches them, patch rl.needs_gradient too")
  elseif #needed == 0 and run.step == 1 and not run.advantages then
    run:warn("no group of the first step has rewards that differ, so rl.needs_gradient skipped "
      .. "them all; GRPO learns only where some samples beat others")
  end
end

--- The sum `live` counts the tokens of all updates, and `computed` those that were computed.
---@param totals rille.Totals
local function log_means(run, totals, updates)
  local sums = totals.sums
  local live = math.max(1, sums.live)
  run:log("loss", sums.loss / updates)
  run:log("policy_loss", (sums.policy_loss or 0) / updates)
  run:log("grad_norm", sums.grad_norm / updates)
  run:log("lr", sums.lr / updates)
  if not run.has_kl_in_reward then
    run:log("kl", sums.kl and sums.kl / live or json.null)
  end
  run:log("ppo_kl", (sums.ppo_kl or 0) / math.max(1, sums.computed))
  run:log("clip_fraction", (sums.clipped or 0) / live)
  for _, name in ipairs(json.keys(sums)) do
    if name:sub(1, #TOKEN_METRIC) == TOKEN_METRIC then
      run:log(name:sub(#TOKEN_METRIC + 1), sums[name] / live)
    end
  end
  run:log("logprob_gap", json.null)
  for _, name in ipairs(json.keys(totals.largest)) do
    run:log(name, totals.largest[name])
  end
  run:log("train_tokens_per_second", sums.computed / math.max(run.metrics.train_seconds, 1e-9))
end

--- Makes an update, and adds its figures, with its tokens as `live` and `computed`, to `totals`.
---@param run rille.Run
---@param optimizer rille.AdamW
---@param update rille.Update
---@param totals rille.Totals
---@param ... any The last two arguments of `train.update`.
function M.make(run, optimizer, update, totals, ...)
  local result, figures = train.update(run, optimizer, update.micro_batches, ...)
  totals:add("live", tokens.count_live(update.samples), 1)
  totals:add("computed", tokens.count_live(update.needed), 1)
  for _, name in ipairs(json.keys(result)) do
    totals:add(name, result[name], 1)
  end
  totals:merge(figures)
end

--- Makes the step's updates, and logs their means.
---@param run rille.Run
---@param optimizer rille.AdamW
---@param groups rille.Group[] With their samples' advantages set.
function M.train(run, optimizer, groups)
  local samples, totals = M.trained_samples(groups), Totals.new()
  local updates, needed, shared = run:stage("prepare", prepare, run, groups, samples)
  for number, update in ipairs(updates) do
    local columns = columns_for(update, number, shared)
    M.make(run, optimizer, update, totals, function(micro_batch, figures)
      return loss_of(run, micro_batch, columns, number, figures)
    end, { hook = "rl.loss", update = number, updates = #updates })
  end
  warn_of_skipping(run, needed, samples, (totals.sums["own losses"] or 0) > 0)
  log_means(run, totals, #updates)
end

--- Logs the metrics that every step has, for one that makes no update.
---@param run rille.Run
function M.skip(run)
  for _, name in ipairs({ "loss", "grad_norm", "logprob_gap" }) do
    run:log(name, json.null)
  end
end

return M
