-- Standard output and error that are closed, full or gone.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local HANG_UP = runs.before("walk.update", "if run.step == 3 then "
  .. "io.popen('kill -HUP ' .. require('rille.host.system').pid()):close() end")

-- Runs a shell line in which %s is the command. Gives its exit code.
local function shell(line, arguments)
  return (select(3, os.execute(line:format(support.command(arguments)))))
end

local function status(out)
  return json.read(out .. "/run.json").status
end

function T.test_a_hangup_saves_and_stops_unless_under_nohup()
  for line, expected in pairs({ ["env --default-signal=HUP %s"] = { 1, "stopped", { 3 } },
    ["nohup %s"] = { 0, "finished", { 6 } } }) do
    local out = support.temp_path()
    local code = shell(line .. " >/dev/null 2>&1",
      runs.walk(out, "--feature", runs.feature("hang-up", HANG_UP)))
    lu.assertEquals({ code, status(out), runs.checkpoints(out) }, expected)
  end
end

function T.test_a_reader_that_leaves_after_the_last_step_costs_no_result()
  local out, mark = support.temp_path(), support.temp_path()
  local waiter = runs.feature("waiter", runs.before("run.finish",
    ("while not rille.fs.exists(%q) do require('rille.host.system').sleep(0.01) end"):format(mark)))
  shell("%s 2>&1 | { grep -q '^finished step'; exec <&-; touch " .. mark .. "; }",
    training.arguments_of("ppo", out, "--steps=1", "--feature", waiter))
  lu.assertEquals({ status(out), fs.exists(out .. "/critic/config.json") }, { "finished", true })
end

function T.test_no_file_takes_the_place_of_a_closed_stream()
  local path = support.temp_path()
  local code = ("local a, b = io.open(%q, 'a'), io.open(%q, 'a') io.stderr:write('note') print(1)")
    :format(path, path)
  for closed, expected in pairs({ [">&-"] = 1, ["2>&-"] = 0, ["<&- >&- 2>&-"] = 1 }) do
    lu.assertEquals(shell("%s >/dev/null 2>&1 " .. closed, { "-e", code }), expected)
    lu.assertEquals(fs.read(path), "")
  end
end

function T.test_a_run_keeps_its_steps_if_nothing_can_be_printed()
  local printer = runs.feature("printer", runs.before("walk.update", "print(run.step)"))
  for _, streams in ipairs({ ">/dev/full 2>/dev/full", "<&- >&- 2>&-" }) do
    local out = support.temp_path()
    lu.assertEquals(shell("%s " .. streams, runs.walk(out, "--feature", printer)), 1)
    lu.assertEquals({ status(out), runs.checkpoints(out) }, { "finished", { 6 } })
  end
end

function T.test_work_ends_at_the_first_result_that_is_lost()
  local log, rows = support.temp_path(), {}
  for i = 1, 300 do
    rows[i] = { completion = "a", is_last = i == 300 }
  end
  local reward = support.temp_file(".lua", "return function(s) assert(not s.row.is_last) end")
  lu.assertEquals(shell("%s >/dev/full 2>" .. log,
    { "grade", "--reward", reward, "--data", training.data(rows) }), 1)
  lu.assertStrMatches(fs.read(log), "rille: cannot write to standard output[^\n]*\n")
end

function T.test_ranks_report_a_lost_result_too()
  local log = support.temp_path()
  lu.assertEquals(shell("%s >/dev/full 2>" .. log, { "generate", "--model", training.folder(),
    "--prompt=a", "--max-new-tokens=2", "--threads=1", "--ranks=2" }), 1)
  lu.assertStrContains(fs.read(log), "rille: cannot write to standard output")
end

return T
