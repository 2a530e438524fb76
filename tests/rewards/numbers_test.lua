local lu = require("luaunit")
local numbers = require("rille.rewards.numbers")
local T = {}

local function assert_finals(cases)
  for text, value in pairs(cases) do
    lu.assertEquals(numbers.final(text) or false, value, text)
  end
end

function T.test_numbers_as_they_are_written()
  assert_finals({
    ["It costs $1,234.50."] = 1234.5,
    ["1,234,567 people"] = 1234567,
    ["1{,}234 or 5,\\!678"] = 5678,
    ["1,2,3"] = 3,
    ["1234,567"] = 567,
    ["12,3456"] = 3456,
    ["So 18.00"] = 18,
    ["007"] = 7,
    ["about .5"] = 0.5,
    ["Done.5"] = 5,
    ["and...5"] = 5,
    ["2.5e3"] = 2500,
    ["3 eggs"] = 3,
    ["3/4 of it"] = 0.75,
    ["\\dfrac{1}{2}"] = 0.5,
    ["20%"] = 20,
    ["no digits"] = false,
  })
end

function T.test_a_dash_is_a_sign_only_where_it_cannot_subtract()
  assert_finals({ ["is -3"] = -3, ["−3"] = -3, ["-$3"] = -3, ["$-3"] = -3, ["x=-1/2"] = -0.5 })
  assert_finals({ ["5-3"] = 3, ["5 - 3"] = 3, ["(5)-3"] = 3, ["COVID-19"] = 19 })
end

function T.test_long_integers_keep_every_digit()
  local long = numbers.last("100000000000000000001")
  lu.assertNotEquals(numbers.last("100000000000000000002"), long)
  lu.assertEquals(numbers.last("100,000,000,000,000,000,001.0"), long)
end

function T.test_the_last_mark_beats_the_last_number()
  assert_finals({
    ["#### 42\nThat took 3 steps."] = 42,
    ["#### **$42** in 3 steps"] = 42,
    ["#### 41\nNo:\n####\n42, in 3 steps"] = 42,
    ["\\boxed{\\$1,234} after 3 steps"] = 1234,
    ["\\boxed{x = 2 + 5 = 7 \\text{ cm}} 3"] = 7,
    ["\\boxed{1} #### 2 3"] = 2,
    ["#### 1 \\boxed{2} 3"] = 2,
    ["#### Step 1\nIt is 9"] = 9,
    ["Put it in \\boxed{}: 9"] = 9,
    ["\\boxed{4 and then 9"] = 9,
  })
end

function T.test_a_box_that_holds_no_plain_number_has_no_value()
  assert_finals({ ["\\boxed{\\sqrt{2}}"] = false, ["\\boxed{3 or 4}"] = false })
  assert_finals({ ["\\boxed{5^{5^{5^{5^5}}}}"] = false, ["7 \\boxed{none}"] = false })
end

function T.test_time_is_linear_in_the_text()
  local pieces = { "1", "0", "1,111", "\\boxed{", "#", "#### ", "-", " ", "1/", "=", "1." }
  for _, piece in ipairs(pieces) do
    local text, start = piece:rep(100000 // #piece), os.clock()
    numbers.final(text)
    numbers.only(text)
    lu.assertTrue(os.clock() - start < 2, piece)
  end
end

return T
