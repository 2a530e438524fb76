local lu = require("luaunit")
local random = require("rille.random")
local runs = require("tests.support.runs")
local support = require("tests.support")
local system = require("rille.host.system")
local T = {}

local KILLS, STEPS = 20, 300

-- A checkpoint at every step puts many of the kills in mid-save.
local function arguments(out)
  return runs.grpo(out, "--steps", STEPS, "--resume", "--save-every=1", "--keep=1",
    "--reuse-rollout")
end

local function seconds_of(...)
  local started = system.now()
  support.succeed(...)
  return system.now() - started
end

function T.test_kills_at_random_moments_change_nothing()
  local unbroken, out, moments = support.temp_path(), support.temp_path(), random.stream(os.time())
  local start_up = seconds_of(runs.grpo(support.temp_path(), "--steps=1"))
  local whole = seconds_of(arguments(unbroken))
  for _ = 1, KILLS do
    local delay = 0.001 + (start_up + whole / KILLS / 2) * moments:uniform()
    lu.assertFalse(runs.kill_after(delay, arguments(out)), "the run ended before it was killed")
  end
  lu.assertStrContains(select(2, support.succeed(arguments(out))), "resuming from")
  runs.assert_same(out, unbroken)
  lu.assertTrue(runs.weights(out) == runs.weights(unbroken), "the weights differ")
  lu.assertEquals(runs.checkpoints(out), { STEPS })
end

return T
