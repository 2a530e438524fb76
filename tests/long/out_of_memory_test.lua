local lu = require("luaunit")
local starving = require("tests.support.starving")
local T = { setUp = starving.skip_if_sanitized }

-- Lua collects and asks again, so it outlives one refusal.
function T.test_one_refusal_at_each_place_that_asks()
  lu.assertTrue(starving.sweep(120, 1, 1) > 20)
end

function T.test_a_few_refusals_in_a_row()
  lu.assertTrue(starving.sweep(60, 3, 0) > 30)
end

function T.test_no_memory_ever_again()
  lu.assertTrue(starving.sweep(60, 1 << 40, 0) > 50)
end

function T.test_a_cap_on_address_space()
  local failures, caps = 0, 0
  for mebibytes = 16, 496, 24 do
    failures, caps = failures + (starving.capped(mebibytes) and 1 or 0), caps + 1
  end
  lu.assertTrue(failures > 0 and failures < caps, failures)
end

return T
