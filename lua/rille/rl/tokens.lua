local errors = require("rille.errors")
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

--- Checks what a hook gave: for each sample a number, or a list with one for each token.
---@param hook string
---@param values any
---@param samples rille.Sample[]
---@return table<rille.Sample, number|number[]>
function M.by_sample(hook, values, samples)
  if type(values) ~= "table" or #values ~= #samples then
    errors.fail("the hook %s must give a list with an entry for each of the %d samples", hook, #samples)
  end
  local found = {}
  for i, sample in ipairs(samples) do
    local value = tensor.is_tensor(values[i]) and values[i]:to_table() or values[i]
    if type(value) ~= "number" and not (type(value) == "table" and #value == #sample.ids) then
      errors.fail("the hook %s must give sample %d a number, or a list of %d: one for each token",
        hook, i, #sample.ids)
    end
    found[sample] = value
  end
  return found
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
  local _ <close> = require("rille.autograd").no_grad()
  local scored = {}
  for _, part in ipairs(require("rille.engine.forest").split(samples, options.micro_batch_tokens)) do
    local _ <close> = tensor.scope()
    local flat, done = model:logprobs(part, { temperature = options.temperature }):to_list(), 0
    for _, sample in ipairs(part) do
      scored[#scored + 1], done = table.move(flat, done + 1, done + #sample.ids, 1, {}), done + #sample.ids
    end
  end
  return scored
end

return M
