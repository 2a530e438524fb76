local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local EOS, PROMPT = 2, training.ids(5)
local model = rille.load(training.folder())

local function first_sample(options, prompt)
  return model:generate({ prompt or PROMPT }, options)[1].samples[1]
end

-- Runs `action` while the model's logits are `values`, and -100 for the tokens not named there.
local function with_logits(of, values, action, ...)
  local row = {}
  for id = 0, #of.head - 1 do
    row[id + 1] = values[id] or -100
  end
  return training.with_patch(function(hooks)
    hooks:replace("engine.logits", function(_, batch)
      return rille.tensor({ row }):expand(#batch.rows, #row):contiguous()
    end)
  end, action, ...)
end

-- The sample of a model that says `text`, token by token, and then stops.
local function saying(text, options)
  local script = model.tokenizer:encode(text)
  return training.with_patch(function(hooks)
    hooks:replace("engine.sample", function(_, draw)
      return rille.tensor({ script[#draw.samples[1].ids + 1] or EOS }, "i32")
    end)
  end, first_sample, options)
end

-- The share of each token among many first tokens.
local function shares(values, options)
  options.group_size, options.max_new_tokens, options.seed = 2000, 1, 1
  local counts = {}
  local samples = with_logits(model, values, model.generate, model, { { 5 } }, options)[1].samples
  for _, sample in ipairs(samples) do
    counts[sample.ids[1]] = (counts[sample.ids[1]] or 0) + 1 / #samples
  end
  return counts
end

local THREE = { [10] = math.log(0.5), [11] = math.log(0.3), [12] = math.log(0.2) }

function T.test_tokens_are_drawn_as_often_as_the_options_say()
  lu.assertAlmostEquals(shares(THREE, {}), { [10] = 0.5, [11] = 0.3, [12] = 0.2 }, 0.035)
  lu.assertAlmostEquals(shares(THREE, { temperature = 0.5 }),
    { [10] = 25 / 38, [11] = 9 / 38, [12] = 4 / 38 }, 0.035)
  for _, options in ipairs({ { top_k = 2 }, { top_p = 0.75 }, { min_p = 0.5 } }) do
    lu.assertAlmostEquals(shares(THREE, options), { [10] = 0.625, [11] = 0.375 }, 0.035)
  end
  lu.assertAlmostEquals(shares(THREE, { temperature = 0 }), { [10] = 1 }, 1e-9)
end

function T.test_pitfall_6_logprobs_use_the_temperature_and_greedy_uses_1()
  local logits = { [10] = 2, [11] = 1, [12] = 0 }
  for temperature, expected in pairs({ [0.5] = -0.142932, [0] = -0.407606 }) do
    local options = { temperature = temperature, top_k = 1, max_new_tokens = 1 }
    local sample = with_logits(model, logits, first_sample, options)
    lu.assertAlmostEquals(sample.logprobs, { expected }, 1e-6)
  end
end

function T.test_pitfall_7_logprobs_come_before_top_p()
  local options = { top_p = 0.75, max_new_tokens = 30, seed = 1 }
  local sample = with_logits(model, THREE, first_sample, options)
  for i, id in ipairs(sample.ids) do
    lu.assertAlmostEquals(sample.logprobs[i], THREE[id], 1e-6)
  end
  lu.assertEquals(#sample.ids, 30)
end

function T.test_pitfall_5_output_rows_without_a_token_are_never_drawn_or_counted()
  local wide = rille.load(training.folder("qwen2"))
  lu.assertEquals({ #wide.head, wide.vocabulary }, { 280, 271 })
  local logits = { [268] = 0, [269] = 0, [270] = 0, [271] = 0 }
  local options = { max_new_tokens = 60, seed = 1 }
  local sample = with_logits(wide, logits, wide.generate, wide, { PROMPT }, options)[1].samples[1]
  lu.assertEquals(math.max(table.unpack(sample.ids)), 270)
  lu.assertAlmostEquals(sample.logprobs[60], -1.098612, 1e-6)
  rille.no_grad(function() wide.head:copy_from(rille.zeros(280, 36)) end)
  lu.assertAlmostEquals(wide:logprobs({ sample }):max():item(), -math.log(271), 1e-6)
end

function T.test_pitfall_8_no_cache_outlives_an_update()
  local live, options = rille.load(training.folder()), { seed = 3, max_new_tokens = 8 }
  local before = live:generate({ PROMPT }, options)
  live:logprobs(before):sum():backward()
  rille.optim.adamw(live, { lr = 0.01 }):step()
  local folder = support.temp_path()
  live:save(folder)
  local fresh, after = rille.load(folder), live:generate({ PROMPT }, options)
  lu.assertNotEquals(after, before)
  lu.assertEquals(after, fresh:generate({ PROMPT }, options))
  lu.assertEquals(live:logprobs(before):to_list(), fresh:logprobs(before):to_list())
end

function T.test_a_stop_token_is_in_the_ids_and_not_in_the_text()
  local sample = saying("a+b", {})
  lu.assertEquals({ #sample.ids, sample.ids[4], sample.text, sample.finish },
    { 4, EOS, "a+b", "stop" })
  lu.assertEquals(saying("a+b", { max_new_tokens = 4 }).finish, "stop")
  lu.assertEquals(saying("a+b", { max_new_tokens = 3 }).finish, "length")
  for _, token in ipairs({ "+", model.tokenizer:token_id("+") }) do
    sample = saying("a+b", { stop_ids = { token } })
    lu.assertEquals({ #sample.ids, sample.text, sample.finish }, { 2, "a", "stop" })
  end
  support.raises("a+b is neither an id nor one token", first_sample, { stop_ids = { "a+b" } })
end

function T.test_a_stop_string_may_span_tokens_and_characters()
  lu.assertEquals(saying("x</y</z>rest", { stop = { "never", "</z>" } }).text, "x</y</z>")
  lu.assertEquals(saying("aaab.", { stop = { "aab" } }).text, "aaab")
  lu.assertEquals(saying("1é2€3", { stop = { "€" } }).text, "1é2€")
  lu.assertEquals(saying("a.b%c", { stop = { "%" } }).text, "a.b%")
  lu.assertEquals(saying("1;2;3;4", { stop = { ";" }, min_new_tokens = 3 }).text, "1;2;")
end

function T.test_min_new_tokens_holds_back_every_stop_token()
  local options = { min_new_tokens = 4, stop_ids = { 11 }, temperature = 0 }
  local sample = with_logits(model, { [EOS] = 9, [11] = 8, [10] = 0 }, first_sample, options)
  lu.assertEquals(sample.ids, { 10, 10, 10, 10, EOS })
end

function T.test_a_sample_ends_with_the_context()
  local options = { min_new_tokens = 20, max_new_tokens = 20 }
  local sample = first_sample(options, training.ids(model.context - 3))
  lu.assertEquals({ #sample.ids, sample.finish }, { 3, "length" })
  lu.assertEquals(model:logprobs({ sample }):to_list(), sample.logprobs)
  support.raises("prompt 1 has 512 tokens", first_sample, options, training.ids(512))
end

function T.test_a_stream_is_named_by_seed_step_prompt_and_index()
  local seen = {}
  local function add(prompts, seed, step)
    local options = { seed = seed, step = step, group_size = 2, max_new_tokens = 40 }
    for _, group in ipairs(with_logits(model, THREE, model.generate, model, prompts, options)) do
      for _, sample in ipairs(group.samples) do
        seen[table.concat(sample.ids, " ")] = true
      end
    end
    return #rille.json.keys(seen)
  end
  lu.assertEquals(add({ PROMPT, PROMPT, { 5 } }, 1, 1), 6)
  lu.assertEquals(add({ { 5 }, PROMPT }, 1, 1), 6)
  lu.assertEquals(add({ PROMPT }, 2, 1), 8)
  lu.assertEquals(add({ PROMPT }, 1, 2), 10)
  lu.assertEquals({ add({ PROMPT }), add({ PROMPT }) }, { 12, 14 })
end

function T.test_a_turn_that_does_not_fit_ends_the_sample_by_length()
  local function adding(count)
    return function() return training.ids(count) end
  end
  local sample = saying("ab", { turn = adding(600) })
  lu.assertEquals({ #sample.ids, sample.finish }, { 3, "length" })
  sample = saying("ab", { turn = adding(2), max_new_tokens = 5 })
  lu.assertEquals({ sample.mask, sample.finish }, { { 1, 1, 1, 0, 0, 1, 0, 0, 1 }, "length" })
end

function T.test_text_messages_and_ids_are_one_prompt()
  local options = { seed = 1, max_new_tokens = 4 }
  local expected = model:generate("Hi", options)
  local messages = { { role = "user", content = "Hi" } }
  for _, prompt in ipairs({ "Hi", messages, expected[1].prompt_ids }) do
    lu.assertEquals(model:generate({ prompt }, options), expected)
  end
  lu.assertEquals(model:generate({}, options), {})
end

function T.test_wrong_options_and_prompts_are_named()
  support.raises("has no option max_tokens", first_sample, { max_tokens = 3 })
  support.raises("temperature must be 0, or from", first_sample, { temperature = 1e-40 })
  support.raises("top_p cannot be 0", first_sample, { top_p = 0 })
  support.raises("stop must be a list", first_sample, { stop = "x" })
  support.raises("stop must be a list", first_sample, { stop = { 1 } })
  support.raises("prompt 1 holds 271, which is no token id", first_sample, {}, { 5, 271 })
  support.raises("prompt 1 has no tokens", first_sample, {}, {})
end

return T
