local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local json = require("rille.json")
local optim = require("rille.optim")
local rl_hooks = require("rille.rl.hooks")
local schedules = require("rille.optim.schedules")
local tensor = require("rille.tensor")
local tokens = require("rille.rl.tokens")

--- The updates on one rollout: micro-batches, the loss, and the optimiser's steps.
---@class rille.rl.update
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Optimiser",
  { name = "lr", type = "number", default = 1e-6, min = 0, live = true,
    help = "The learning rate" },
  { name = "lr_schedule", default = "linear", choices = schedules.names, live = true,
    help = "Its course over the run; all but constant fall to 0" },
  { name = "warmup_steps", type = "integer", default = 0, min = 0, live = true,
    help = "Steps over which it first rises from 0" },
  { name = "beta1", type = "number", default = 0.9, min = 0, max = 0.999999,
    help = "AdamW's decay of the mean gradient" },
  { name = "beta2", type = "number", default = 0.999, min = 0, max = 0.999999,
    help = "AdamW's decay of the mean squared gradient" },
  { name = "adam_eps", type = "number", default = 1e-8, min = 1e-30, help = "AdamW's epsilon" },
  { name = "weight_decay", type = "number", default = 0, min = 0, live = true,
    help = "Of matrices; biases and norms have none" },
  { name = "max_grad_norm", type = "number", default = 1, min = 0, live = true,
    help = "Clips the gradient to this norm; 0 does not" },
  { name = "updates_per_rollout", type = "integer", default = 1, min = 1, live = true,
    help = "Optimiser steps on each rollout, each over all of it" },
  { name = "micro_batch_tokens", type = "integer", default = 1024, min = 1, live = true,
    help = "Tokens in one training pass: fewer need less memory, for the same gradient" },
}

--- The optimiser for a model, as the options say.
---@param model rille.Model
---@param options table<string, any>
---@return rille.AdamW
function M.optimizer(model, options)
  return optim.adamw(model:parameters(),
    { beta1 = options.beta1, beta2 = options.beta2, eps = options.adam_eps })
end

--- Sets what a live run may have changed.
local function configure(optimizer, run, update)
  local options, each = run.options, run.options.updates_per_rollout
  local share = optim.schedule(options.lr_schedule, options.steps * each,
    options.warmup_steps * each)
  optimizer.lr = options.lr * share((run.step - 1) * each + update)
  optimizer.weight_decay, optimizer.max_grad_norm = options.weight_decay, options.max_grad_norm
end

---@param samples rille.Sample[]
---@param columns table<string, table<rille.Sample, any>>
---@return rille.LossBatch
local function batch_of(samples, columns)
  local batch = {
    samples = samples,
    advantages = tokens.column(samples, function(sample) return sample.advantage end),
    mask = tokens.column(samples, function(sample) return sample.mask or 1 end),
    sample_index = tokens.column(samples, function(_, place) return place - 1 end, "i64"),
    rollout_logprobs = tokens.column(samples, function(sample) return sample.logprobs end),
  }
  for _, name in ipairs(json.keys(columns)) do
    batch[name] = tokens.column(samples, function(sample) return columns[name][sample] end)
  end
  batch.old_logprobs = batch.old_logprobs or batch.rollout_logprobs
  batch.weights = batch.weights * batch.mask
  return batch
end

--- Adds one micro-batch's gradient to the policy's, and its figures to `totals`.
local function train_on(run, samples, columns, update, totals)
  local _ <close> = tensor.scope()
  local batch = batch_of(samples, columns)
  batch.update = update
  batch.logprobs, batch.entropy, batch.hidden = run.models.policy:logprobs(samples,
    { temperature = run.options.temperature })
  if update == 1 and batch.logprobs:numel() > 0 and not batch.logprobs.is_reused then
    local gap = ((batch.logprobs:detach() - batch.rollout_logprobs):abs() * batch.mask):max()
    totals.gap = math.max(totals.gap or 0, gap:item())
  end
  -- A token that the environment added was never drawn, so its ratio is 1.
  batch.old_logprobs = batch.old_logprobs:where(batch.mask, batch.logprobs:detach())
  local losses = checks.by_token("rl.loss", rl_hooks.loss(batch), batch)
  totals.has_own_loss = totals.has_own_loss or not rawequal(losses, batch.default_loss)
  local loss = (losses * batch.weights):sum()
  if not loss:isfinite():item() then
    errors.fail("step %d: the sum of rl.loss is %s, so no update was made", run.step, loss:item())
  end
  totals.loss = totals.loss + loss:item()
  for _, name in ipairs({ "kl", "clipped" }) do
    if batch[name] then
      totals[name] = (totals[name] or 0) + (batch[name]:detach() * batch.mask):sum():item()
    end
  end
  if loss.requires_grad then
    loss:backward()
  else
    run:warn("the hook rl.loss gave a loss that does not depend on the weights")
  end
end

--- The samples that need a gradient, and the columns of their batches by name.
local function prepare(groups, samples)
  local needed = {}
  for _, group in ipairs(groups) do
    local is_needed = rl_hooks.needs_gradient(group)
    checks.of_type("rl.needs_gradient", is_needed, "boolean", "true or false")
    needed[#needed + 1] = is_needed and group or nil
  end
  needed = forest.samples_of(needed)
  local columns = checks.columns(rl_hooks.prepare(needed), needed)
  columns.weights = checks.by_sample("rl.token_weights", rl_hooks.token_weights(samples), samples)
  return needed, columns
end

--- Groups that are skipped teach nothing, which should come as no surprise.
local function warn_of_skipping(run, needed, samples, has_own_loss)
  if #needed == #samples or checks.is_patched("rl.needs_gradient") then
    return
  elseif has_own_loss then
    run:warn("rl.loss is not called for groups whose advantages are all 0; if its patch adds a "
      .. "term that reaches them, patch rl.needs_gradient too")
  elseif #needed == 0 and run.step == 1 then
    run:warn("no group of the first step has rewards that differ, so rl.needs_gradient skipped "
      .. "them all; GRPO learns only where some samples beat others")
  end
end

--- A weight that no loss reached has no gradient, which AdamW takes for zero. A patch gets zeros,
--- or it would fail only on the step in which every group happens to be skipped.
local function fill_gradients(parameters)
  for _, parameter in ipairs(parameters) do
    if parameter.requires_grad and not parameter.grad then
      parameter.grad = tensor.zeros_like(parameter):retain()
    end
  end
end

--- Makes the step's updates, and logs their means.
---@param run rille.Run
---@param optimizer rille.AdamW
---@param groups rille.Group[] With their samples' advantages set.
function M.train(run, optimizer, groups)
  local options, samples = run.options, forest.samples_of(groups)
  local needed, columns = run:stage("prepare", prepare, groups, samples)
  local micro_batches = forest.split(needed, options.micro_batch_tokens)
  local updates, totals = options.updates_per_rollout, { loss = 0, grad_norm = 0, lr = 0 }
  for update = 1, updates do
    optimizer:zero_grad() -- a step that was given up may have left some
    run:stage("train", function()
      for _, micro_batch in ipairs(micro_batches) do
        train_on(run, micro_batch, columns, update, totals)
      end
    end)
    run:stage("update", function()
      configure(optimizer, run, update)
      if checks.is_patched("train.reduce", "train.update") then
        fill_gradients(optimizer.parameters)
      end
      rl_hooks.reduce(optimizer.parameters)
      totals.lr = totals.lr + optimizer.lr
      totals.grad_norm = totals.grad_norm + checks.of_type("train.update",
        rl_hooks.update(optimizer) or (0 / 0), "number", "the gradient's norm or nil")
    end)
  end
  warn_of_skipping(run, needed, samples, totals.has_own_loss)
  local live = math.max(1, tokens.count_live(samples)) * updates
  run:log("loss", totals.loss / updates)
  run:log("grad_norm", totals.grad_norm / updates)
  run:log("lr", totals.lr / updates)
  run:log("kl", totals.kl and totals.kl / live or json.null)
  run:log("clip_fraction", (totals.clipped or 0) / live)
  run:log("logprob_gap", totals.gap or json.null)
  run:log("train_tokens_per_second",
    tokens.count_live(needed) * updates / math.max(run.metrics.train_seconds, 1e-9))
end

return M
