local files = require("rille.eplb.files")
local layouts = require("tests.support.layouts")
local loading = require("rille.models.loading")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local shares = require("rille.ranks.shares")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local GRPO = layouts.grpo("qwen3_moe")

-- Three prompts give the ranks unequal work. Rank 0 names an expert twice, and both have expert 1.
function T.test_it_samples_the_bits_of_one_rank_and_has_its_gradient_while_experts_move()
  local map = files.encode_map({ { { 1, 7, 7, 2, 4 }, { 0, 1, 3, 5, 6 } },
    { { 0, 1, 2, 3, 4 }, { 4, 5, 6, 7, 1 } } })
  local expected = layouts.run(GRPO, "1 rank", "--prompts-per-step", 3)
  local out = layouts.run(GRPO, "2 ranks, expert 2", "--prompts-per-step", 3, "--expert-map",
    support.temp_file(".json", map), "--rebalance-experts", "--rebalance-every", 1)
  layouts.assert_same_training(out, expected)
  local metrics = layouts.metrics(out)
  lu.assertEquals({ metrics[1].logprob_gap, metrics[2].logprob_gap }, { 0, 0 })
  lu.assertEquals(runs.lines(out .. "/samples.jsonl", "ids"),
    runs.lines(expected .. "/samples.jsonl", "ids"))
  lu.assertEquals(layouts.metrics(expected)[1].weight_memory - metrics[1].weight_memory,
    2 * 3 * (3 * 4 * 20))
  lu.assertTrue(metrics[1]["sent_bytes/rebalance"] > 0)
  layouts.assert_close_files(out .. "/model/model.safetensors",
    expected .. "/model/model.safetensors", "the weights")
end

local function sketch(family, axis)
  local mesh = require("rille.parallel.mesh").new({ expert = axis }, axis.degree, 1)
  return loading.sketch(loading.config_of(training.folder(family)), mesh)
end

function T.test_a_rank_keeps_its_part_of_the_experts_and_all_else()
  local _, weights = sketch("gpt_oss", { degree = 4 })
  for _, weight in ipairs(weights) do
    lu.assertEquals(select(2, shares.shape(weight.share)) * (weight.stack and 4 or 1),
      weight:numel(), weight.name)
  end
end

function T.test_layouts_and_maps_that_do_not_fit_are_refused_with_the_numbers()
  support.raises("needs a model with experts", sketch, "qwen3", { degree = 2 })
  support.raises("expert degree 3 does not divide the model's 8 experts; --expert-slots 9", sketch,
    "qwen3_moe", { degree = 3 })
  local whole = { { 0, 1 }, { 2, 3 } }
  for message, layers in pairs({
    ["is a map for 1 rank, and --expert-parallel is 2"] = { { { 0, 1, 2, 3 } } },
    ["has 1 layer, and the model 2 with experts"] = { whole },
    ["layer 1: no device has expert 2"] = { whole, { { 0, 1 }, { 1, 3 } } },
    ["experts are 0 to 3, and a device has 4"] = { whole, { { 0, 1 }, { 2, 4 } } },
  }) do
    support.raises(message, sketch, "gpt_oss",
      { degree = 2, map = support.temp_file(".json", files.encode_map(layers)) })
  end
end

return T
