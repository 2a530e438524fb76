local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local straight

function T.setUp()
  if straight == nil then
    straight = support.temp_path()
    support.succeed(runs.grpo(straight, "--steps=8"))
  end
end

local function assert_as_straight(out)
  runs.assert_same(out, straight)
  lu.assertTrue(runs.weights(out) == runs.weights(straight), "the weights differ")
end

function T.test_three_steps_and_then_five_equal_eight()
  local out = support.temp_path()
  support.succeed(runs.grpo(out, "--steps=3"))
  lu.assertFalse(runs.weights(out) == runs.weights(straight), "training changes nothing")
  support.succeed(runs.grpo(out, "--steps=8", "--resume"))
  assert_as_straight(out)
end

function T.test_a_step_given_up_for_a_signal_leaves_no_trace()
  local out = support.temp_path()
  local signal = runs.feature("signal", runs.before("run.poll",
    "if run.step == 4 then os.execute('kill -TERM $PPID') end"))
  support.refuse(runs.grpo(out, "--steps=8", "--feature", signal), 1, "SIGTERM")
  lu.assertEquals(runs.checkpoints(out), { 3 })
  support.succeed(runs.grpo(out, "--resume", "--no-signal"))
  assert_as_straight(out)
end

function T.test_a_feature_that_keeps_tensors_can_read_them_later_and_changes_nothing()
  local out = support.temp_path()
  local observer = runs.feature("observer", [[patch = function(hooks)
    local first
    hooks:wrap("rl.loss", function(inner, batch)
      local loss = inner(batch)
      first = first or { batch.logprobs, loss }
      print(first[1]:sum():item(), first[2]:sum():item())
      return loss
    end)
  end]])
  local lines = support.succeed(runs.grpo(out, "--steps=8", "--feature", observer))
  local first = lines:match("^.-\n")
  lu.assertEquals(lines, first:rep(math.max(8, #lines // #first)))
  assert_as_straight(out)
end

function T.test_a_live_change_that_raises_around_the_update_leaves_no_trace()
  for _, fault in ipairs({ "error('broke')", "inner(...) error('broke')" }) do
    local out = support.temp_path()
    local faulty = runs.feature("faulty", runs.before("train.update", fault))
    local operator = runs.feature("operator", runs.before("run.between",
      ("if run.step == 3 then run:enable(%q) end"):format(faulty)))
    local _, log = support.succeed(runs.grpo(out, "--steps=8", "--feature", operator))
    lu.assertStrContains(log, "repeating step 4")
    assert_as_straight(out)
  end
end

function T.test_a_feature_that_follows_other_options_may_be_off_on_resuming()
  local out = support.temp_path()
  support.succeed(runs.grpo(out, "--steps=3", "--reuse-mb=100"))
  support.succeed(runs.grpo(out, "--steps=8", "--resume", "--optimization-level=0"))
  assert_as_straight(out)
  support.refuse(runs.grpo(support.temp_path(), "--reuse-mb=100", "--optimization-level=0"), 2,
    "--reuse-mb belongs to the feature reuse-rollout")
end

function T.test_a_requeued_job_keeps_its_live_changes_and_reuses_as_an_unbroken_one()
  local operator = runs.feature("operator", runs.before("run.between",
    "if run.step == 1 and run.options.quantized_rollout then run:disable('quantized-rollout') end"))
  local function launch(out, signal_step)
    local signal = runs.feature("signal", runs.before("run.poll",
      ("if run.step == %d then os.execute('kill -USR1 $PPID') end"):format(signal_step)),
      out .. ".lua")
    return support.rille(runs.grpo(out, "--steps=8", "--resume", "--reuse-rollout",
      "--quantized-rollout", "--feature", operator, "--feature", signal)).code
  end
  local unbroken, out = support.temp_path(), support.temp_path()
  lu.assertEquals({ launch(unbroken, 0), launch(out, 3), launch(out, 6), launch(out, 0) },
    { 0, 1, 1, 0 })
  lu.assertStrContains(support.read(out .. "/metrics.jsonl"), '"logprob_gap":null')
  runs.assert_same(out, unbroken)
  lu.assertTrue(runs.weights(out) == runs.weights(unbroken), "the weights differ")
end

function T.test_an_update_that_is_not_finite_is_never_applied()
  local out = support.temp_path()
  local poison = runs.feature("poison", runs.before("train.reduce",
    "if run.step == 4 then local grad = (...)[1].grad grad:copy_from(grad / 0) end"))
  support.refuse(runs.grpo(out, "--steps=8", "--feature", poison), 1, "after step 3; saved")
  support.succeed(runs.grpo(out, "--resume", "--no-poison"))
  assert_as_straight(out)
end

return T
