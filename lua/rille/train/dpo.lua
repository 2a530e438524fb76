local autograd = require("rille.autograd")
local dpo_losses = require("rille.train.dpo_losses")
local hooks = require("rille.hooks")
local preferences = require("rille.train.preferences")
local split = require("rille.train.examples").split
local tables = require("rille.tables")
local tensor = require("rille.tensor")
local tokens = require("rille.train.tokens")
local train_hooks = require("rille.train.hooks")

--- Direct preference optimisation (arXiv:2305.18290): a reply's reward is beta times the log of how
--- much likelier the policy finds it than the reference does.
---@class rille.train.dpo: rille.Objective
local M = { family = "dpo", best_by = "loss", takes_pairs = true, needs_reference = true }

--- Some pairs, as tensors with a row for each. A log-prob is the sum over a reply's tokens.
---@class rille.DpoBatch
---@field examples rille.Example[]
---@field chosen_logprob rille.Tensor Differentiable, as the next three are.
---@field rejected_logprob rille.Tensor
---@field chosen_logratio rille.Tensor The log-prob less the reference's.
---@field rejected_logratio rille.Tensor
---@field ref_chosen_logprob rille.Tensor
---@field ref_rejected_logprob rille.Tensor
---@field chosen_length rille.Tensor
---@field rejected_length rille.Tensor
---@field mean_chosen_length number Over the whole step.

local column, sides = preferences.column, preferences.sides

M.example = preferences.declare_example(M.family)

local pair_loss = hooks.declare("dpo.loss",
  "batch, with `chosen_logratio`, `chosen_logprob`, `ref_chosen_logprob`, `chosen_length` and the "
  .. "same for rejected -> each pair's loss",
  ---@param batch rille.DpoBatch
  ---@return rille.Tensor
  function(batch)
    local options = hooks.run.options
    local loss = -options.pref_ftx * batch.chosen_logprob / batch.chosen_length
    for i, name in ipairs(options.loss_type) do
      loss = loss + tonumber(options.loss_weights[i] or 1) * dpo_losses.by_name[name](
        batch.chosen_logratio, batch.rejected_logratio, options.beta, batch, options)
    end
    return loss
  end)

local compares_pairs = hooks.declare("dpo.compares_pairs",
  "-> true if `dpo.loss` must see all of a step's pairs at once, which costs one more forward pass",
  ---@return boolean
  function()
    local compares = false
    for _, name in ipairs(hooks.run.options.loss_type) do
      compares = compares or dpo_losses.COMPARES_PAIRS[name] or false
    end
    return compares
  end)

--- The pairs.
---@param examples rille.Example[]
---@return integer
function M.size(examples)
  local chosen_tokens = 0
  for _, example in ipairs(examples) do
    local chosen, rejected = table.unpack(example.samples)
    example.lengths = { tokens.count_live({ chosen }), tokens.count_live({ rejected }) }
    chosen_tokens = chosen_tokens + example.lengths[1]
  end
  for _, example in ipairs(examples) do
    example.mean_chosen_length = chosen_tokens / #examples
  end
  return #examples
end

--- The log-probs of some pairs' replies, as [pairs, 2].
local function reply_logprobs(model, examples)
  local logprobs, sums, done = model:logprobs(examples, { skip_masked = true }), {}, 0
  for _, example in ipairs(examples) do
    for _, length in ipairs(example.lengths) do
      sums[#sums + 1], done = logprobs:narrow(1, done + 1, length):sum(), done + length
    end
  end
  return tensor.stack(sums):reshape(#examples, 2)
end

--- The log-probs of all pairs' replies, as numbers.
local function scores_of(run, model, all)
  return train_hooks.spread(all, function(share)
    local scores, micro_batches = {}, split(share, run.options.micro_batch_tokens)
    for _, more in ipairs(train_hooks.forward_passes(micro_batches, function(examples)
      return reply_logprobs(model, examples):to_table()
    end)) do
      tables.append(scores, more)
    end
    return scores
  end)
end

--- Notes each of some values on its example.
local function note(examples, field, values)
  for i, value in ipairs(values) do
    examples[i][field] = value
  end
end

---@return rille.DpoBatch
local function batch_of(examples, logprobs)
  local batch = { examples = examples, mean_chosen_length = examples[1].mean_chosen_length }
  local reference = column(examples, "ref_logprobs")
  batch.chosen_logprob, batch.rejected_logprob = sides(logprobs)
  batch.ref_chosen_logprob, batch.ref_rejected_logprob = sides(reference)
  batch.chosen_logratio, batch.rejected_logratio = sides(logprobs - reference)
  batch.chosen_length, batch.rejected_length = sides(column(examples, "lengths"))
  return batch
end

--- Takes the loss over a whole step from its log-probs as numbers, and notes its slope along each.
--- Those slopes are all that the micro-batches then need to know of each other.
local function settle(examples)
  local _ <close> = tensor.scope()
  local _ <close> = autograd.enable_grad()
  local logprobs = column(examples, "logprobs")
  logprobs.requires_grad = true
  local losses = pair_loss(batch_of(examples, logprobs))
  preferences.weighted_sum("dpo.loss", losses, examples):backward()
  note(examples, "loss", losses:to_table())
  note(examples, "slopes", logprobs.grad:to_table())
end

--- Scores a step's pairs with the reference, and with the policy if the loss compares them.
---@param run rille.Run
---@param all rille.Example[]
function M.prepare(run, all)
  local is_joint = compares_pairs()
  note(all, "ref_logprobs", scores_of(run, run.models.reference, all))
  if is_joint and #all > 0 then
    note(all, "logprobs", scores_of(run, run.models.policy, all))
    settle(all)
  end
end

--- A micro-batch's share of the step's loss.
---@param run rille.Run
---@param examples rille.Example[]
---@param totals rille.Totals
---@return rille.Tensor loss, table batch
function M.loss(run, examples, totals)
  local is_settled = examples[1].slopes ~= nil
  local logprobs = is_settled and not autograd.is_enabled() and column(examples, "logprobs")
    or reply_logprobs(run.models.policy, examples)
  local batch, beta = batch_of(examples, logprobs), run.options.beta
  preferences.add_rewards(totals, beta * batch.chosen_logratio, beta * batch.rejected_logratio)
  totals:add_each("chosen_logprob", batch.chosen_logprob)
  totals:add_each("rejected_logprob", batch.rejected_logprob)
  if not is_settled then
    return preferences.weighted_sum("dpo.loss", pair_loss(batch), examples), batch
  end
  return preferences.weighted_sum("dpo.loss", column(examples, "loss"), examples)
    + (column(examples, "slopes") * (logprobs - logprobs:detach())):sum(), batch
end

return M
