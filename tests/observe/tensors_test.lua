local lu = require("luaunit")
local tensors = require("rille.observe.tensors")
local T = {}

function T.test_figures_are_of_the_finite_elements()
  local values = rille.tensor({ 3, 0 / 0, -4, math.huge, -math.huge, 1 })
  local summary = tensors.summary(values)
  summary.digest = nil
  lu.assertEquals(summary,
    { min = -4, max = 3, mean = 0, norm = math.sqrt(26), nans = 1, infinities = 2 })
  lu.assertEquals({ tensors.count_non_finite(values:to("bf16")) }, { 1, 2 })
  lu.assertEquals({ tensors.count_non_finite(rille.tensor({ 3e38, 3e38 })) }, { 0, 0 })
  lu.assertEquals(tensors.summary(rille.tensor({ 1, 2, 6 }, "i32")).mean, 3)
end

function T.test_the_digest_sees_every_bit_and_no_layout()
  local function digest(tensor)
    return tensors.summary(tensor).digest
  end
  local matrix = rille.randn(45, 51)
  lu.assertEquals(digest(matrix:pack()), digest(matrix))
  lu.assertEquals(digest(matrix:transpose(1, 2):contiguous():transpose(1, 2)), digest(matrix))
  local values, seen = rille.zeros(2051):to_list(), { [digest(rille.zeros(2051))] = true }
  for _, place in ipairs({ 1, 2, 1024, 1025, 2050, 2051 }) do
    values[place] = -0.0
    local changed = digest(rille.tensor(values))
    lu.assertNil(seen[changed])
    values[place], seen[changed] = 0.0, true
  end
end

return T
