-- However samples are batched, chunked and made to wait, they are the same bits.
local forest = require("rille.engine.forest")
local lu = require("luaunit")
local training = require("tests.support.training")
local T = {}

local PROMPTS = {}
for i, length in ipairs({ 1, 2, 16, 17, 18, 45, 70 }) do
  PROMPTS[i] = training.ids(length)
end

-- A tenth of the tokens end a sample, so that lengths differ.
local STOPS = {}
for id = 10, 270, 10 do
  STOPS[#STOPS + 1] = id
end

-- Samples with `changes` to the options. Also gives what the passes did.
local function generate(model, prompts, changes)
  local options = { seed = 7, group_size = 3, max_new_tokens = 40, min_new_tokens = 3,
    temperature = 0.8, top_p = 0.95, stop_ids = STOPS }
  for name, value in pairs(changes or {}) do
    options[name] = value
  end
  local work = { tokens = 0, widest = 0, most_samples = 0, cache_bytes = 0 }
  local groups = training.with_patch(function(hooks)
    hooks:wrap("engine.logits", function(inner, _, batch)
      local logits, bytes = inner(model, batch), 0
      for _, held in pairs(batch.cache.layers) do
        bytes = bytes + 4 * (held[1]:numel() + held[2]:numel())
      end
      work.tokens, work.widest = work.tokens + batch.tokens, math.max(work.widest, batch.tokens)
      work.most_samples = math.max(work.most_samples, #batch.samples)
      work.cache_bytes = math.max(work.cache_bytes, bytes)
      return logits
    end)
  end, model.generate, model, prompts, options)
  return forest.samples_of(groups), work
end

-- Each prompt once, and each sample's tokens but its last, which nothing follows.
local function least_work(samples)
  local tokens = 0
  for _, prompt in ipairs(PROMPTS) do
    tokens = tokens + #prompt - 1
  end
  for _, sample in ipairs(samples) do
    tokens = tokens + #sample.ids
  end
  return tokens
end

local function each_family(name, check)
  for _, family in ipairs(training.FAMILIES) do
    T[("test_%s_in_%s"):format(name, family)] = function()
      local model = rille.load(training.folder(family))
      check(model, generate(model, PROMPTS))
    end
  end
end

each_family("a_sample_is_the_same_alone", function(model, expected)
  for i, prompt in ipairs(PROMPTS) do
    lu.assertEquals(generate(model, { prompt }, { group_size = 1 })[1], expected[3 * i - 2])
  end
  local swapped = generate(model, { PROMPTS[7], PROMPTS[1] })
  lu.assertEquals({ swapped[2], swapped[6] }, { expected[20], expected[3] })
end)

each_family("training_sees_the_sampled_logprobs", function(model, samples)
  local logprobs, entropies = {}, {}
  for _, sample in ipairs(samples) do
    table.move(sample.logprobs, 1, #sample.ids, #logprobs + 1, logprobs)
    table.move(sample.entropies, 1, #sample.ids, #entropies + 1, entropies)
  end
  local scored, entropy = model:logprobs(samples, { temperature = 0.8 })
  lu.assertEquals(scored:to_list(), logprobs)
  lu.assertEquals(entropy:to_list(), entropies)
end)

each_family("threads_change_nothing", function(model, expected)
  local threads = rille.device.threads()
  local _ <close> = require("rille.cleanup")(function() rille.device.threads(threads) end)
  for count = 1, 2 do
    rille.device.threads(count)
    lu.assertEquals((generate(model, PROMPTS)), expected)
  end
end)

each_family("a_finished_sample_costs_nothing_more", function(_, samples, work)
  local shortest, longest = math.huge, 0
  for _, sample in ipairs(samples) do
    shortest, longest = math.min(shortest, #sample.ids), math.max(longest, #sample.ids)
  end
  lu.assertTrue(longest > 4 * shortest)
  lu.assertEquals(work.tokens, least_work(samples))
end)

each_family("max_batch_changes_nothing", function(model, expected)
  for _, size in ipairs({ 1, 2, 5 }) do
    local samples, work = generate(model, PROMPTS, { max_batch = size })
    lu.assertEquals(samples, expected)
    lu.assertEquals({ work.most_samples, work.tokens }, { size, least_work(samples) })
  end
end)

each_family("prefill_tokens_changes_nothing", function(model, expected)
  for _, budget in ipairs({ 1, 7, 16, 33 }) do
    local samples, work = generate(model, PROMPTS, { prefill_tokens = budget })
    lu.assertEquals(samples, expected)
    lu.assertEquals({ work.widest, work.tokens }, { budget, least_work(samples) })
  end
end)

each_family("a_full_cache_changes_nothing", function(model)
  local long = { min_new_tokens = 36 }
  local expected, free = generate(model, PROMPTS, long)
  for _, megabytes in ipairs({ 0.07, 0.1, 0.2 }) do
    lu.assertTrue(free.cache_bytes > megabytes * 2 ^ 20)
    long.cache_mb, long.prefill_tokens = megabytes, megabytes == 0.1 and 9 or nil
    local samples, work = generate(model, PROMPTS, long)
    lu.assertEquals(samples, expected)
    lu.assertTrue(work.tokens > least_work(samples), "no sample was computed again")
    lu.assertTrue(work.cache_bytes <= megabytes * 2 ^ 20, work.cache_bytes .. " bytes")
  end
end)

function T.test_a_cache_too_small_for_one_sample_runs_one_at_a_time()
  local model = rille.load(training.folder())
  local samples, work = generate(model, PROMPTS, { cache_mb = 1e-6 })
  lu.assertEquals(samples, (generate(model, PROMPTS)))
  lu.assertEquals(work.most_samples, 1)
end

return T
