-- TensorBoard's own loader gets the values of metrics.jsonl, also as a run is killed and resumed.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local function expected_series(out)
  local series = {}
  for _, metrics in ipairs(runs.lines(out .. "/metrics.jsonl")) do
    for key, value in pairs(metrics) do
      if type(value) == "number" and key ~= "step" then
        series["train/" .. key] = series["train/" .. key] or {}
        local single = string.unpack("f", string.pack("f", value))
        table.insert(series["train/" .. key], { metrics.step, single })
      end
    end
  end
  return json.encode(series)
end

-- Starts a loader. Gives a function that has it read on, and gives all that it then shows.
local function loader(out)
  local python, pipe = os.getenv("RILLE_TEST_PYTHON"), support.temp_path()
  lu.skipIf(python == nil, "RILLE_TEST_PYTHON is not set")
  lu.assertTrue(os.execute("mkfifo " .. pipe))
  local answers = assert(io.popen(("%s tests/peers/read_events.py %s/tensorboard <%s")
    :format(support.quote(python), out, pipe)))
  local requests = assert(io.open(pipe, "w"))
  lu.assertNotNil(answers:read("l"))
  return setmetatable({}, {
    __call = function()
      requests:write("\n"):flush()
      return json.encode(json.decode(answers:read("l")), { sort_keys = true })
    end,
    __close = function()
      requests:close()
      answers:close()
    end,
  })
end

function T.test_a_running_and_a_fresh_loader_both_show_each_step_once()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--tensorboard", "--save-every", "3", "--steps", "9"))
  local running <close> = loader(out)
  lu.assertEquals(running(), expected_series(out))
  fs.remove_tree(out .. "/checkpoints/step-000009")
  fs.remove_tree(out .. "/checkpoints/step-000006")
  support.succeed(runs.walk(out, "--resume", "--lr", "2", "--steps", "5"))
  lu.assertEquals(running(), expected_series(out))
  local rest = runs.walk(out, "--resume", "--steps", "200", "--pause", ".002", "--save-every", "9")
  while not runs.kill_after(0.2, rest) do
    running()
  end
  lu.assertEquals(#runs.lines(out .. "/metrics.jsonl"), 200)
  lu.assertEquals(running(), expected_series(out))
  local fresh <close> = loader(out)
  lu.assertEquals(fresh(), expected_series(out))
end

return T
