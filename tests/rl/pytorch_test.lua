-- `rille grpo` against what PyTorch computed: see tests/peers/make_model_fixtures.py.
local forest = require("rille.engine.forest")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local safetensors = require("rille.safetensors")
local training = require("tests.support.training")
local T = {}

local function flat(lists)
  local all = {}
  for _, list in ipairs(lists) do
    table.move(list, 1, #list, #all + 1, all)
  end
  return all
end

local function check_step(metrics, updates)
  lu.assertEquals(#metrics.updates, #updates)
  local means = { loss = 0, grad_norm = 0, kl = 0, clip_fraction = 0 }
  for i, expected in ipairs(updates) do
    local actual = metrics.updates[i]
    lu.assertAlmostEquals(actual.logprobs, flat(expected.logprobs), 1e-4)
    lu.assertAlmostEquals(actual.entropies, flat(expected.entropies), 1e-4)
    lu.assertAlmostEquals(actual.loss, expected.loss, 1e-5)
    lu.assertAlmostEquals(actual.grad_norm / expected.grad_norm, 1, 1e-4)
    for name, sum in pairs(means) do
      means[name] = sum + expected[name] / #updates
    end
  end
  lu.assertAlmostEquals(metrics.loss, means.loss, 1e-5)
  lu.assertAlmostEquals(metrics.grad_norm / means.grad_norm, 1, 1e-4)
  lu.assertAlmostEquals(metrics.clip_fraction, means.clip_fraction, 1e-6)
  lu.assertEquals(metrics.logprob_gap, 0)
  return means.kl
end

local function check_tensors(folder, out, file)
  local expected = safetensors.load(folder .. "/" .. file)
  local gradients = safetensors.load(out .. "/gradients.safetensors")
  local before, after = training.weights(folder), training.weights(out .. "/model")
  lu.assertEquals(2 * #json.keys(before), #json.keys(expected))
  for name, weight in pairs(before) do
    training.assert_close(gradients[name], expected["grad." .. name], 2e-5, "gradient of " .. name)
    training.assert_close(after[name] - weight, expected["final." .. name] - weight, 2e-3,
      "change of " .. name)
  end
end

local function check_case(family, name)
  local folder = training.folder(family)
  local reference = json.read(folder .. "/reference.json")
  local case = reference.cases[name]
  local out, metrics = training.train("--model", folder, "--steps", 3, "--lr", reference.lr,
    "--lr-schedule", "constant", "--temperature", reference.temperature,
    "--updates-per-rollout", case.updates_per_rollout, "--kl-coef", case.kl_coef,
    "--entropy-coef", case.entropy_coef, "--weight-decay", case.weight_decay,
    "--feature", "tests/fixtures/rl/replay.lua")
  local advantages = {}
  for step, expected in ipairs(case.steps) do
    local kl = check_step(metrics[step], expected.updates)
    lu.assertAlmostEquals(case.kl_coef > 0 and metrics[step].kl or kl, kl, 1e-5)
    for _, sample in ipairs(forest.samples_of(reference.steps[step].groups)) do
      advantages[#advantages + 1] = sample.advantage
    end
  end
  lu.assertAlmostEquals(runs.lines(out .. "/samples.jsonl", "advantage"), advantages, 1e-12)
  check_tensors(folder, out, name == "default" and "reference.safetensors"
    or ("reference-%s.safetensors"):format(name))
end

for _, family in ipairs(training.FAMILIES) do
  T["test_three_updates_of_" .. family] = function() check_case(family, "default") end
end

function T.test_kl_entropy_decay_and_two_updates_a_rollout()
  check_case("llama", "regularised")
end

return T
