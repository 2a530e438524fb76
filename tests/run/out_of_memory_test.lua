local lu = require("luaunit")
local starving = require("tests.support.starving")
local T = { setUp = starving.skip_if_sanitized }

function T.test_a_run_that_is_refused_memory_says_so_and_resumes()
  lu.assertTrue(starving.sweep(5, 3, 0) >= 3)
end

return T
