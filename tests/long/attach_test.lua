local fs = require("rille.fs")
local live = require("tests.support.live")
local lu = require("luaunit")
local random = require("rille.random")
local runs = require("tests.support.runs")
local support = require("tests.support")
local system = require("rille.host.system")
local T = {}

local CODES = {
  "status", "samples", "metrics().reward", "generate('What is 1 + 1?')", "hooks", "features",
  "error('no')", "while true do end", "while true do print(math.random()) end", "save", "step(2)",
  "while true do pcall(generate, 'a') end", "pause() step() resume()", "rille.randn({ 99, 99 })",
}

local function grpo(...)
  return { "grpo", "--model", "tests/fixtures/models/qwen3", "--data", "arithmetic", "--keep", 2,
    "--max-new-tokens", 8, "--lr", 1e-3, "--lr-schedule", "constant", "--reward",
    support.temp_file(".lua", "return function(s) return s.ids[1] % 5 + math.random() end"), ... }
end

function T.test_a_storm_of_clients_that_are_killed_leaves_an_untouched_runs_weights()
  local job <close> = live.paused_job(grpo("--steps", "1e9"))
  local stream = random.stream(1)
  job:ask("resume")
  for _ = 1, 15 do
    local clients = {}
    for i = 1, 20 do
      clients[i] = live.start({ "attach", job.out, "--timeout", 0.05, "-e",
        CODES[stream:integer(1, #CODES)] })
    end
    for _, client in ipairs(clients) do
      system.sleep(stream:uniform() * 0.02)
      client:signal(({ "KILL", "INT", "CONT", "CONT" })[stream:integer(1, 4)])
    end
    for _, client in ipairs(clients) do
      lu.assertTableContains({ 0, 1, 130, 137 }, client:finish(), client:log())
    end
  end
  local steps, plain = job:ask("stop() return run.step"), support.temp_path()
  job:succeed()
  support.succeed(grpo("--steps", steps, "--out", plain, "--no-attach"))
  runs.assert_same(job.out, plain)
  lu.assertTrue(fs.read(job.out .. "/model/model.safetensors")
    == fs.read(plain .. "/model/model.safetensors"))
end

function T.test_looks_take_under_a_second_while_the_real_model_trains()
  local job <close> = live.paused_job({ "grpo", "--model", require("tests.support.real_model")(),
    "--data", "arithmetic", "--max-new-tokens", 16, "--prompts-per-step", 1, "--steps", 3 })
  job:ask("step() resume()")
  local slowest = 0
  repeat
    local started = system.now()
    local step = job:ask("status().step, #samples(), metrics().reward"):match("^%d+")
    slowest = math.max(slowest, system.now() - started)
  until step ~= "1"
  lu.assertTrue(slowest < 1, slowest)
  job:succeed()
end

return T
