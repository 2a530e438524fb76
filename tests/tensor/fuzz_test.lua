local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_wrong_calls_raise_and_never_crash_or_leak()
  lu.skipIf(support.read("/proc/sys/vm/overcommit_memory") == "1\n", "this system grants any size")
  local output = support.succeed({ "tests/tensor/fuzz.lua", 1, 12000 })
  local succeeded, raised, leaked = output:match("^(%d+)%s+(%d+)%s+(%d+)\n$")
  lu.assertTrue(tonumber(succeeded) > 3000 and tonumber(raised) > 3000, output)
  lu.assertEquals(leaked, "0")
end

return T
