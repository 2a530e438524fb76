local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local out

function T.setUp()
  out = support.temp_path()
end

-- A feature that does what an attached user would: `script[n]` runs once, after step n.
local function operator(script, hook)
  local cases, marks = {}, support.temp_path()
  for step, code in pairs(script) do
    cases[#cases + 1] = ("if run.step == %d and rille.fs.make_folder(%q) then %s end")
      :format(step, marks .. "/" .. step, code)
  end
  return runs.feature("operator", runs.before(hook or "run.between", table.concat(cases, " ")))
end

local function marker(expression, path)
  return runs.feature("mark", "options = { factor = { default = 1 } }, state = { calls = 0 },"
    .. runs.before("run.step_end",
      ("state.calls = state.calls + 1 run:log('mark', %s)"):format(expression)),
    path)
end

local function marks()
  return runs.lines(out .. "/metrics.jsonl", "mark")
end

local function assert_undisturbed(weight)
  local expected = support.temp_path()
  lu.assertEquals(weight, (support.succeed(runs.walk(expected))))
  runs.assert_same(out, expected)
end

function T.test_enable_set_reload_and_disable_show_at_the_next_step()
  local mark, edited = marker("state.calls * config.factor"), marker("-state.calls * config.factor")
  local weight = support.succeed(runs.walk(out, "--feature", operator({
    ("run:enable(%q, { factor = 10 })"):format(mark),
    "run:set('factor', '1e2')",
    ("os.rename(%q, %q) run:reload('mark')"):format(edited, mark),
    "run:disable('mark')",
    "run:enable('mark')",
  })))
  lu.assertEquals(marks(), { false, 10, 200, -300, false, -400 })
  lu.assertEquals(weight, (support.succeed(runs.walk(support.temp_path()))))
  lu.assertEquals(runs.lines(out .. "/changes.jsonl", "step"), { 2, 3, 4, 5, 6 })
  lu.assertEquals(runs.lines(out .. "/changes.jsonl", "source")[3], fs.read(mark))
end

function T.test_a_change_asked_in_mid_step_waits_for_its_end()
  local script = { [2] = "run:set('lr', 1e-300) run:set('lr', -1)", [3] = "run:set('steps', 4)" }
  local _, log = support.succeed(runs.walk(out, "--feature", operator(script, "walk.stride")))
  local rewards = runs.lines(out .. "/metrics.jsonl", "reward")
  lu.assertEquals({ #rewards, rewards[2] > rewards[1], rewards[4] }, { 4, true, rewards[2] })
  lu.assertStrContains(log, "cannot set lr: lr must be above 0")
end

function T.test_a_refused_change_changes_nothing()
  local half = runs.feature("half", [[patch = function(hooks, _, state)
    hooks:replace("walk.stride", error) state.dirty = true error("half way") end]])
  local requests = {
    { "run.set, run, 'lr', 101", "too large" },
    { "run.set, run, 'seed', 1", "cannot change in mid-run" },
    { "run.set, run, 'lrr', 1", "did you mean lr?" },
    { "run.enable, run, 'operater'", "did you mean operator?" },
    { ("run.enable, run, %q"):format(half), half .. ":3: half way" },
    { "run.disable, run, 'half'", "no feature half" },
    { ("run.enable, run, %q"):format(support.temp_file(".lua", "return rille.feat")), "ends with" },
    { ("run.enable, run, %q"):format(runs.feature("x", "conflicts = { 'operator' }")),
      "incompatible" },
    { ("run.enable, run, %q"):format(runs.feature("x", "live = false")),
      "cannot change in mid-run" },
    { "run.disable, run, 'rigid'", "cannot change in mid-run" },
  }
  local code = {}
  for i, request in ipairs(requests) do
    code[i] = ("do local ok, problem = pcall(%s) "
      .. "assert(not ok and tostring(problem):find(%q, 1, true), tostring(problem)) end")
      :format(request[1], request[2])
  end
  local script = operator({ table.concat(code, " ") })
  local rigid = runs.feature("rigid", "early_patch = function() end")
  assert_undisturbed((support.succeed(runs.walk(out, "--feature", script, "--feature", rigid))))
  lu.assertFalse(fs.exists(out .. "/changes.jsonl"))
end

function T.test_a_change_that_raises_is_undone_and_its_step_repeated()
  local faults = {
    runs.before("walk.update", "error('broke')"),
    runs.before("walk.update", "inner((...), 5) error('broke')"),
    runs.before("walk.update", "if run.step == 5 then error('broke') end"),
    runs.before("walk.stride", "do return {} end"),
    runs.before("run.step_end", "error('broke')"),
    runs.before("run.step_end", "if run.step == 5 then error('broke') end"),
    runs.before("run.metrics", "error('broke')"),
  }
  for _, fault in ipairs(faults) do
    out = support.temp_path()
    local script = { [2] = ("run:enable(%q)"):format(runs.feature("faulty", fault)) }
    local weight, log = support.succeed(runs.walk(out, "--feature", operator(script)))
    assert_undisturbed(weight)
    lu.assertStrContains(log, "undid the live change: enable faulty")
    lu.assertEquals(runs.lines(out .. "/changes.jsonl", "action"), { "enable", "undo" })
    lu.assertNotStrContains(select(2, support.succeed(runs.walk(out, "--resume"))), "faulty")
  end
end

function T.test_a_broken_reload_goes_back_to_the_version_before()
  local mark, broken = marker("state.calls"), marker("nil + 1")
  support.succeed(runs.walk(out, "--feature", mark, "--feature",
    operator({ [2] = ("os.rename(%q, %q) run:reload('mark')"):format(broken, mark) })))
  lu.assertEquals(marks(), { 1, 2, 3, 4, 5, 6 })
end

function T.test_a_resumed_run_keeps_changes_and_state_without_the_file()
  local mark = marker("state.calls * config.factor")
  support.refuse(runs.walk(out, "--feature", operator({
    ("run:enable(%q)"):format(mark), "run:set('factor', 10)", [4] = "os.exit(9)",
  })), 9)
  os.remove(mark)
  local _, log = support.succeed(runs.walk(out, "--resume"))
  lu.assertEquals(marks(), { false, 1, 20, 30, 40, 50 })
  lu.assertStrContains(log, "keeping the live change at step 2: enable mark")
end

function T.test_a_flag_changed_on_resuming_beats_a_live_change_for_good()
  local mark = marker("config.factor")
  support.succeed(runs.walk(out, "--steps=3", "--feature", mark, "--feature",
    operator({ "run:set('factor', 2)" })))
  support.succeed(runs.walk(out, "--resume", "--steps=4"))
  support.succeed(runs.walk(out, "--resume", "--steps=5", "--factor=3"))
  support.succeed(runs.walk(out, "--resume", "--steps=6"))
  support.succeed(runs.walk(out, "--resume", "--steps=7", "--no-mark"))
  support.succeed(runs.walk(out, "--resume", "--steps=8", "--feature", mark))
  lu.assertEquals(marks(), { 1, 2, 2, 2, 3, 3, false, 1 })
end

function T.test_state_that_is_new_on_resuming_starts_afresh_and_is_then_kept()
  local mark = marker("state.calls")
  support.succeed(runs.walk(out, "--steps=1"))
  support.succeed(runs.walk(out, "--resume", "--steps=2", "--feature", mark))
  support.succeed(runs.walk(out, "--resume", "--steps=3"))
  runs.feature("mark", "options = { factor = { default = 1 } }, state = { calls = 0, more = 10 },"
    .. runs.before("run.step_end", "run:log('mark', state.calls + state.more)"), mark)
  support.succeed(runs.walk(out, "--resume", "--steps=4"))
  lu.assertEquals(marks(), { false, 1, 2, 12 })
end

return T
