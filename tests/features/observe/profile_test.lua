local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

-- The rows of a table, by "stage/name" or by the stage's name.
local function rows_of(path)
  local rows, stage = {}, nil
  for line in fs.read(path):gmatch("\n([^\n]+)") do
    local name, row = line:sub(1, 28):match("^ *(.-) *$"), {}
    for figure in line:sub(29):gmatch("[%d.]+") do
      row[#row + 1] = tonumber(figure)
    end
    stage = line:find("^ ") and stage or name
    rows[line:find("^ ") and stage .. "/" .. name or name] =
      { calls = row[1], seconds = row[2], own = row[3], speed = row[5] }
  end
  return rows
end

function T.test_traces_only_the_chosen_step_and_changes_no_weight()
  local counter = training.patch([[hooks:wrap("run.stage", function(inner, ...)
    hooks.run:log("wrappers", #hooks.describe("op.erf").wrappers) return inner(...) end)]])
  local out, metrics, messages = training.train("--steps", 3, "--profile-steps", 2, "--feature",
    counter)
  lu.assertTrue(training.result(out) == training.result(training.train("--steps", 3)))
  lu.assertEquals({ metrics[1].wrappers, metrics[2].wrappers, metrics[3].wrappers }, { 0, 1, 0 })
  lu.assertEquals(fs.list(out .. "/profile"), { "step-000002.json", "step-000002.txt" })
  lu.assertStrContains(messages, "GFLOP/s")
  local rows, counts, open = rows_of(out .. "/profile/step-000002.txt"), {}, {}
  lu.assertEquals(rows["train/model.layer"].calls, 2)
  local events = json.read(out .. "/profile/step-000002.json").traceEvents
  table.sort(events, function(a, b) return a.ts < b.ts or a.ts == b.ts and a.dur > b.dur end)
  for _, event in ipairs(events) do
    while #open > 1 and open[#open] <= event.ts do
      open[#open] = nil
    end
    lu.assertTrue(event.ts + event.dur <= (open[#open] or math.huge) + 0.002, "ranges must nest")
    open[#open + 1], counts[event.name] = event.ts + event.dur, (counts[event.name] or 0) + 1
  end
  lu.assertEquals({ counts["step 2"], counts.rollout, counts["op.adamw"] }, { 1, 1, 20 })
  lu.assertEquals(counts["op.linear_input_grad"], rows["train/op.linear_input_grad"].calls)
end

function T.test_own_time_and_speed_follow_from_the_work()
  local out, script = support.temp_path(), support.temp_file(".lua", [[
    local sleep = require("rille.host.system").sleep
    local inner = rille.hooks.declare("mine.inner", "", function() sleep(0.06) end)
    local outer = rille.hooks.declare("mine.outer", "", function() sleep(0.02) inner() end)
    local run, layer = rille.run({}), rille.nn.linear(600, 500, { bias = false })
    rille.hooks.apply("memory", function(hooks)
      hooks:wrap("op.neg", function(_, x) return x end)
    end)
    run:loop(function()
      local x = rille.ones(4, 200, 600)
      x.requires_grad = true
      run:stage("wait", outer)
      run:stage("work", function() return -x end)
      run:stage("work", function() layer(x):sum():backward() end)
    end)]])
  support.succeed({ script, "--out", out, "--steps", 1, "--profile" })
  local rows = rows_of(out .. "/profile/step-000001.txt")
  local outer, inner = rows["wait/mine.outer"], rows["wait/mine.inner"]
  lu.assertNil(rows["work/op.neg"], "an op that a patch skips did no work")
  lu.assertTrue(outer.own >= 0.02 and inner.own >= 0.06)
  lu.assertAlmostEquals(outer.seconds, outer.own + inner.seconds, 2e-4)
  for _, op in ipairs({ "linear", "linear_input_grad", "linear_weight_grad" }) do
    local row = rows["work/op." .. op]
    local rounding = row.speed * 5e-5 + row.seconds * 0.05
    lu.assertAlmostEquals(row.speed * row.seconds, 2 * 800 * 600 * 500 / 1e9, 1.1 * rounding)
  end
end

function T.test_takes_the_two_steps_after_it_comes_on()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--feature", runs.feature("switcher",
    runs.before("run.between", 'if run.step == 2 then run:enable("profile") end'))))
  lu.assertEquals(fs.list(out .. "/profile"),
    { "step-000003.json", "step-000003.txt", "step-000004.json", "step-000004.txt" })
  support.refuse(runs.walk(support.temp_path(), "--profile-steps", "0"), 2, "--profile-steps must")
end

return T
