-- A run's files and data at their real sizes. It needs 5 GB of disk.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

-- Runs rille in far less memory than the file has.
local function succeed_in_600_mb(arguments)
  local log = support.temp_path()
  lu.assertTrue(os.execute(("ulimit -v 614400; %s >%s 2>&1"):format(support.command(arguments),
    log)), fs.read(log))
end

local function tail(path, offset)
  local file <close> = assert(io.open(path, "rb"))
  file:seek("set", offset)
  return file:read("a")
end

function T.test_samples_past_4_gib_are_resumed_and_reported()
  lu.skipIf(support.executable:find("/sanitized/"), "the sanitizer needs more address space")
  local out, expected = support.temp_path(), support.temp_path()
  local path, state_path = out .. "/samples.jsonl", out .. "/checkpoints/step-000006/state.json"
  support.succeed(runs.walk(out))
  local small = fs.size(path)
  support.succeed(runs.walk(expected, "--steps=8"))
  local file, state = assert(io.open(path, "wb")), json.read(state_path)
  local function write_step(step, blocks)
    local block = ('{"step":%d,"text":"%s%d"}\n'):format(step, ("x"):rep(2000), step):rep(500)
    for _ = 1, blocks do
      assert(file:write(block))
    end
  end
  for step = 1, 6 do
    write_step(step, 720)
  end
  local size = file:seek()
  write_step(7, 1) -- as a killed run leaves it
  file:write('{"step":7,"te'):close()
  state.journals["samples.jsonl"] = size
  fs.write(state_path, json.encode(state))
  lu.assertTrue(size > 1 << 32)

  succeed_in_600_mb(runs.walk(out, "--resume", "--steps=8"))
  lu.assertEquals(tail(path, size - 4), '6"}\n' .. tail(expected .. "/samples.jsonl", small))
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "reward"),
    runs.lines(expected .. "/metrics.jsonl", "reward"))

  succeed_in_600_mb({ "report", out })
  os.remove(path)
  local page = fs.read(out .. "/report.html")
  local steps = json.decode(page:match('type="application/json">(.-)</script>')).runs[1].samples
  lu.assertEquals({ #steps, steps[6].groups[1].samples[1].text, #page < 1e6 },
    { 8, ("x"):rep(2000) .. 6, true })
end

function T.test_a_corrupt_millionth_row_is_named_before_any_step()
  local line = '{"prompt":"a"}\n'
  local data = support.temp_file(".jsonl", line:rep(999999) .. line:sub(1, 11) .. "\n" .. line)
  local out = support.temp_path()
  support.refuse(training.arguments(out, "--data", data, "--no-chat-template"), 1,
    data .. ":1000000: invalid JSON")
  lu.assertFalse(fs.exists(out))
  support.succeed(training.arguments(out, "--data", data, "--limit=100"))
end

return T
