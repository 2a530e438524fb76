local hooks = require("rille.hooks")
local lu = require("luaunit")
local random = require("rille.random")
local training = require("tests.support.training")
local T = {}

local computed

function T.setUp()
  hooks.apply("prefix-cache", dofile("features/rollout/prefix_cache.lua").patch)
  hooks.apply("counter", function(patcher)
    patcher:wrap("engine.logits", function(inner, model, batch)
      computed = computed + batch.tokens
      return inner(model, batch)
    end)
  end)
end

function T.tearDown()
  hooks.undo("prefix-cache")
  hooks.undo("counter")
end

local function generate(model, prompts, options)
  computed = 0
  return model:generate(prompts, options or { seed = 1, max_new_tokens = 1 })
end

local function prompt_of(shared, own, first)
  local ids = {}
  for i = 1, shared + own do
    ids[i] = i <= shared and i or first + i - shared
  end
  return ids
end

function T.test_whole_pages_of_a_common_start_are_computed_once()
  local model = rille.load(training.folder())
  generate(model, { prompt_of(40, 5, 100), prompt_of(40, 5, 110), prompt_of(20, 5, 120) })
  lu.assertEquals(computed, 45 + (45 - 32) + (25 - 16))
  generate(model, { prompt_of(40, 5, 100), prompt_of(40, 5, 130) })
  lu.assertEquals(computed, 1 + (45 - 32))
end

function T.test_an_update_empties_it()
  local model, prompts = rille.load(training.folder()), { prompt_of(40, 5, 100) }
  local before = generate(model, prompts)
  local optimizer = rille.optim.adamw(model, { lr = 0.01 })
  model:logprobs(before):sum():backward()
  optimizer:step()
  local after = generate(model, prompts)
  lu.assertEquals(computed, 45)
  hooks.undo("prefix-cache")
  lu.assertEquals(after, generate(model, prompts))
  lu.assertNotEquals(after[1].samples[1].logprobs, before[1].samples[1].logprobs)
end

function T.test_samples_are_the_same_bits_under_any_budget()
  local model, stream, calls = rille.load(training.folder("qwen2")), random.stream("prefixes"), {}
  for i = 1, 12 do
    local prompts = {}
    for j = 1, stream:integer(1, 5) do
      prompts[j] = prompt_of(stream:integer(0, 70), stream:integer(1, 20), stream:integer(100, 102))
    end
    local options = { seed = i, group_size = 2, max_new_tokens = 20,
      max_batch = stream:integer(1, 8), prefill_tokens = stream:integer(5, 90),
      cache_mb = i <= 6 and 0.05 or 1 }
    calls[i] = { prompts = prompts, options = options, groups = generate(model, prompts, options) }
  end
  hooks.undo("prefix-cache")
  for _, call in ipairs(calls) do
    lu.assertEquals(call.groups, generate(model, call.prompts, call.options))
  end
end

function T.test_a_call_that_failed_leaves_nothing_behind()
  local model, prompts = rille.load(training.folder()), { prompt_of(40, 5, 100) }
  hooks.apply("broken", function(patcher)
    patcher:replace("model.layer", function() error("no") end)
  end)
  lu.assertErrorMsgContains("no", generate, model, prompts)
  hooks.undo("broken")
  generate(model, prompts)
  lu.assertEquals(computed, 45)
end

return T
