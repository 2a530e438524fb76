local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

function T.test_the_loss_and_its_gradient_match_values_worked_by_hand()
  local feature = dofile("features/rl/cispo.lua")
  local logprobs = rille.tensor({ -1, -2, -3 })
  logprobs.requires_grad = true
  local batch = { logprobs = logprobs, advantages = rille.tensor({ 2, -1, 1 }),
    old_logprobs = rille.tensor({ -1 - math.log(0.5), -2 - math.log(3), -3 - math.log(8) }) }
  require("rille.rl.hooks")
  local losses = training.with_patch(function(hooks)
    feature.patch(hooks, { cispo_max_ratio = 5 })
  end, rille.hooks.call, "rl.policy_loss", batch)
  -- The weights are 0.5, 3 and 5, and even the capped token keeps a gradient.
  lu.assertAlmostEquals(losses:to_list(), { 1, -6, 15 }, 1e-5)
  losses:sum():backward()
  lu.assertAlmostEquals(logprobs.grad:to_list(), { -1, 3, -5 }, 1e-5)
end

function T.test_it_has_the_gradient_of_grpo_until_a_ratio_is_clipped()
  lu.assertTrue(training.result(training.train("--cispo")) == training.result(training.train()))
  local _, grpo = training.train("--updates-per-rollout", 3)
  local _, cispo = training.train("--updates-per-rollout", 3, "--cispo")
  local _, capped = training.train("--updates-per-rollout", 3, "--cispo", "--cispo-max-ratio", 1.1)
  lu.assertTrue(grpo[1].clip_fraction > 0 and capped[1].clip_fraction > cispo[1].clip_fraction)
  lu.assertTrue(cispo[1].grad_norm > grpo[1].grad_norm)
end

function T.test_it_is_short_and_refuses_the_option_that_it_would_ignore()
  lu.assertTrue(select(2, fs.read("features/rl/cispo.lua"):gsub("\n", "")) < 25)
  support.refuse(training.arguments(support.temp_path(), "--cispo", "--clip-range", 0.1), 2,
    "--cispo-max-ratio")
end

return T
