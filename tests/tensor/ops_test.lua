-- General ops against PyTorch, on every layout. tests/peers/make_tensor_fixtures.py has the cases.
local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function check_cases(lay_out)
  local stored = rille.safetensors.load("tests/fixtures/tensors/ops.safetensors")
  local names = { rille = rille, F = rille.nn.functional, select = select }
  local cases = {}
  for _, name in ipairs(rille.json.keys(stored)) do
    cases[#cases + 1] = name:match("^=(.*)")
    names[name] = name:find("^%a") and lay_out(stored[name]) or nil
  end
  lu.assertTrue(#cases > 250)
  for _, code in ipairs(cases) do
    local result, expected = load("return " .. code, code, "t", names)(), stored["=" .. code]
    lu.assertEquals(result.dtype, expected.dtype, code)
    if expected.dtype == "f32" or expected.dtype:find("f16") then
      tensors.assert_close(result, expected, code:find(":to%(") and 0 or 2e-6, code)
    else
      lu.assertEquals({ result.shape, result:to_list() }, { expected.shape, expected:to_list() },
        code)
    end
  end
end

function T.test_contiguous_inputs()
  check_cases(function(x) return x end)
end

function T.test_strided_inputs()
  check_cases(function(x)
    return rille.stack({ rille.zeros_like(x), x, rille.ones_like(x) }, -1):select(-1, 2)
  end)
end

function T.test_packed_inputs()
  check_cases(function(x) return x:dim() == 2 and x:pack() or x end)
end

function T.test_inputs_that_require_a_gradient()
  check_cases(function(x)
    x.requires_grad = x.dtype == "f32"
    return x
  end)
end

function T.test_long_rows_on_any_number_of_threads()
  local _, randn = tensors.draws("long")
  local x, list = randn(2500, 41), {}
  local sums, _, sorted, picked = tensors.everywhere("long rows", function()
    local order = x:argsort(1)
    return (x * 2 + 1):sum(1), x:cumsum(1), x:gather(1, order), x:pack():t():max(2)
  end)
  for i, value in ipairs(x:select(2, 41):to_list()) do
    list[i], list.sum = value, (list.sum or 0) + value * 2 + 1
  end
  table.sort(list)
  lu.assertAlmostEquals(sums:get(41), list.sum, 1e-3)
  lu.assertEquals(sorted:select(2, 41):to_list(), { table.unpack(list) })
  lu.assertEquals(picked:get(41), list[#list])
end

function T.test_every_half_float_survives_a_trip_through_f32()
  local path = support.temp_path()
  rille.safetensors.write(path, { bits = rille.arange(1 << 16):to("i16") })
  for dtype, nans in pairs({ F16 = 2046, BF16 = 254 }) do
    local text = support.read(path)
    local length = string.unpack("<i8", text)
    local header = text:sub(9, 8 + length):gsub("I16", dtype)
    local file = support.temp_file("", string.pack("<s8", header) .. text:sub(9 + length))
    local halves = rille.safetensors.load(file).bits
    local is_number = halves:eq(halves)
    lu.assertEquals((~is_number):sum():item(), nans)
    tensors.assert_same_bits(halves:to("f32"):to(halves.dtype):where(is_number, 0),
      halves:where(is_number, 0))
  end
end

-- Where rille parts from PyTorch, or PyTorch leaves the result undefined.
function T.test_values_worked_by_hand()
  local flags, big = rille.tensor({ true, false }), rille.tensor({ math.mininteger }, "i64")
  lu.assertEquals((flags + flags):to_list(), { 2, 0 })
  lu.assertEquals((rille.arange(3) ^ 2).dtype, "f32")
  lu.assertEquals(rille.arange(4):mean():item(), 1.5)
  lu.assertEquals((big // -1):item(), math.mininteger)
  lu.assertEquals((big + 1):item(), math.mininteger + 1)
  lu.assertEquals(rille.tensor({ 0 / 0, 1e30, -1e30 }):to("i64"):to_list(),
    { 0, math.maxinteger, math.mininteger })
  lu.assertEquals(rille.tensor({ 1e8, 1, -1e8 }):sum():item(), 1)
  lu.assertEquals(rille.ones(100000, "f16"):mean():item(), 1)
  lu.assertEquals(rille.zeros(0, 3):sum(1):to_list(), { 0, 0, 0 })
  lu.assertEquals({ rille.zeros(0):all():item(), rille.zeros(0):any():item() }, { true, false })
  support.raises("integer division by zero", function() return rille.arange(3) % 0 end)
end

function T.test_allclose()
  local x = rille.tensor({ 1, 100, math.huge })
  lu.assertTrue(rille.allclose(x, { 1, 100.0005, math.huge }))
  lu.assertFalse(rille.allclose(x, { 1, 100.002, math.huge }))
  lu.assertFalse(rille.allclose({ 1 }, { math.huge }))
  lu.assertFalse(rille.allclose(0 / 0, 0 / 0))
  lu.assertTrue(rille.allclose(rille.zeros(2), 0.05, { atol = 0.1 }))
end

return T
