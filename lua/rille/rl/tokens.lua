local autograd = require("rille.autograd")
local forest = require("rille.engine.forest")
local tensor = require("rille.tensor")

--- Values for each token of some samples, and the flat tensors that a loss reads.
---@class rille.rl.tokens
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

--- Scores samples with no gradient, within a budget of tokens at a time.
---@param model rille.Model
---@param samples rille.Sample[]
---@param options { temperature: number, micro_batch_tokens: integer }
---@return number[][] logprobs For each sample.
function M.score(model, samples, options)
  local _ <close> = autograd.no_grad()
  local scored = {}
  for _, part in ipairs(forest.split(samples, options.micro_batch_tokens)) do
    local _ <close> = tensor.scope()
    local flat, done = model:logprobs(part, { temperature = options.temperature }):to_list(), 0
    for _, sample in ipairs(part) do
      scored[#scored + 1] = table.move(flat, done + 1, done + #sample.ids, 1, {})
      done = done + #sample.ids
    end
  end
  return scored
end

return M
