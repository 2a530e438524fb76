local lu = require("luaunit")
local rille = require("rille")
local tensors = require("tests.support.tensors")
local T = {}

function T.test_lists_go_in_and_come_out()
  for _, case in ipairs({
    { 2.5, "f32", {} },
    { false, "bool", {} },
    { { { 1, 2, 3 }, { 4, 5, 6 } }, "f32", { 2, 3 } },
    { { { {}, {} } }, "f32", { 1, 2, 0 } },
    { { true, false }, "bool", { 2 } },
  }) do
    local tensor = rille.tensor(case[1])
    lu.assertEquals({ tensor:to_table(), tensor.dtype, tensor.shape }, case)
  end
  lu.assertEquals(rille.tensor({ math.maxinteger, 2.0 }, "i64"):to_list(), { math.maxinteger, 2 })
  lu.assertEquals(rille.tensor({ { 1, 2 } }, { packed = true }):to_table(), { { 1, 2 } })
end

function T.test_sizes_come_as_a_list_or_as_arguments_with_options_or_a_dtype()
  for _, ones in ipairs({
    rille.ones(2, 1, "i32"),
    rille.ones({ 2, 1 }, "i32"),
    rille.ones(2, 1, { dtype = "i32" }),
    rille.full({ 2, 1 }, 1, "i32"),
    rille.ones_like(rille.zeros(2, 1), "i32"),
    rille.zeros({ 2, 1 }, { dtype = "i32" }) + 1,
  }) do
    lu.assertEquals({ ones.dtype, ones:to_table() }, { "i32", { { 1 }, { 1 } } })
  end
  lu.assertEquals(rille.zeros({ dtype = "i8" }).dtype, "i8")
  lu.assertEquals(rille.zeros().shape, {})
  lu.assertEquals(rille.arange(3, "f16"):to_list(), { 0, 1, 2 })
  lu.assertEquals(rille.arange(5, 2).shape, { 0 })
  lu.assertTrue(rille.zeros_like(rille.ones(3, 2):pack()):is_packed())
end

function T.test_draws_have_the_right_moments_and_follow_their_stream()
  local function draw(seed, options)
    options.stream = rille.random.stream(seed)
    return rille.randn(200, 250, options)
  end
  local normal = tensors.everywhere("randn", function() return draw(1, {}) end)
  local uniform = rille.rand(50000, { stream = rille.random.stream(1) })
  lu.assertAlmostEquals({ normal:mean():item(), normal:std():item() }, { 0, 1 }, 0.015)
  lu.assertAlmostEquals(normal:abs():gt(1.96):mean():item(), 0.05, 0.004)
  lu.assertAlmostEquals({ uniform:mean():item(), uniform:var():item() }, { 0.5, 1 / 12 }, 0.004)
  lu.assertTrue(uniform:min() >= 0 and uniform:max() < 1)
  tensors.assert_same_bits(draw(1, { packed = true }), normal)
  lu.assertFalse(rille.allclose(draw(2, {}), normal))
end

function T.test_the_default_stream_moves_on_and_can_be_seeded()
  rille.random.seed(7)
  local first, second = rille.rand(4), rille.rand(4)
  rille.random.seed(7)
  tensors.assert_same_bits(rille.rand(4), first)
  lu.assertNotEquals(first:to_list(), second:to_list())
end

return T
