local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local yaml = require("rille.yaml")
local T = {}

function T.test_the_folder_holds_options_metrics_and_samples()
  local out = support.temp_path()
  local _, log = support.succeed(runs.walk(out, "--steps", "2", "--lr", "1e-6"))
  local config = yaml.read(out .. "/config.yaml")
  lu.assertEquals({ config.pipeline, config.lr, config.seed }, { runs.WALK, 1e-6, 42 })
  local metrics = runs.lines(out .. "/metrics.jsonl")
  lu.assertEquals(json.keys(metrics[2]),
    { "step", "step_seconds", "stride_seconds", "distance", "reward", "style", "gap" })
  lu.assertIs(metrics[2].gap, json.null)
  lu.assertEquals(runs.lines(out .. "/samples.jsonl", "step"), { 1, 1, 2, 2 })
  lu.assertEquals(json.read(out .. "/run.json"),
    { format = 1, pipeline = "walk", status = "finished", step = 2 })
  lu.assertStrContains(log, "step 2/2  reward 0.000")
  lu.assertStrContains(log, "sample: \\x1b[2Jrow")
  lu.assertNil(log:find("[\27\r]"))
end

function T.test_config_yaml_runs_the_same_run_again()
  local out, again = support.temp_path(), support.temp_path()
  local feature = runs.feature("mark", "options = { sign = { default = 'a' } },"
    .. runs.before("run.step_end", "run:log('sign', config.sign)"))
  support.succeed(runs.walk(out, "--seed", "7", "--lr", "0.1", "--feature", feature, "--sign",
    "no"))
  support.succeed({ "run", out .. "/config.yaml", "--out", again })
  runs.assert_same(again, out)
  lu.assertEquals(runs.lines(again .. "/metrics.jsonl", "sign")[1], "no")
end

function T.test_without_out_each_run_gets_a_fresh_folder()
  local folder = support.temp_path()
  fs.make_folder(folder)
  local first = support.command({ fs.absolute(runs.WALK) })
  local second = support.command({ "run", "runs/walk-1/config.yaml" })
  lu.assertTrue(os.execute(("cd %s && (%s && %s) >log 2>&1"):format(folder, first, second)))
  lu.assertEquals(fs.list(folder .. "/runs"), { "walk-1", "walk-2" })
end

function T.test_a_run_that_never_took_a_step_leaves_nothing_in_the_way()
  local out = support.temp_path()
  support.refuse(runs.walk(out, "--lr", "101"), 2, "--lr is too large")
  support.refuse(runs.walk(out, "--data", "absent.jsonl"), 1, "absent.jsonl")
  support.refuse(runs.walk(out, "--feature",
    runs.feature("f", runs.before("walk.stride", "error()"))), 1)
  lu.assertFalse(fs.exists(out))
  local crash = runs.feature("crash", runs.before("walk.stride", "os.exit(9)"))
  support.refuse(runs.walk(out, "--feature", crash), 9)
  support.succeed(runs.walk(out))
end

function T.test_a_run_never_overwrites_or_shares_a_folder()
  local out, foreign = support.temp_path(), support.temp_path()
  support.succeed(runs.walk(out))
  local metrics = fs.read(out .. "/metrics.jsonl")
  support.refuse(runs.walk(out), 2, "already holds a run", "--resume")
  support.refuse({ "-e", "rille.run({})", "--out", out, "--resume" }, 2, "a run of walk")
  do
    local _ <close> = fs.lock(out .. "/.lock")
    support.refuse(runs.walk(out, "--resume", "--steps", "9"), 1, "in use")
  end
  lu.assertEquals(fs.read(out .. "/metrics.jsonl"), metrics)
  fs.make_folder(foreign .. "/checkpoints")
  support.refuse(runs.walk(foreign, "--resume"), 2, "no rille run")
  lu.assertEquals(fs.list(foreign), { "checkpoints" })
end

function T.test_step_end_can_add_metrics_save_and_stop()
  local out = support.temp_path()
  local feature = runs.feature("judge", runs.before("run.step_end",
    "run:log('twice', run.step * 2) do return ({ 'save', nil, 'stop' })[run.step] end"))
  support.succeed(runs.walk(out, "--feature", feature))
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "twice"), { 2, 4, 6 })
  lu.assertEquals(runs.checkpoints(out), { 1, 3 })
end

function T.test_the_loop_calls_its_hooks_in_order()
  local feature = runs.feature("trace", [[patch = function(hooks)
    for _, name in ipairs(hooks.names("run")) do
      hooks:wrap(name, function(inner, ...) io.write(name:sub(5), " ") return inner(...) end)
    end
  end]])
  lu.assertStrContains(support.succeed(runs.walk(support.temp_path(), "--steps=1", "--feature",
    feature)),
    "start between step_begin stage poll step_end metrics finish ")
end

return T
