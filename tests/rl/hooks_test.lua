-- Each hook of an RL step, patched through --feature.
local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function train(body, ...)
  return training.train("--feature", training.patch(body), ...)
end

local function replacing(hook, parameters, body)
  return ("hooks:replace(%q, function(%s) %s end)\n"):format(hook, parameters, body)
end

local function wrapping(hook, parameters, body)
  return ("hooks:wrap(%q, function(inner, %s) %s end)\n"):format(hook, parameters, body)
end

local function samples_of(out, field)
  return runs.lines(out .. "/samples.jsonl", field)
end

local EQUAL_REWARDS = support.temp_file(".lua", "return function() return 0.35 end")

function T.test_data_rows_can_make_rows()
  local out, metrics = train(replacing("data.rows", "count",
    'return { { question = "Made " .. count .. hooks.run.step, answer = "x" } }'),
    "--reward", support.temp_file(".lua", 'return function(s) return s.answer == "x" end'))
  lu.assertEquals(#samples_of(out), 8)
  lu.assertStrContains(samples_of(out, "prompt")[5], "user\nMade 22<|im_end|>")
  lu.assertEquals(metrics[2].reward, 1)
end

function T.test_data_prompt_can_read_rows_without_a_prompt()
  local out = train(replacing("data.prompt", "row", "return { 1, row.n }"), "--no-shuffle",
    "--data", training.data({ { n = 7 }, { n = 9 } }))
  lu.assertEquals({ samples_of(out)[4].prompt_ids, samples_of(out)[5].prompt_ids },
    { { 1, 7 }, { 1, 9 } })
end

function T.test_rl_rollout_can_change_the_groups()
  local out, metrics = train(wrapping("rl.rollout", "prompts", "return inner({ prompts[2] })"))
  lu.assertEquals({ #samples_of(out), metrics[2].logprob_gap }, { 8, 0 })
end

function T.test_rl_rollout_need_not_pass_on_rows_and_answers()
  local flags = { "--steps", 1, "--reward", support.temp_file(".lua",
    "return function(sample) return tonumber(sample.answer) + #sample.row.prompt end") }
  local _, plain = training.train(table.unpack(flags))
  local _, from_ids = train(wrapping("rl.rollout", "prompts",
    "return inner({ prompts[1].prompt_ids, prompts[2].prompt_ids })"), table.unpack(flags))
  local _, by_hand = train(replacing("rl.rollout", "prompts", [[
    for _, prompt in ipairs(prompts) do
      prompt.samples = { { ids = { 4 }, logprobs = { -1 }, text = "a", finish = "stop" } }
    end
    return prompts]]), table.unpack(flags))
  lu.assertEquals({ from_ids[1].reward, by_hand[1].reward }, { plain[1].reward, plain[1].reward })
  lu.assertEquals(by_hand[1].entropy, rille.json.null)
end

function T.test_the_logs_follow_samples_that_were_edited()
  local out, metrics = train(wrapping("rl.rollout", "prompts", [[
    local groups = inner({ prompts[1] })
    for _, sample in ipairs(groups[1].samples) do
      sample.ids, sample.logprobs, sample.mask = { 4, 5, 6 }, { -1, -1, -1 }, { 1, 0, 1 }
      sample.entropies, sample.prompt_ids = { 1, 50, 3, 70 }, { 2 }
    end
    return groups]]), "--steps", 1)
  lu.assertEquals({ metrics[1].entropy, samples_of(out)[1].prompt }, { 2, "<|im_end|>" })
end

function T.test_engine_sample_can_give_what_argmax_does()
  local out = train(replacing("engine.sample", "logits, draw",
    "return logits:narrow(2, 1, draw.vocabulary):argmax(2)"), "--steps", 1)
  local greedy = training.train("--temperature", 0, "--steps", 1)
  lu.assertEquals(samples_of(out, "ids"), samples_of(greedy, "ids"))
end

-- Every sample stops at its third token; the environment answers its first stop with 40 and 41.
local TWO_TURNS = wrapping("engine.sample", "logits, draw", [[
  local ids = inner(logits, draw):to_list()
  for i, sample in ipairs(draw.samples) do
    ids[i] = #sample.ids % 5 == 2 and 2 or math.max(ids[i], 3)
  end
  return rille.tensor(ids, "i32")]])
  .. replacing("rl.turn", "sample", "return #sample.ids == 3 and { 40, 41 } or nil")

function T.test_rl_turn_adds_tokens_that_are_context_but_not_trained_on()
  local out, metrics = train(TWO_TURNS .. wrapping("rl.loss", "batch", [[
    hooks.run:log("mask", batch.mask:narrow(1, 1, 8):to_list())
    return inner(batch) * 0 + 1 + 99 * (1 - batch.mask) * batch.logprobs]]))
  for _, sample in ipairs(samples_of(out)) do
    lu.assertEquals({ table.unpack(sample.ids, 3, 5) }, { 2, 40, 41 })
    lu.assertEquals({ sample.mask, sample.finish }, { { 1, 1, 1, 0, 0, 1, 1, 1 }, "stop" })
  end
  lu.assertEquals(metrics[1].mask, { 1, 1, 1, 0, 0, 1, 1, 1 })
  lu.assertAlmostEquals(metrics[1].loss, 1, 1e-6)
  lu.assertEquals({ metrics[1].completion_length, metrics[1].logprob_gap, metrics[1].grad_norm },
    { 6, 0, 0 })
end

function T.test_rl_reward_needs_no_reward_flag_and_may_leave_samples_unscored()
  local out = support.temp_path()
  support.succeed({ "grpo", "--model", training.folder(), "--steps", 1, "--max-new-tokens", 2,
    "--data", training.data({ { prompt = "Hi" } }), "--out", out, "--feature",
    training.patch(replacing("rl.reward", "groups",
      "for _, g in ipairs(groups) do g.samples[1].reward, g.samples[2].reward = 1, 4 end")) })
  local metrics = runs.lines(out .. "/metrics.jsonl")[1]
  lu.assertEquals({ metrics.reward, metrics.unscored }, { 2.5, 0.75 })
  lu.assertAlmostEquals(metrics.reward_std, math.sqrt(4.5), 1e-12)
end

function T.test_rl_select_can_drop_groups_and_draw_fresh_ones()
  local out, metrics = train(replacing("rl.select", "groups", [[
    state.rounds = (state.rounds or 0) + 1
    table.remove(groups)
    hooks.run:log("rounds", state.rounds)
    return groups, #groups < 3]]), "--limit", 1, "--steps", 1)
  local texts = {}
  for _, ids in ipairs(samples_of(out, "ids")) do
    texts[table.concat(ids, " ")] = true
  end
  lu.assertEquals({ metrics[1].rounds, #samples_of(out), #rille.json.keys(texts) }, { 3, 12, 12 })
end

function T.test_keeping_no_group_still_takes_a_step()
  local _, metrics = train(replacing("rl.select", "", "return {}"), "--kl-coef", 1)
  lu.assertEquals({ metrics[2].loss, metrics[2].grad_norm }, { 0, 0 })
end

function T.test_rl_advantage_can_give_a_value_for_each_token()
  local out, metrics = train(replacing("rl.advantage", "", [[
    return { { 1, 2, 3 }, rille.tensor({ 0, 0, 6 }), 4, 0 }]]),
    "--prompts-per-step", 1, "--min-new-tokens", 3, "--max-new-tokens", 3)
  lu.assertEquals(samples_of(out)[2].advantage, { 0, 0, 6 })
  lu.assertAlmostEquals(metrics[1].loss, -(6 + 6 + 12) / 12, 1e-6)
end

function T.test_rl_prepare_adds_columns_that_follow_their_samples_into_micro_batches()
  local _, metrics = train(replacing("rl.prepare", "samples", [[
    local ids, places = {}, {}
    for i, sample in ipairs(samples) do ids[i], places[i], sample.place = sample.ids, i, i end
    return { id = ids, place = places }]]) .. wrapping("rl.loss", "batch", [[
    local ids, places, index, at = batch.id:to_list(), batch.place:to_list(), batch.sample_index, 0
    for i, sample in ipairs(batch.samples) do
      for _, id in ipairs(sample.ids) do
        at = at + 1
        assert(ids[at] == id and places[at] == sample.place and index:to_list()[at] == i - 1)
      end
    end
    assert(batch.hidden:size(1) == at and #batch.entropy == at)
    hooks.run:log("batches", (hooks.run.metrics.batches or 0) + 1)
    return inner(batch)]]), "--micro-batch-tokens", 32)
  lu.assertTrue(metrics[1].batches > 2)
end

function T.test_rl_prepare_can_give_the_flat_tensor_of_logprobs()
  local _, metrics = train(replacing("rl.prepare", "samples",
    "return { teacher = hooks.run.models.policy:logprobs(samples) }") .. wrapping("rl.loss",
    "batch", "return inner(batch) * 0 + (batch.teacher - batch.logprobs):abs() + 1"),
    "--micro-batch-tokens", 32, "--stop", "e", "--max-new-tokens", 20, "--steps", 1)
  lu.assertAlmostEquals(metrics[1].loss, 1, 1e-6)
end

function T.test_a_patch_finds_gradients_when_every_group_was_skipped()
  for _, case in ipairs({ { "train.reduce", "given" }, { "train.update", "given.parameters" } }) do
    local _, metrics = train(wrapping(case[1], "given", ([[
      for _, weight in ipairs(%s) do weight.grad = weight.grad / 2 end
      return inner(given)]]):format(case[2])), "--reward", EQUAL_REWARDS)
    lu.assertEquals(metrics[2].grad_norm, 0)
  end
end

function T.test_a_group_that_needs_no_gradient_is_skipped_but_adamw_still_steps()
  local reward = support.temp_file(".lua",
    "return function(sample) return rille.current_run().step == 1 and sample.ids[1] or 0 end")
  local flags = { "--reward", reward, "--lr-schedule", "constant" }
  local skipped, metrics = training.train(table.unpack(flags))
  lu.assertEquals({ metrics[2].logprob_gap, metrics[2].grad_norm }, { rille.json.null, 0 })
  local computed, full = train(replacing("rl.needs_gradient", "", "return true"),
    table.unpack(flags))
  lu.assertEquals(full[2].logprob_gap, 0)
  lu.assertTrue(training.result(skipped) == training.result(computed))
  lu.assertTrue(training.result(skipped)
    ~= training.result(training.train("--steps", 1, table.unpack(flags))))
end

function T.test_a_loss_term_reaches_a_group_without_spread_through_rl_needs_gradient()
  local term = wrapping("rl.loss", "batch", "return inner(batch) - batch.logprobs")
  local _, metrics, log = train(term, "--reward", EQUAL_REWARDS)
  lu.assertEquals(metrics[1].grad_norm, 0)
  lu.assertStrContains(log, "rl.needs_gradient skipped them all")
  _, metrics, log = train(term .. replacing("rl.needs_gradient", "", "return true"),
    "--reward", EQUAL_REWARDS)
  lu.assertTrue(metrics[1].grad_norm > 1 and metrics[1].loss > 1)
  lu.assertNotStrContains(log, "warning: rl.loss")
  _, metrics = training.train("--reward", EQUAL_REWARDS, "--entropy-coef", 1)
  lu.assertAlmostEquals(metrics[1].loss, -metrics[1].entropy, 1e-5)
end

function T.test_only_a_patch_that_changes_the_loss_is_warned_of_skipped_groups()
  local half = replacing("rl.advantage", "", "return { 0, 0, 0, 0, 1, -1, 0, 0 }")
  lu.assertStrContains(select(3, train(half .. wrapping("rl.loss", "batch",
    "return inner(batch) - batch.logprobs"))), "patch rl.needs_gradient too")
  lu.assertNotStrContains(select(3, train(half .. wrapping("rl.loss", "batch",
    "return inner(batch)"))), "rl.needs_gradient")
end

-- One group, whose samples have `lengths`, and end with the stop token.
local function fixed_lengths(lengths, advantages)
  return replacing("engine.sample", "_, draw", ([[
    local ids = {}
    for i, sample in ipairs(draw.samples) do
      sample.length = sample.length or (%s)[i]
      ids[i] = #sample.ids + 1 == sample.length and 2 or 5 + #sample.ids
    end
    return rille.tensor(ids, "i32")]]):format(lengths))
    .. replacing("rl.advantage", "", "return " .. advantages)
end

local function one_group(body, ...)
  local out, metrics = train(body, "--prompts-per-step", 1, "--group-size", 2, "--steps", 1, ...)
  return metrics[1], out
end

function T.test_pitfall_1_the_stop_token_is_trained_on_though_it_is_the_pad_token()
  local metrics, out = one_group(fixed_lengths("{ 3, 5 }", "{ { 0, 0, 8 }, 0 }"))
  lu.assertEquals(samples_of(out, "ids"), { { 5, 6, 2 }, { 5, 6, 7, 8, 2 } })
  lu.assertEquals({ metrics.loss, metrics.completion_length }, { -1, 4 })
  lu.assertTrue(metrics.grad_norm > 0)
end

function T.test_pitfall_11_the_loss_is_one_mean_however_it_is_split()
  for _, budget in ipairs({ 1, 1000 }) do
    local metrics = one_group(fixed_lengths("{ 1, 3 }", "{ -4, 0 }"),
      "--micro-batch-tokens", budget)
    lu.assertEquals(metrics.loss, 1)
  end
end

function T.test_rl_token_weights_can_average_by_sample()
  local metrics = one_group(fixed_lengths("{ 1, 4 }", "{ -4, -1 }") .. replacing("rl.token_weights",
    "samples", "return { 0.5 / #samples[1].ids, 0.5 / #samples[2].ids }"))
  lu.assertEquals(metrics.loss, 2.5)
end

function T.test_rl_ratio_and_rl_clip_range_shape_the_surrogate()
  local body = fixed_lengths("{ 1, 3 }", "{ 1, -1 }")
    .. wrapping("rl.ratio", "batch", "return inner(batch) * 1.5")
  local metrics = one_group(body)
  lu.assertAlmostEquals({ metrics.loss, metrics.clip_fraction }, { (-1.2 + 4.5) / 4, 0.25 }, 1e-6)
  metrics = one_group(body .. wrapping("rl.clip_range", "...", "return (inner(...)), 0.28"))
  lu.assertAlmostEquals(metrics.loss, (-1.28 + 4.5) / 4, 1e-6)
  metrics = one_group(body, "--clip-range", 0.6)
  lu.assertAlmostEquals({ metrics.loss, metrics.clip_fraction }, { (-1.5 + 4.5) / 4, 0 }, 1e-6)
end

function T.test_rl_policy_loss_and_rl_kl_are_terms_of_the_loss()
  local metrics = one_group(replacing("rl.policy_loss", "batch", "return batch.logprobs * 0 + 3")
    .. replacing("rl.kl", "batch", "return batch.mask * 4"), "--kl-coef", 0.5)
  lu.assertAlmostEquals({ metrics.loss, metrics.kl }, { 5, 4 }, 1e-6)
end

function T.test_train_reduce_sees_whole_gradients_before_the_clip()
  local _, plain = training.train()
  local _, metrics = train(replacing("train.reduce", "parameters",
    "for _, weight in ipairs(parameters) do weight.grad = weight.grad * 2 end"))
  lu.assertEquals(metrics[1].grad_norm, 2 * plain[1].grad_norm)
end

function T.test_train_update_can_hold_the_weights_still()
  local out, metrics = train(replacing("train.update", "", "return 7"))
  lu.assertEquals(metrics[2].grad_norm, 7)
  lu.assertTrue(training.result(out) == training.result(training.train("--steps", 0)))
end

function T.test_run_step_end_can_save_and_stop()
  local out, metrics = train(replacing("run.step_end", "metrics",
    'return ({ "save", nil, "stop" })[metrics.step]'), "--steps", 9)
  lu.assertEquals({ #metrics, runs.checkpoints(out) }, { 3, { 1, 3 } })
  lu.assertTrue(fs.exists(out .. "/model/model.safetensors"))
end

function T.test_a_wrong_value_is_blamed_on_its_hook()
  for _, case in ipairs({
    { "data.rows", "return { 'Hi' }", "must give a table as entry 1 of its rows, not a string" },
    { "data.prompt", "return 'Hi'", "gives must be a list of token ids" },
    { "data.prompt", "return { 999 }", "gives holds 999, which is no token id" },
    { "rl.rollout", "", "must give a list of groups, not nil" },
    { "rl.rollout", "return { { prompt_ids = { 1 }, samples = { { ids = { 4 } } } } }",
      "must give each sample's logprobs a list of 1" },
    { "rl.rollout", "return { { prompt_ids = { 1 }, samples = { { ids = {}, logprobs = {} } } } }",
      "must give each sample its text" },
    { "rl.rollout", "return { { prompt_ids = { 1 }, samples = {} } }", "its prompt's row",
      "--reward", "arithmetic" },
    { "engine.sample", "return { 4 }", "must give a tensor of 8 token ids" },
    { "rl.reward", "return { 1, 0 }", "with each sample.reward set in place, not a list of 2" },
    { "rl.reward", "return { (...)[1] }", "the same groups" },
    { "rl.turn", "return 'Hi'", "must be a list of token ids", "--stop", "a" },
    { "rl.reward", "(...)[1].samples[1].reward = 0 / 0", "a finite number or nil" },
    { "rl.select", "return true", "must give a list of groups, not true" },
    { "rl.select", "return {}, true", "still wants more", "--max-new-tokens", 1, "--group-size", 2,
      "--prompts-per-step", 1 },
    { "rl.advantage", "return { 1 }", "for each of the 8 samples, not a list of 1" },
    { "rl.advantage", "return { 1, 1, 1 / 0, 1, 1, 1, 1, 1 }", "sample 3 a finite number" },
    { "rl.advantage", "return { {}, 1, 1, 1, 1, 1, 1, 1 }", "one for each token, not a list of 0" },
    { "rl.needs_gradient", "", "must give true or false, not nil" },
    { "rl.prepare", "return { extra = 1 }", "in its column extra" },
    { "rl.prepare", "return { logprobs = {} }", "cannot give a column logprobs" },
    { "rl.prepare", "return {}", "must give the column ref_logprobs", "--kl-coef", 1 },
    { "rl.token_weights", "return 0.5", "not 0.5" },
    { "rl.ratio", "return 1", "must give a tensor with a value for each of" },
    { "rl.clip_range", "return 0.2", "two tensors or numbers from 0 up, not nil" },
    { "rl.policy_loss", "return (...).logprobs:sum()", "not a tensor of shape []" },
    { "rl.loss", "return (...).hidden", "must give a tensor with a value for each of" },
    { "rl.loss", "return (...).logprobs / 0", "so no update was made" },
    { "train.update", "return 'done'", "must give the gradient's norm or nil, not a string" },
  }) do
    local feature = training.patch(replacing(case[1], "...", case[2]))
    support.refuse(training.arguments(support.temp_path(), "--feature", feature, "--max-new-tokens",
      case[1] == "rl.turn" and 200 or 4, table.unpack(case, 4)), 1, case[1], case[3])
  end
end

return T
