local Line = require("rille.sockets.line")
local fs = require("rille.fs")
local json = require("rille.json")
local live = require("tests.support.live")
local lu = require("luaunit")
local protocol = require("rille.attach.protocol")
local runs = require("tests.support.runs")
local sockets = require("rille.sockets")
local support = require("tests.support")
local T = {}

local function walk(...)
  return live.paused_job({ runs.WALK, ... })
end

-- Lets the job finish. It must have done what an untouched one does.
local function assert_unharmed(job)
  local plain = support.temp_path()
  support.succeed(runs.walk(plain, "--no-attach"))
  job:succeed()
  runs.assert_same(job.out, plain)
end

function T.test_pause_step_and_resume_from_separate_commands()
  local job <close> = walk()
  local socket = json.read(job.out .. "/attach.json").socket
  job:await(("PAUSED after step 0; to go on: rille attach %s -e 'resume()'"):format(job.out))
  lu.assertEquals(job:ask("metrics(), samples()"), "{}\tno samples yet")
  lu.assertEquals(job:ask("step()"), "1")
  lu.assertEquals(job:ask("step 2"), "3")
  lu.assertEquals(job:ask("status().state, status().step, metrics().step"), "paused\t3\t3")
  lu.assertEquals(job:ask("save"), job.out .. "/checkpoints/step-000003")
  lu.assertStrMatches(job:ask("hooks('walk.stride')"), ".*; 3 calls, .*")
  lu.assertStrContains(job:ask("features"), "gate")
  lu.assertStrContains(job:ask("help(pause)"), "Holds the job")
  job:ask("resume()")
  assert_unharmed(job)
  lu.assertFalse(fs.exists(fs.parent(socket)))
  job:refuse("status", "is not running: it finished after step 6")
end

function T.test_stop_and_a_step_past_the_end()
  local job <close> = walk()
  local client <close> = live.start({ "attach", job.out })
  client:send("step() set('lr', 2) stop()")
  client:succeed()
  lu.assertNotStrContains(client:log(), "stays paused")
  job:succeed()
  lu.assertEquals(json.read(job.out .. "/run.json").status, "stopped")
  lu.assertEquals(runs.lines(job.out .. "/changes.jsonl", "name"), { "lr" })
  local other <close> = walk()
  other:refuse("step(7)", "the run ended after step 6")
  assert_unharmed(other)
end

function T.test_looking_and_faulty_code_change_nothing()
  local job <close> = walk()
  job:ask("step() run.random:bits() math.randomseed(1) math.random(3) rille.randn({ 2 }) "
    .. "save() step()")
  job:refuse("error('oops')", "repl:1: oops")
  job:refuse("x = = 1", "unexpected symbol")
  job:refuse("os.exit(0)", "would kill the job")
  job:refuse("io.read()", "no input")
  job:refuse("rille.breakpoint()", "would hold the job")
  job:refuse("run:close()", "inside its loop")
  job:refuse("rille.run({})", "inside its loop")
  job:refuse("enable('profile', 3)", "options as a table")
  job:refuse("coroutine.yield()", "yield")
  job:refuse("coroutine.wrap(step)()", "cannot wait inside")
  job:refuse("local function f() return 1 + f() end f()", "stack overflow")
  job:refuse("set('style', 'brisk')", "cannot change in mid-run")
  job:refuse("enable('absent')", "there is no feature absent")
  job:refuse("generate('a')", "no run.models.policy")
  for _, code in ipairs({ "while true do end", "require('rille.host.system').sleep(1e4) x = 1",
    "while true do pcall(coroutine.wrap(function() while true do end end)) end",
    ("enable(%q)"):format(support.temp_file(".lua", "while true do end")) }) do
    job:refuse(code, "held the job for over 0.1 s", "--timeout", "0.1")
  end
  job:await("warning: stopped attached code")
  job:ask("run.options.pause = 0.3")
  lu.assertStrContains(job:ask("save", "--timeout", "0.1"), "step-000002")
  job:ask("run.options.pause = 0")
  job:ask("resume")
  assert_unharmed(job)
end

function T.test_a_malformed_request_is_refused_and_the_job_goes_on()
  local job <close> = walk()
  local line = Line.open("ipc://" .. json.read(job.out .. "/attach.json").socket, "it", nil, "")
  local function answer(...)
    line.socket:send(...)
    return live.eventually(function()
      local message = assert(sockets.await(line.socket, 60))
      return message[2] ~= "ping" and table.concat(message, " ")
    end)
  end
  lu.assertStrContains(answer("GET /"), "speaks " .. protocol.version)
  for expected, request in pairs({
    ["it has no verb"] = { "vanish" },
    ["it has no verb that the job knows"] = {},
    ["look takes topic"] = { "look" },
    ["watch takes nothing"] = { "watch", "a" },
    ["evaluate takes code, seconds, folder"] = { "evaluate", "stop()" },
    ["evaluate takes a finite"] = { "evaluate", "stop()", "1e999", "" },
    ["evaluate takes a finite number"] = { "evaluate", "stop()", "soon", "" },
  }) do
    lu.assertStrContains(answer(protocol.version, 1, table.unpack(request)),
      "1 refused " .. expected)
  end
  lu.assertEquals(answer(protocol.version, 2, "evaluate", "run.step", 9, "\0"),
    "2 done true 0\n false")
  line.socket:send(protocol.version, 3, "evaluate", ("x"):rep(protocol.MOST_BYTES + 1), 9, "")
  live.eventually(function() return line:is_cut() end)
  line:close()
  job:ask("resume")
  assert_unharmed(job)
end

function T.test_a_client_that_vanishes_neither_holds_nor_spins_the_job()
  local job <close> = walk()
  local client <close> = live.start({ "attach", job.out, "--timeout", "1h" })
  client:send("resume() pause() print('on') while true do end")
  client:await("on")
  lu.assertEquals(job:ask("status().activity"), "attached code")
  client:signal("KILL")
  assert_unharmed(job)
  lu.assertStrContains(job:log(), "the client that paused the run has vanished")
end

function T.test_looks_are_answered_in_mid_step_and_code_waits_for_its_end()
  local latch = support.temp_path()
  local job <close> = walk("--feature", runs.feature("block", runs.before("walk.stride",
    ("if run.step == 2 then os.execute('echo blocked; for i in $(seq 600); do "
      .. "[ -e %s ] || sleep 0.1; done') end"):format(latch))))
  local stepper <close> = live.start({ "attach", job.out, "-e", "step(2)" })
  job:await("blocked")
  lu.assertEquals(job:ask("status().activity, metrics().step, #samples(), samples(1)[1].step"),
    "stride\t1\t2\t1")
  local waiter <close> = live.start({ "attach", job.out, "-e", "status().step", "-e", "run.step" })
  waiter:await("1\n")
  support.write(latch, "")
  waiter:succeed()
  stepper:succeed()
  lu.assertEquals(waiter:log(), "1\n2\n")
end

function T.test_interrupt_undoes_a_live_change_that_hangs_its_step()
  local job <close> = walk()
  job:refuse("interrupt", "no step is under way")
  local path = runs.feature("hang", runs.before("walk.stride",
    "io.stderr:write('stuck\\n') while true do pcall(function() while true do end end) end"))
  job:ask(("step() enable(%q) resume()"):format(path))
  job:await("stuck")
  job:ask("interrupt")
  assert_unharmed(job)
  lu.assertStrContains(job:log(), path .. ":2: interrupted\nundid the live change: enable hang")
end

function T.test_a_signal_ends_a_paused_job_and_its_clients_hear()
  local job <close> = walk()
  job:ask("step")
  local client <close> = live.start({ "attach", job.out, "--watch" })
  client:await("watching")
  job:signal("TERM")
  lu.assertEquals({ job:finish(), client:finish() }, { 1, 0 })
  lu.assertStrContains(client:log(), "the job ended after step 1 (SIGTERM)")
end

function T.test_a_job_that_is_killed_fails_its_clients_and_resumes()
  local job <close> = walk()
  local socket = json.read(job.out .. "/attach.json").socket
  local client <close> = live.start({ "attach", job.out, "-e", "print('on') while true do end" })
  client:await("on")
  job:signal("KILL")
  lu.assertEquals({ job:finish(), client:finish() }, { 137, 1 })
  lu.assertStrContains(client:log(), "the job has died")
  job:refuse("status", "is not running")
  support.succeed(runs.walk(job.out, "--resume"))
  lu.assertFalse(fs.exists(socket))
end

function T.test_twenty_clients_each_with_locals_of_its_own()
  local job <close> = walk()
  local clients = {}
  for i = 1, 20 do
    clients[i] = live.start({ "attach", job.out, "-e", "local samples = " .. i, "-e", "samples" })
  end
  for i, client in ipairs(clients) do
    lu.assertEquals({ client:finish(), client:log() }, { 0, i .. "\n" })
  end
  job:ask("resume")
  assert_unharmed(job)
end

function T.test_text_from_the_job_stays_text()
  local job <close> = walk()
  job:ask("step")
  for _, code in ipairs({ "samples", "samples()[1].text", "print(samples()[1].text)",
    "io.write(run.last_samples[1].text)", "error(run.last_samples[1].text)",
    "run:warn(run.last_samples[1].text)" }) do
    local result = support.rille({ "attach", job.out, "-e", code })
    lu.assertStrContains(result.stdout .. result.stderr, "\\x1b[2Jrow")
    lu.assertNotStrContains(result.stdout .. result.stderr, "\27")
  end
end

function T.test_a_script_may_exit_with_its_run_open()
  support.succeed({ "-e", "rille.run({}) os.exit(0, true)", "--out", support.temp_path() })
end

return T
