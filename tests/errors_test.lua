local errors = require("rille.errors")
local lu = require("luaunit")
local T = {}

function T.test_failures_carry_their_exit_code_and_no_position()
  local _, failure = pcall(errors.fail, "%s:%d: bad row", "a.jsonl", 3)
  lu.assertEquals({ tostring(failure), failure.exit_code }, { "a.jsonl:3: bad row", 1 })
  lu.assertEquals(select(2, pcall(errors.usage, "no such flag")).exit_code, 2)
  lu.assertTrue(errors.is_failure(failure))
  lu.assertFalse(errors.is_failure("a.jsonl:3: bad row"))
end

return T
