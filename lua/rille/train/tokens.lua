local autograd = require("rille.autograd")
local forest = require("rille.engine.forest")
local tables = require("rille.tables")
local tensor = require("rille.tensor")
local train_hooks = require("rille.train.hooks")

--- Values for each token of some samples, and the flat tensors that a loss reads.
---@class rille.train.tokens
local M = {}

--- How many of the samples' tokens the policy drew.
---@param samples rille.Sample[]
---@return integer
function M.count_live(samples)
  local count = 0
  for _, sample in ipairs(samples) do
    count = count + #sample.ids
    for _, mask in ipairs(sample.mask or {}) do
      count = count + mask - 1
    end
  end
  return count
end

--- One tensor with a value for each token of each sample.
---@param samples rille.Sample[]
---@param value_of fun(sample: rille.Sample, place: integer): number|number[]
---@param dtype? rille.Dtype
---@return rille.Tensor
function M.column(samples, value_of, dtype)
  local flat = {}
  for place, sample in ipairs(samples) do
    local value = value_of(sample, place)
    for i = 1, #sample.ids do
      flat[#flat + 1] = type(value) == "table" and value[i] or value
    end
  end
  return tensor.tensor(flat, dtype)
end

--- The columns of a batch that follow from its samples alone.
---@param samples rille.Sample[]
---@return table batch The start of a `rille.LossBatch`.
function M.batch(samples)
  return {
    samples = samples,
    mask = M.column(samples, function(sample) return sample.mask or 1 end),
    sample_index = M.column(samples, function(_, place) return place - 1 end, "i64"),
    rollout_logprobs = M.column(samples, function(sample) return sample.logprobs end),
    token_metrics = {},
    token_maxima = {},
  }
end

--- Adds to `lists` each sample's part of a tensor with a value for each of their tokens.
---@param flat rille.Tensor
---@param samples rille.Sample[]
---@param lists number[][]
---@return number[][] lists
function M.cut(flat, samples, lists)
  local values, done = flat:to_list(), 0
  for _, sample in ipairs(samples) do
    lists[#lists + 1] = table.move(values, done + 1, done + #sample.ids, 1, {})
    done = done + #sample.ids
  end
  return lists
end

--- Runs a model over samples with no gradient, within a budget of tokens at a time.
---@param samples rille.Sample[]
---@param budget integer
---@param pass fun(samples: rille.Sample[]): rille.Tensor
---@return number[][] values For each sample.
function M.compute(samples, budget, pass)
  local _ <close> = autograd.no_grad()
  local lists = {}
  for _, more in ipairs(train_hooks.forward_passes(forest.split(samples, budget), function(part)
    return M.cut(pass(part), part, {})
  end)) do
    tables.append(lists, more)
  end
  return lists
end

--- Scores samples with no gradient.
---@param model rille.Model
---@param samples rille.Sample[]
---@param options { temperature: number, micro_batch_tokens: integer }
---@param result? integer Which result of `model:logprobs` to give: 2 is the entropy.
---@return number[][] logprobs For each sample.
function M.score(model, samples, options, result)
  return M.compute(samples, options.micro_batch_tokens, function(part)
    return (select(result or 1, model:logprobs(part, { temperature = options.temperature })))
  end)
end

--- The values, of a list for each sample, that belong to tokens which the policy drew.
---@param samples rille.Sample[]
---@param lists number[][]
---@return number[]
function M.live_values(samples, lists)
  local values = {}
  for i, sample in ipairs(samples) do
    for at, value in ipairs(lists[i]) do
      values[#values + 1] = not (sample.mask and sample.mask[at] == 0) and value or nil
    end
  end
  return values
end

--- Weights that make a loss the mean over samples of the mean over each one's drawn tokens.
---@param samples rille.Sample[]
---@return number[]
function M.weigh_samples_equally(samples)
  local weights = {}
  for i, sample in ipairs(samples) do
    weights[i] = 1 / (#samples * math.max(1, M.count_live({ sample })))
  end
  return weights
end

return M
