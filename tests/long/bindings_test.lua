local fuzz = require("tests.fuzz.bindings.check")
local lu = require("luaunit")
local T = {}

function T.test_many_wrong_calls_of_ops()
  lu.assertEquals(fuzz("ops", 2, 30000).never_worked, {})
end

function T.test_many_wrong_calls_of_the_other_bindings()
  fuzz("host", 2, 50000)
end

return T
