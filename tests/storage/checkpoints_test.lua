local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local reference, reference_weight

function T.setUp()
  if reference == nil then
    reference = support.temp_path()
    reference_weight = support.succeed(runs.walk(reference))
  end
end

-- Resumes a run, which must end just as an unbroken one does.
local function assert_resumes(out, ...)
  local weight, log = support.succeed(runs.walk(out, "--resume", ...))
  lu.assertEquals(weight, reference_weight)
  runs.assert_same(out, reference)
  return log
end

-- A feature that runs `body` before a hook in step 3, in the first launch only.
local function once(hook, body)
  local mark = support.temp_path()
  return runs.feature("once",
    runs.before(hook, ("if run.step == 3 and not rille.fs.exists(%q) then "
    .. "rille.fs.write(%q, '') %s end"):format(mark, mark, body)))
end

-- Code that signals its own process. Not by os.execute, which ignores SIGINT while it waits.
local function signal(name)
  return ("io.popen('kill -%s ' .. require('rille.host.system').pid()):close()"):format(name)
end

function T.test_resume_starts_extends_and_says_what_differs()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--resume", "--steps", "3"))
  lu.assertStrContains(assert_resumes(out, "--steps", "6"),
    "steps differs from the stored run: 3 then, 6")
  lu.assertNotStrContains(assert_resumes(out), "differs")
  support.refuse({ runs.WALK, "--resume" }, 2, "--out")
end

function T.test_resume_keeps_the_stored_options()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--steps", "1", "--style", "brisk"))
  support.succeed(runs.walk(out, "--steps", "2", "--resume"))
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "style"), { "brisk", "brisk" })
end

function T.test_a_signal_gives_up_the_step_unless_it_has_changed_the_weights()
  for _, name in ipairs({ "INT", "TERM", "USR1" }) do
    for hook, step in pairs({ ["walk.stride"] = 2, ["walk.update"] = 3 }) do
      local out = support.temp_path()
      support.refuse(runs.walk(out, "--feature", once(hook, signal(name))), 1,
        "rille: interrupted by SIG" .. name)
      lu.assertStrContains(fs.read(out .. "/run.json"), '"stopped"')
      lu.assertEquals(runs.checkpoints(out), { step })
      assert_resumes(out)
    end
  end
end

function T.test_a_run_whose_log_reader_has_gone_saves_its_steps()
  local out, mark = support.temp_path(), support.temp_path()
  local waiter = runs.feature("waiter", runs.before("walk.update",
    ("while run.step == 3 and not rille.fs.exists(%q) do end"):format(mark)))
  os.execute(("%s 2>&1 | { grep -q '^step 2/'; exec <&-; touch %s; }"):format(
    support.command(runs.walk(out, "--feature", waiter)), mark))
  lu.assertEquals(runs.checkpoints(out), { 3 })
  assert_resumes(out)
end

function T.test_an_error_that_a_signal_may_have_caused_undoes_no_live_change()
  local out = support.temp_path()
  local judge = once("walk.stride", signal("TERM") .. " error('the judge was killed')")
  local operator = runs.feature("operator", runs.before("run.between",
    ("if run.step == 1 then run:enable(%q) end"):format(judge)))
  support.refuse(runs.walk(out, "--feature", operator), 1, "interrupted by SIGTERM")
  lu.assertStrContains(assert_resumes(out), "keeping the live change at step 2: enable once")
end

function T.test_a_second_ctrl_c_kills()
  local stuck = once("walk.stride", signal("INT") .. signal("INT") .. "os.exit(0)")
  support.refuse(runs.walk(support.temp_path(), "--feature", stuck), 130)
end

function T.test_max_time_saves_and_succeeds_and_is_not_inherited()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--max-time", "1e-9"))
  lu.assertEquals(runs.checkpoints(out), { 1 })
  assert_resumes(out)
end

function T.test_an_error_saves_the_last_whole_step()
  for hook, step in pairs({ ["walk.update"] = 2, ["run.step_end"] = 3, ["run.metrics"] = 3,
    ["run.between"] = 3 }) do
    local out, feature = support.temp_path(), once(hook, "error('broke')")
    support.refuse(runs.walk(out, "--feature", feature), 1, "rille: " .. feature .. ":2: broke")
    lu.assertEquals(runs.checkpoints(out), { step })
    assert_resumes(out)
  end
end

function T.test_an_error_after_the_update_keeps_the_previous_checkpoint()
  local out, feature = support.temp_path(), once("walk.update", "inner(...) error('broke')")
  support.refuse(runs.walk(out, "--feature", feature, "--save-every", "2"), 1,
    "step 3 had already changed weight", "step-000002")
  assert_resumes(out)
end

function T.test_a_metric_that_json_cannot_hold_costs_no_step()
  local careless = runs.feature("careless", runs.before("run.step_end", ";(...).odd = print"))
  lu.assertStrContains(assert_resumes(support.temp_path(), "--feature", careless),
    "the metric odd is left out")
end

function T.test_a_step_whose_lines_cannot_be_written_is_not_saved_and_the_run_finishes()
  local out = support.temp_path()
  local blocker = once("walk.stride", "local path = run.folder .. '/metrics.jsonl' "
    .. "os.rename(path, path .. '.kept') rille.fs.symlink('absent/file', path)")
  local witness = runs.feature("witness", runs.before("run.finish", "io.stderr:write(..., '!')"))
  support.refuse(runs.walk(out, "--save-every=2", "--feature", blocker, "--feature", witness), 1,
    "cannot write " .. out .. "/metrics.jsonl", "--resume goes on from", "error!")
  lu.assertEquals(runs.checkpoints(out), { 2 })
  fs.rename(out .. "/metrics.jsonl.kept", out .. "/metrics.jsonl")
  assert_resumes(out)
end

function T.test_run_error_can_ask_for_the_step_again()
  local out = support.temp_path()
  local retry = runs.feature("retry", runs.before("run.error", "do return 'repeat' end"))
  assert_resumes(out, "--feature", once("walk.update", "error('broke')"), "--feature", retry)
end

function T.test_lines_after_the_checkpoint_are_cut()
  for _, every in ipairs({ "2", "0" }) do
    local out = support.temp_path()
    support.refuse(runs.walk(out, "--save-every", every, "--feature",
      once("run.between", signal("KILL"))), 137)
    support.write(out .. "/samples.jsonl", fs.read(out .. "/samples.jsonl") .. '{"step":4,"ro')
    assert_resumes(out)
  end
end

function T.test_which_checkpoints_are_kept()
  local function kept(...)
    local out = support.temp_path()
    support.succeed(runs.walk(out, ...))
    return runs.checkpoints(out)
  end
  lu.assertEquals(kept("--save-every", "1"), { 1, 2, 3, 4, 5, 6 })
  lu.assertEquals(kept("--save-every", "1", "--keep", "2"), { 5, 6 })
  lu.assertEquals(kept("--save-interval", "1e-9", "--save-every", "2"), { 2, 4, 5, 6 })
end

function T.test_changed_data_is_refused_unless_allowed()
  local out, data = support.temp_path(), support.temp_file(".jsonl", '{"prompt":"a"}\n')
  support.succeed(runs.walk(out, "--data", data, "--steps", "2"))
  local config = fs.read(out .. "/config.yaml")
  support.write(data, '{"prompt":"b"}\n')
  support.refuse(runs.walk(out, "--resume", "--steps", "3"), 1, "--allow-changed-data")
  lu.assertEquals(fs.read(out .. "/config.yaml"), config)
  support.succeed(runs.walk(out, "--resume", "--steps", "3", "--allow-changed-data"))
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "step"), { 1, 2, 3 })
end

function T.test_a_damaged_or_newer_checkpoint_is_named_and_left_alone()
  local out = support.temp_path()
  local last = out .. "/checkpoints/step-000004"
  support.succeed(runs.walk(out, "--save-every", "2", "--steps", "4"))
  fs.truncate(last .. "/weight/value", 3)
  support.refuse(runs.walk(out, "--resume"), 1, last, "weight/value has 3 bytes")
  fs.write(last .. "/state.json", (fs.read(last .. "/state.json"):gsub('jsonl": ', "%0-")))
  support.refuse(runs.walk(out, "--resume"), 1, last, "gives metrics.jsonl no count of bytes")
  fs.write(last .. "/state.json", '{"format":2}')
  support.refuse(runs.walk(out, "--resume"), 1, last, "format 2")
  fs.remove_tree(last)
  assert_resumes(out, "--steps", "6")
end

function T.test_a_full_disk_keeps_the_last_good_checkpoint()
  local out, log = support.temp_path(), support.temp_path()
  local command = support.command(runs.walk(out, "--save-every=1", "--keep=1", "--padding=10000"))
  lu.assertEquals(select(3, os.execute(("prlimit --fsize=35000 %s 2>%s"):format(command, log))), 1)
  lu.assertStrMatches(fs.read(log), ".*cannot save step 4: .*last good checkpoint, .*000003\n")
  lu.assertEquals(runs.checkpoints(out), { 3 })
  assert_resumes(out)
end

function T.test_kills_at_random_moments_lose_and_double_nothing()
  local out, expected = support.temp_path(), support.temp_path()
  local moments = require("rille.random").stream(1)
  local arguments = runs.walk(out, "--resume", "--steps=150", "--save-every=2", "--keep=1",
    "--pause=0.003")
  for _ = 1, 20 do
    runs.kill_after(0.005 + 0.05 * moments:uniform(), arguments)
  end
  lu.assertEquals(support.succeed(arguments), (support.succeed(runs.walk(expected, "--steps=150"))))
  runs.assert_same(out, expected)
  lu.assertEquals(runs.checkpoints(out), { 150 })
end

return T
