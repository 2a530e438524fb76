local forest = require("rille.engine.forest")
local lu = require("luaunit")
local training = require("tests.support.training")
local T = {}

local function samples_with(prompt, ...)
  local samples = {}
  for i, length in ipairs({ ... }) do
    samples[i] = { prompt_ids = prompt, ids = training.ids(length, i) }
  end
  return samples
end

local function take_gradients(model)
  local gradients = {}
  for _, weight in ipairs(model:parameters()) do
    gradients[weight.name], weight.grad = weight.grad:contiguous(), nil
  end
  return gradients
end

for _, family in ipairs(training.FAMILIES) do
  T["test_a_shared_prompt_equals_separate_rows_in_" .. family] = function()
    local model = rille.load(training.folder(family))
    local samples, separate = samples_with(training.ids(37), 1, 20, 5, 0, 33), {}
    lu.assertEquals(forest.for_scoring(model, samples).tokens, 37 + 19 + 4 + 32)
    local logprobs, entropy = model:logprobs(samples)
    local loss = (logprobs * logprobs + entropy):sum()
    loss:backward()
    local shared = take_gradients(model)
    for _, sample in ipairs(samples) do
      local own, own_entropy = model:logprobs({ sample })
      table.move(own:to_list(), 1, #sample.ids, #separate + 1, separate)
      loss = (own * own + own_entropy):sum()
      loss:backward()
    end
    lu.assertEquals(logprobs:to_list(), separate)
    for name, gradient in pairs(take_gradients(model)) do
      training.assert_close(shared[name], gradient, 1e-5, name)
    end
  end
end

function T.test_a_group_is_split_only_if_it_cannot_fit_whole()
  local groups = {
    { samples = samples_with(training.ids(10), 5, 5) },
    { samples = samples_with(training.ids(11), 5, 30, 5, 5) },
  }
  local function sizes(budget)
    local found = {}
    for i, batch in ipairs(forest.split(forest.samples_of(groups), budget)) do
      found[i] = #batch
    end
    return found
  end
  lu.assertEquals(sizes(76), { 6 })
  lu.assertEquals(sizes(75), { 2, 4 })
  lu.assertEquals(sizes(21), { 2, 1, 1, 2 })
  lu.assertEquals(sizes(1), { 1, 1, 1, 1, 1, 1 })
end

return T
