local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local dumped
local function baseline()
  dumped = dumped or training.train("--dump", "--dump-values", "rl.loss")
  return dumped
end

local function parting(patch)
  local result = support.rille({ "compare", baseline(),
    (training.train("--dump", "--dump-values", "rl.loss", "--feature", training.patch(patch))) })
  lu.assertEquals(result.code, 1, result.stderr)
  return result.stdout
end

function T.test_equal_runs_compare_equal_and_have_an_untouched_runs_weights()
  lu.assertTrue(training.result(baseline()) == training.result(training.train()))
  local other = training.train("--dump-steps", "2")
  lu.assertEquals(fs.list(other .. "/dump"), { "step-000002.jsonl" })
  lu.assertStrContains(support.succeed({ "compare", baseline(), other }),
    ("equal in the metrics and samples of 2 steps, in %d dumped tensors, and in the final weights")
    :format(#runs.lines(other .. "/dump/step-000002.jsonl") - 1))
end

function T.test_a_change_shows_first_at_its_own_step_and_layer()
  lu.assertStrContains(parting([[hooks:wrap("model.layer", function(inner, layer, ...)
    local y = inner(layer, ...)
    return hooks.run.step == 2 and layer.index == 2 and y * 1.0000001 or y end)]]),
    "they part at step 2\n  A: model.layer output, layer 2, call 1 of the stage rollout\n")
end

function T.test_a_change_in_the_backward_pass_alone_shows_at_its_gradient()
  lu.assertStrContains(parting([[hooks:wrap("autograd.grad_ready", function(_, weight)
    if weight.name == "model.layers.0.mlp.up_proj.weight" then weight.grad = weight.grad * 2 end
    end)]]), "step 1\n  A: gradient of model.layers.0.mlp.up_proj.weight, layer 1, call 1 of the")
end

function T.test_saved_values_say_how_far_tensors_differ()
  lu.assertStrMatches(parting('hooks:wrap("rl.loss", function(inner, b) return inner(b) + 8 end)'),
    ".*A: rl.loss output, call 1.*values: (%d+) of %1 elements differ, by up to 8\n.*")
end

function T.test_a_step_that_fails_keeps_its_lines_and_a_resume_drops_them()
  local out = support.temp_path()
  local breaker = training.patch([[hooks:wrap("rl.ratio", function(inner, batch)
    return inner(batch) * (hooks.run.step == 2 and 0 / 0 or 1) end)]])
  support.refuse(training.arguments(out, "--dump", "--feature", breaker), 1, "step 2")
  lu.assertStrMatches(support.rille({ "compare", baseline(), out }).stdout,
    ".*they part at step 2\n.*B: rl.ratio output, [^\n]*\n[^\n]*nans %d+\n.*")
  support.succeed(training.arguments(out, "--resume", "--steps", 1))
  lu.assertEquals(fs.list(out .. "/dump"), { "step-000001.jsonl" })
end

return T
