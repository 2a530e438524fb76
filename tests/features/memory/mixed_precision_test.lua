local lu = require("luaunit")
local training = require("tests.support.training")
local T = {}

function T.test_the_gap_is_zero_and_the_gradient_near_that_of_f32()
  local _, mixed = training.train("--mixed-precision", "--steps", 3, "--kl-coef", 0.1)
  local _, plain = training.train("--steps", 3, "--kl-coef", 0.1)
  for _, line in ipairs(mixed) do
    lu.assertEquals(line.logprob_gap, 0)
  end
  lu.assertEquals(mixed[1].kl, 0)
  lu.assertTrue(mixed[3].kl > 0, "the bf16 copy did not follow the updates")
  lu.assertNotEquals(mixed[1].entropy, plain[1].entropy)
  lu.assertAlmostEquals(mixed[1].entropy, plain[1].entropy, 0.05)
end

function T.test_weights_that_were_bf16_give_the_same_first_update()
  local flags = { "--model", training.folder("qwen2"), "--steps", 1 }
  local mixed = training.train("--mixed-precision", table.unpack(flags))
  lu.assertTrue(training.result(mixed) == training.result((training.train(table.unpack(flags)))))
end

function T.test_updates_too_small_for_bf16_are_kept()
  local name = "model.layers.0.mlp.up_proj.weight"
  local before = training.weights(training.folder("qwen2"))[name]
  local out = training.train("--mixed-precision", "--model", training.folder("qwen2"), "--steps", 1,
    "--lr", 1e-6)
  local moved = (training.weights(out .. "/model")[name] - before):abs()
  lu.assertAlmostEquals(moved:mean():item(), 1e-6, 5e-8)
end

return T
