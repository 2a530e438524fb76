-- A short training run, with its data, tokenizer and checkpoints, that is denied memory.
local fs = require("rille.fs")
local lu = require("luaunit")
local preloaded = require("tests.support.preloaded")
local process = require("rille.process")
local runs = require("tests.support.runs")
local support = require("tests.support")
local tables = require("rille.tables")
local M = {}

function M.skip_if_sanitized()
  lu.skipIf(support.read("/proc/self/maps"):find("libasan"), "the sanitizer has its own allocator")
end

-- `prefix` is the words before the program.
local function train(prefix, out, ...)
  local words = tables.append({ "env", "TMPDIR=" .. fs.parent(out) }, prefix)
  return process.run(tables.append(tables.append(words, { support.executable }),
    runs.grpo(out, "--steps=2", "--save-every=1", "--threads=2", ...)),
    { timeout = 60 })
end

local function results_in(out)
  return { runs.weights(out), fs.read(out .. "/samples.jsonl"),
    runs.lines(out .. "/metrics.jsonl", "loss") }
end

local expected

-- The run must end well or say that memory ran out. Either way, it must then resume to the results
-- of a run that had all it wanted. Tells whether it failed.
local function check(prefix, label)
  if expected == nil then
    local out = support.temp_path()
    local whole = train({}, out)
    lu.assertEquals(whole.code, 0, whole.stderr)
    expected = results_in(out)
  end
  local out = support.temp_path()
  local run = train(prefix, out)
  label = ("%s: exit %s, signal %s: %s"):format(label, run.code, run.signal, run.stderr)
  if run.code ~= 0 then
    local is_loaders = run.code == 127 and run.stderr:find("memory") -- it exits by itself
    local is_said = run.code == 1 and run.stderr:find("rille: [^\n]*out of memory")
    lu.assertNil(run.stderr:find("; saved .*there is no checkpoint"), label)
    lu.assertEvalToTrue(is_said or is_loaders, label)
    local resumed = train({}, out, "--resume")
    lu.assertEquals(resumed.code, 0, label .. "then " .. resumed.stderr)
  end
  local is_whole, results = pcall(results_in, out)
  lu.assertTrue(is_whole and rille.json.encode(results[3]) == rille.json.encode(expected[3])
    and results[1] == expected[1] and results[2] == expected[2], label .. "and the results differ")
  fs.remove_tree(out)
  return run.code ~= 0
end

-- The settings are those of tests/fixtures/preloaded/failing_memory.c.
local function failing(settings)
  local words = {}
  for name, value in pairs(preloaded("failing_memory", settings)) do
    words[#words + 1] = name .. "=" .. value
  end
  return words
end

-- Refuses `count` requests in a row, at each of `points` places from the start of a run to its end.
-- Gives how many of those runs failed.
function M.sweep(points, count, per_caller)
  local report, failures = support.temp_path(), 0
  train(failing({ FAIL_REPORT = report, FAIL_PER_CALLER = per_caller }), support.temp_path())
  local requests = tonumber(support.read(report))
  points = math.min(points, requests)
  for point = 1, points do
    local at = point * requests // (points + 1) + 1
    local has_failed = check(failing({ FAIL_AT = at, FAIL_COUNT = count,
      FAIL_PER_CALLER = per_caller }), ("%d from %d of %d"):format(count, at, requests))
    failures = failures + (has_failed and 1 or 0)
  end
  return failures
end

-- Runs under `ulimit -v`, and tells whether that failed.
function M.capped(mebibytes)
  return check({ "sh", "-c", 'ulimit -v "$0" && exec "$@"', mebibytes * 1024 },
    mebibytes .. " MiB")
end

return M
