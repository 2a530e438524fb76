local cuda = require("tests.support.cuda")
local lu = require("luaunit")
local process = require("rille.process")
local support = require("tests.support")

-- Runs run.lua, which must end well, with a fair share of calls of either outcome. Gives a report.
return function(part, seed, calls, device)
  lu.skipIf(support.read("/proc/sys/vm/overcommit_memory") == "1\n", "this system grants any size")
  local run = process.run({ support.executable, "tests/fuzz/bindings/run.lua", part, seed, calls,
    device or "cpu" }, { environment = cuda.environment(), timeout = 300 + calls / 100 })
  lu.assertEquals(run.code, 0, ("%s, seed %d: %s"):format(part, seed, run.stderr:sub(-5000)))
  local report = rille.json.decode(run.stdout)
  lu.assertTrue(math.min(report.succeeded, report.raised) > calls / 4, run.stdout)
  lu.assertEquals(report.leaked, 0)
  return report
end
