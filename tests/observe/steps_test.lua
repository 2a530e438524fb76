local lu = require("luaunit")
local steps = require("rille.observe.steps")
local T = {}

function T.test_reads_steps_and_ranges()
  lu.assertEquals(steps.parse("3"), { { 3, 3 } })
  lu.assertEquals(steps.parse("1, 10 - 12,90-"), { { 1, 1 }, { 10, 12 }, { 90, math.huge } })
  lu.assertTrue(steps.holds("1,10-12", 12))
  lu.assertFalse(steps.holds("1,10-12", 9))
end

function T.test_names_the_flag_of_a_bad_choice()
  for _, text in ipairs({ "", "0", "5-2", "1,", "1 2", "-3", "1.5", "all", ("9"):rep(30) }) do
    lu.assertStrContains(steps.problem({ my_steps = text }, "my_steps"), "--my-steps must name")
  end
  lu.assertNil(steps.problem({}, "my_steps"))
end

return T
