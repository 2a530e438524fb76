-- 2,000 steps of GRPO, in cycles of 100 in which clients come, change the job and go or vanish.
-- The job is measured after each cycle, with the same features on. RILLE_SOAK_LOG=1 shows that.
local Connection = require("rille.attach.connection")
local fs = require("rille.fs")
local json = require("rille.json")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local CYCLES, CYCLE_STEPS, COUNTED_STEPS, SETTLED_CYCLE = 20, 100, 8, 3

-- Each is on for three steps of every cycle, and is reloaded after the first.
local FEATURES = {
  "'clip-higher', { clip_high = 0.3 }", "'cispo'", "'sapo'", "'dual-clip'", "'sequence-ratio'",
  "'leave-one-out'", "'overlong-shaping'", "'top-entropy'", "'mask-truncated'",
  "'importance-sampling'", "'dynamic-sampling'", "'recompute'", "'recompute-norm'",
  "'mixed-precision', { activation_dtype = 'bf16' }", "'quantized-rollout'", "'check-finite'",
  "'profile'", "'tensorboard'",
}

local VISITS = {
  "local x = rille.randn({ 256, 256 }) return (x * x):sum()",
  "kept = rille.randn({ 64, 64 }) return generate('What is 1 + 1?')",
  "set('lr', 1e-4 * (1 + run.step % 7)) set('temperature', 0.5 + run.step % 5 / 10)",
  "resume() step(2) pause()",
  "reload('reward') return status(), samples(), hooks(), save()",
  "assert(not pcall(enable, 'absent') and not pcall(set, 'lr', -1))",
}

-- The instructions of some steps and of a change, and then what the job holds.
local MEASURE = ([[
local main, thousands, figures = debug.getregistry()[1], 0, rille.json.object({ step = run.step })
local function count() thousands = thousands + 1 end
debug.sethook(count, "", 1000)
set("temperature", 1)
debug.sethook()
figures.change_instructions, thousands = thousands * 1000, 0
step()
debug.sethook(main, count, "", 1000)
step(%d)
debug.sethook(main)
figures.step_instructions = thousands * 1000 // %d
local clock = os.clock()
step(4)
figures.step_processor_seconds = (os.clock() - clock) / 4
collectgarbage() collectgarbage()
figures.heap, figures.changes = collectgarbage("count") * 1024 // 1, #run.changes.list
figures.tensors, figures.pool = require("rille.host.device").memory("cpu")
figures.state = #rille.json.encode(run.state:snapshot().states)
figures.patches = #rille.hooks.snapshot()
return rille.json.encode(figures)]]):format(COUNTED_STEPS, COUNTED_STEPS)

local function connect(job)
  return Connection.open("ipc://" .. json.read(job.out .. "/attach.json").socket, "the job")
end

-- Runs code as a new client, and gives its results.
local function ask(job, code)
  local connection <close> = connect(job)
  connection:send("evaluate", code, 600, "")
  local answer = connection:await(600) or { "false", job:log():sub(-2000) }
  lu.assertEquals(answer[1], "true", code .. ": " .. answer[2])
  return answer[2]
end

-- A client is cut off while its code runs or waits.
local function vanish(job, code)
  local mark, connection = support.temp_path(), connect(job)
  connection:send("evaluate", ("local held = rille.randn({ 128, 128 }) rille.fs.write(%q, '') %s")
    :format(mark, code), 600, "")
  live.eventually(function() return fs.exists(mark) end)
  connection.line:close()
  os.remove(mark)
end

local function switch_features(job, own)
  for i, feature in ipairs(FEATURES) do
    local name = feature:match("'.-'")
    ask(job, ("enable(%s) step() reload(%s) step(2) disable(%s)"):format(feature, name, name))
    ask(job, VISITS[i] or "status()")
  end
  ask(job, ("enable(%q) step()"):format(own))
end

local function own_feature(path, body)
  return runs.feature("own", "state = { calls = 0 }," .. runs.before("rl.advantage",
    "state.calls = state.calls + 1 config.kept = rille.randn({ 32 }) " .. body), path)
end

local function measure(job)
  local figures, process = json.decode(ask(job, MEASURE)), "/proc/" .. job.pid
  local idle <close> = connect(job)
  idle:send("look", "status") -- by its answer, those who came before it have been let go
  idle:await(600)
  figures.resident = fs.read(process .. "/status"):match("VmRSS:%s*(%d+)") * 1024
  figures.descriptors, figures.threads = #fs.list(process .. "/fd"), #fs.list(process .. "/task")
  figures.temporary = #fs.list(fs.parent(job.out))
  figures.checkpoints = #runs.checkpoints(job.out)
  if os.getenv("RILLE_SOAK_LOG") then
    io.stderr:write(json.encode(figures), "\n")
  end
  return figures
end

local function cycle(job, own, number)
  switch_features(job, own_feature(own, ""))
  own_feature(own, "error('on purpose')")
  ask(job, "reload('own') step()")
  vanish(job, "step(2)")
  vanish(job, "while true do require('rille.host.system').sleep(0.01) end")
  ask(job, ("step(%d - run.step)"):format(number * CYCLE_STEPS - COUNTED_STEPS - 15))
  local figures = measure(job)
  ask(job, "step(10)")
  return figures
end

function T.test_memory_descriptors_and_the_cost_of_a_step_stay_flat()
  local last_step, own = CYCLES * CYCLE_STEPS + 10, support.temp_path(".lua")
  local job <close> = live.paused_job({ "grpo", "--model", "tests/fixtures/models/qwen3", "--data",
    "arithmetic", "--eval-data", "arithmetic", "--eval-limit", 2, "--eval-every", 25, "--keep", 2,
    "--save-every", 25, "--threads", 1, "--prompts-per-step", 1, "--group-size", 2, "--kl-coef", 1,
    "--max-new-tokens", 2, "--min-new-tokens", 2, "--lr-schedule", "constant", "--steps", last_step,
    "--export-dtype", "f32", "--reward", support.temp_file(".lua",
      "return function(sample) return sample.ids[1] % 5 + math.random() end") })
  local early, late
  for number = 1, CYCLES do
    late = cycle(job, own, number)
    early = number == SETTLED_CYCLE and late or early
  end
  local changes = late.changes - early.changes -- each leaves its line of the journal in memory
  for name, slack in pairs({ tensors = 0, threads = 0, temporary = 0, checkpoints = 0, patches = 0,
    descriptors = 1, state = 100, pool = early.pool // 10, heap = 1000 * changes,
    resident = early.resident // 10, step_instructions = early.step_instructions // 20,
    change_instructions = early.change_instructions // 20 }) do
    lu.assertTrue(late[name] <= early[name] + slack,
      ("%s grew from %s to %s"):format(name, early[name], late[name]))
  end

  local copy = support.temp_path()
  ask(job, "save()")
  lu.assertTrue(os.execute(("cp -r %s %s"):format(job.out, copy)))
  ask(job, "resume()")
  job:succeed()
  support.succeed({ "grpo", "--resume", "--out", copy })
  lu.assertEquals(#runs.lines(copy .. "/metrics.jsonl"), last_step)
  runs.assert_same(copy, job.out)
  lu.assertTrue(runs.weights(copy) == runs.weights(job.out))
end

return T
