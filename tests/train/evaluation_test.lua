local evaluation = require("rille.train.evaluation")
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local HELD_OUT = { "--eval-data", "arithmetic", "--eval-limit", 3, "--pass-reward", 0.6 }

local function evaluate(model, ...)
  return training.output({ "eval", "--model", model, "--data", "arithmetic", "--limit", 3,
    "--reward", training.REWARD, "--max-new-tokens", 6, "--pass-reward", 0.6, "--threads", 1,
    ... })[1]
end

function T.test_it_leaves_no_trace_even_in_what_hooks_and_rewards_draw()
  local flags = { "--steps", 3, "--kl-coef", 0.1, "--reward", support.temp_file(".lua", [[
    return function() return rille.hooks.run.random:uniform() + math.random() end]]),
    "--feature", training.patch([[hooks:wrap("engine.sample", function(inner, ...)
      state.passes = (state.passes or 0) + 1
      hooks.run:log("passes", state.passes)
      return inner(...)
    end)]]) }
  local plain, before = training.train(table.unpack(flags))
  local out, after = training.train("--eval-data", "arithmetic", "--eval-limit", 2,
    "--eval-every", 1, "--keep-best", table.unpack(flags))
  lu.assertTrue(training.result(out) == training.result(plain))
  lu.assertEquals(fs.read(out .. "/samples.jsonl"), fs.read(plain .. "/samples.jsonl"))
  lu.assertEquals(after[3].passes, before[3].passes)
  lu.assertEquals(after[3]["eval/samples"], 8)
end

function T.test_it_logs_what_rille_eval_prints_at_the_start_when_due_and_at_the_end()
  local out, metrics = training.train("--steps", 3, "--eval-every", 2, "--limit", 1,
    "--eval-group-size", 3, table.unpack(HELD_OUT))
  lu.assertEquals({ metrics[1]["eval/rows"] or 0, metrics[2]["eval/rows"] }, { 0, 3 })
  for prefix, case in pairs({ ["eval_start/"] = { training.folder(), metrics[1] },
    ["eval/"] = { out .. "/model", metrics[3] } }) do
    for name, value in pairs(evaluate(case[1], "--group-size", 3)) do
      lu.assertEquals(case[2][prefix .. name], value, name)
    end
  end
end

function T.test_the_best_model_outlasts_worse_ones_and_resuming()
  local by_step = support.temp_file(".lua", [[return function(sample)
    return ({ 1, 3, 2, 2.5, 4 })[rille.hooks.run.step] + sample.ids[1] % 2 / 100 end]])
  local function train(out, steps)
    support.succeed(training.arguments(out, "--resume", "--steps", steps, "--reward", by_step,
      "--lr-schedule", "constant", "--eval-every", 1, "--keep-best", "--no-eval-at-start",
      table.unpack(HELD_OUT)))
    return json.read(out .. "/best/best.json").step, fs.read(out .. "/best/model.safetensors")
  end
  local out = support.temp_path()
  local step, second = train(out, 2)
  lu.assertTrue(step == 2 and second == training.result(out))
  fs.rename(out .. "/best", out .. "/.best.replaced") -- as a kill in mid-save leaves it
  local later, kept = train(out, 4)
  lu.assertTrue(later == 2 and kept == second)
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl")[2]["eval/reward"],
    json.read(out .. "/best/best.json").value)
  local last, replaced = train(out, 5)
  lu.assertTrue(last == 5 and replaced == training.result(out))
end

function T.test_the_name_of_a_task_or_a_part_does_not_decide_whether_less_is_better()
  for metric, is_less_better in pairs({ loss = true, mse = true, imputation_mae = true,
    ["test_loss/weather"] = true, ["mse/weather"] = true, reward = false, ["pass@8"] = false,
    ["accuracy/hearing_loss"] = false, ["reward/mse"] = false }) do
    lu.assertEquals(evaluation.is_less_better(metric), is_less_better, metric)
  end
end

function T.test_options_that_would_do_nothing_are_refused()
  for message, flags in pairs({
    ["--keep-best needs --eval-data"] = { "--keep-best" },
    ["--eval-group-size needs --eval-data"] = { "--eval-group-size", 2 },
    ["did you mean"] = { "--keep-best", "--best-metric", "rewad", table.unpack(HELD_OUT) },
  }) do
    support.refuse(training.arguments(support.temp_path(), table.unpack(flags)), 2, message)
  end
end

return T
