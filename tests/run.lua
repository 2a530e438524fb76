-- Runs the test files named on the command line, from the repository's root.
package.path = "./?.lua;./?/init.lua;" .. package.path
local lu = require("luaunit")
local support = require("tests.support")

local suites = {}
for _, path in ipairs({ ... }) do
  local name = path:gsub("^tests/", ""):gsub("%.lua$", ""):gsub("%W", "_")
  suites[#suites + 1] = { name, dofile(path) }
end

local runner = lu.LuaUnit.new()
runner.verbosity = lu.VERBOSITY_DEFAULT
rawset(_G, "arg", {}) -- LuaUnit would read the file names as its own options
runner:runSuiteByInstances(suites)
support.remove_scratch()

local result = runner.result
for _, test in ipairs(result.skippedTests) do
  print(("skipped %s: %s"):format(test.testName, test.msg))
end
local failed = result.notSuccessCount
print(("%d passed, %d failed, %d skipped"):format(result.successCount, failed, result.skippedCount))
os.exit(failed == 0 and result.successCount > 0, true)
