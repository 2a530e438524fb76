local checks = require("rille.train.checks")
local hooks = require("rille.hooks")
local tensor = require("rille.tensor")

--- What the objectives over preference pairs share. A pair is a prompt with two children.
---@class rille.train.preferences
local M = {}

--- Declares the hook that turns a row into a pair.
---@param family string
---@return fun(row: table, dataset: rille.Dataset): rille.Sample[]?, string?
function M.declare_example(family)
  return hooks.declare(family .. ".example",
    "row, dataset -> its chosen and its rejected sample, in a list; or nil, and why it is left out",
    function(row, dataset)
      return hooks.run.encoder:pair(dataset:pair(row), dataset:where(row), row)
    end)
end

--- Parts a number for each sample of some pairs.
---@param values rille.Tensor
---@return rille.Tensor chosen, rille.Tensor rejected
function M.sides(values)
  local by_pair = values:reshape(-1, 2)
  return by_pair:select(2, 1), by_pair:select(2, 2)
end

--- One tensor from a field of some examples: a number, or one for each side.
---@param examples rille.Example[]
---@param field string
---@return rille.Tensor
function M.column(examples, field)
  local values = {}
  for i, example in ipairs(examples) do
    values[i] = example[field]
  end
  return tensor.tensor(values)
end

--- The weighted sum of what a hook gave as each pair's loss.
---@param hook string
---@param losses any
---@param examples rille.Example[]
---@return rille.Tensor
function M.weighted_sum(hook, losses, examples)
  return (checks.by_row(hook, losses, #examples, "pairs") * M.column(examples, "weight")):sum()
end

--- Counts in how some pairs' rewards compare. A tie is not a win.
---@param totals rille.Totals
---@param chosen rille.Tensor
---@param rejected rille.Tensor
function M.add_rewards(totals, chosen, rejected)
  totals:add_each("accuracy", chosen:gt(rejected))
  totals:add_each("margin", chosen - rejected)
  totals:add_each("chosen_reward", chosen)
  totals:add_each("rejected_reward", rejected)
end

return M
