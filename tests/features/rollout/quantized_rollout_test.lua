local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

function T.test_the_gap_is_small_and_stays_so_as_the_weights_move()
  local _, metrics = training.train("--quantized-rollout", "--steps", 6, "--lr", 0.01)
  for _, line in ipairs(metrics) do
    lu.assertTrue(line.logprob_gap > 1e-4 and line.logprob_gap < 0.2, line.logprob_gap)
    lu.assertTrue(math.abs(math.log(line.importance_weight_max)) <= line.logprob_gap + 1e-6)
    lu.assertEquals(line.clip_fraction, 0)
  end
end

function T.test_the_training_weights_are_untouched()
  local quantized = training.train("--quantized-rollout", "--lr", 0)
  lu.assertTrue(training.result(quantized) == training.result((training.train("--steps", 0))))
end

function T.test_generate_takes_it_too()
  local function first_logprob(...)
    return training.output({ "generate", "--model", training.folder(), "--data", "arithmetic",
      "--limit", 1, "--temperature", 0, "--max-new-tokens", 1, ... })[1].logprobs[1]
  end
  local exact, quantized = first_logprob(), first_logprob("--quantized-rollout")
  lu.assertAlmostEquals(quantized, exact, 0.05)
  lu.assertNotEquals(quantized, exact)
  lu.assertNotEquals(first_logprob("--quantized-rollout", "--no-quantize-head"), quantized)
end

function T.test_a_command_that_does_not_sample_refuses_it()
  support.refuse({ "score", "--model", training.folder(), "--data", "arithmetic",
    "--quantized-rollout" }, 2, "changes only sampling")
end

return T
