-- The real model against transformers, before and after training.
local json = require("rille.json")
local lu = require("luaunit")
local python = require("tests.support.python")
local real_model = require("tests.support.real_model")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local PROMPTS = {
  { prompt = "What is 17 + 25?" },
  { prompt = "Écris une phrase sur la mer." },
  { prompt = ("A train leaves at 9:15 and covers 120 km in 1.5 hours. "):rep(12) .. "How fast?" },
}

local function generate(folder, ...)
  return training.output({ "generate", "--model", folder, "--data", training.data(PROMPTS),
    "--max-new-tokens", 24, ... })
end

-- Rows go to transformers as ids, since its tokenizer for this model skips the step for digits.
local function compare(folder)
  local sampled = generate(folder, "--temperature", 0.7)
  local greedy, rows = generate(folder, "--temperature", 0), training.data(sampled)
  local expected = runs.lines(support.temp_file(".jsonl", python("tests/peers/reference_model.py",
    folder, rows, "--max-new-tokens", 24, "--temperature", 0.7)))
  local scored = training.output({ "score", "--model", folder, "--data", rows,
    "--temperature", 0.7 })
  lu.assertEquals(#expected, #PROMPTS)
  for i, line in ipairs(expected) do
    lu.assertEquals(scored[i].logprobs, sampled[i].logprobs)
    lu.assertAlmostEquals(sampled[i].logprobs, line.logprobs, 1e-3)
    lu.assertEquals({ greedy[i].ids, greedy[i].text }, { line.greedy_ids, line.greedy_text })
    lu.assertAlmostEquals(greedy[i].logprobs, line.greedy_logprobs, 1e-3)
  end
  return sampled
end

function T.test_the_model_and_its_exports_match_transformers()
  local before, out, rounded = compare(real_model()), support.temp_path(), support.temp_path()
  support.succeed({ "run", "configs/demo.yaml", "--steps", 1, "--lr", 1e-4, "--out", out })
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "logprob_gap"), { 0 })
  lu.assertNotEquals(compare(out .. "/model"), before)
  support.succeed({ "export", out, "--out", rounded, "--export-dtype", "bf16" })
  lu.assertEquals(json.read(rounded .. "/config.json").torch_dtype, "bfloat16")
  lu.assertNotEquals(compare(rounded), before)
end

function T.test_the_gsm8k_recipe_takes_steps_on_the_real_data()
  local out = support.temp_path()
  support.succeed({ "run", "configs/gsm8k.yaml", "--model", real_model(), "--out", out,
    "--data", support.real_data("gsm8k/train.jsonl"), "--steps", 2, "--prompts-per-step", 1,
    "--group-size", 4, "--max-new-tokens", 48, "--entropy-coef", 1e-3, "--no-reuse-rollout" })
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "logprob_gap"), { 0, 0 })
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "unscored"), { 0, 0 })
  lu.assertStrContains(runs.lines(out .. "/samples.jsonl", "prompt")[1], "system\nSolve the")
end

return T
