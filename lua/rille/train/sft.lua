local checks = require("rille.train.checks")
local forest = require("rille.engine.forest")
local hooks = require("rille.hooks")
local tokens = require("rille.train.tokens")

--- Supervised fine-tuning: the mean, over a step's learnt tokens, of minus their log-probs.
---@class rille.train.sft: rille.Objective
local M = { family = "sft", best_by = "loss" }

--- A micro-batch, as flat tensors with a row for each token that is learnt.
---@class rille.SftBatch
---@field examples rille.Example[]
---@field logprobs rille.Tensor Differentiable, as the next two are.
---@field entropy rille.Tensor
---@field hidden rille.Tensor

M.example = hooks.declare("sft.example",
  "row, dataset -> its samples: `prompt_ids`, `ids`, and a `mask` with 0 for ids not learnt; or "
  .. "nil, and why it is left out",
  ---@param row table
  ---@param dataset rille.Dataset
  function(row, dataset)
    return hooks.run.encoder:conversation(dataset:conversation(row), dataset:where(row), row)
  end)

local token_loss = hooks.declare("sft.loss",
  "batch, with `logprobs`, `entropy` and `hidden` -> the loss of each token that is learnt",
  ---@param batch rille.SftBatch
  ---@return rille.Tensor
  function(batch)
    return -batch.logprobs
  end)

--- The tokens that are learnt.
---@param examples rille.Example[]
---@return integer
function M.size(examples)
  return tokens.count_live(forest.samples_of(examples))
end

--- A micro-batch's share of the step's loss.
---@param run rille.Run
---@param examples rille.Example[]
---@param totals rille.Totals
---@return rille.Tensor loss, table batch
function M.loss(run, examples, totals)
  local batch = { examples = examples }
  batch.logprobs, batch.entropy, batch.hidden = run.models.policy:logprobs(examples,
    { skip_masked = true })
  totals:add_each("entropy", batch.entropy)
  local losses = checks.by_row("sft.loss", token_loss(batch), #batch.logprobs, "tokens")
  return losses:sum() * examples[1].weight, batch
end

return M
