local lu = require("luaunit")
local ops = require("rille.tensor.ops")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function for_each_size(check)
  local sizes = { { 0, 5, 7 }, { 1, 1, 1 }, { 3, 1101, 33 }, { 101, 37, 300 }, { 7, 1700, 19 } }
  tensors.for_each_product("narrow weights", sizes, 12, 20, check)
end

function T.test_rounding_takes_ties_away_from_zero()
  local tie, step = 2 ^ -8, 2 ^ -7
  local weight = rille.tensor({ { 1 + tie, -1 - tie, 1 + 3 * tie, 1 + tie / 2, math.huge } })
  lu.assertEquals(ops.round_weight(weight):to_list(),
    { 1 + step, -1 - step, 1 + 2 * step, 1, math.huge })
  lu.assertIsNaN(ops.round_weight(rille.tensor({ { 0 / 0 } })):item())
end

function T.test_a_bf16_weight_gives_the_bits_of_its_f32_values()
  for_each_size(function(label, _, x, weight, y_grad)
    local rounded = ops.round_weight(weight)
    local y, x_grad = tensors.everywhere(label, function()
      return ops.linear(x, rounded), ops.linear_input_grad(y_grad, rounded)
    end)
    tensors.assert_same_bits(y, ops.linear(x, rounded:to("f32")), label)
    tensors.assert_same_bits(x_grad, ops.linear_input_grad(y_grad, rounded:to("f32")), label)
  end)
end

function T.test_linear_writes_into_given_memory()
  local x, weight, into = rille.randn(3, 5), rille.randn(7, 5), rille.zeros(5, 7)
  ops.linear(x, weight, nil, into:narrow(1, 2, 3))
  local border = rille.zeros(1, 7)
  tensors.assert_same_bits(into, rille.cat({ border, ops.linear(x, weight), border }), "into")
  support.raises("into is [5, 7], but must be [3, 7]", ops.linear, x, weight, nil, into)
end

local function rounded_to(values, steps)
  return (values / steps):round() * steps
end

function T.test_quantized_linear_multiplies_the_rounded_values()
  for_each_size(function(label, stream, x, weight)
    local bias = rille.randn(#weight, { stream = stream })
    local codes, scales = ops.quantize_weight(weight)
    local y = tensors.everywhere(label, function()
      return ops.linear_quantized(x, codes, scales, bias)
    end)
    tensors.assert_close(scales, weight:abs():max(2) / 127, 1e-7, label)
    -- The identity matrix reads the weights back out.
    local count = rille.arange(weight:size(2))
    local held = ops.linear_quantized(count:unsqueeze(2):eq(count):to("f32"), codes, scales):t()
    local worst = ((held - weight):abs() / scales:unsqueeze(2)):max():item()
    lu.assertTrue(worst <= 0.5001, ("%s: a weight is off by %g steps"):format(label, worst))
    local short = rounded_to(x, x:abs():max(2, true) / 32767)
    -- A value that lies almost half way may round to the other side here: one step of 2^-15.
    tensors.assert_close(y, (short:unsqueeze(2) * held):sum(3) + bias, 1e-3, label)
    tensors.assert_rows_independent(label, stream, #x, function(first, rows)
      return ops.linear_quantized(x:narrow(1, first, rows), codes, scales, bias)
    end)
  end)
end

function T.test_the_largest_sums_do_not_overflow()
  local y = tensors.everywhere("ones", function()
    return ops.linear_quantized(rille.ones(1, 5000), ops.quantize_weight(-rille.ones(2, 5000)))
  end)
  tensors.assert_close(y, { { -5000, -5000 } }, 1e-6)
end

function T.test_a_nan_reaches_the_result()
  local x = rille.tensor({ { 1, 0 / 0 } })
  lu.assertIsNaN(ops.linear_quantized(x, ops.quantize_weight(rille.ones(1, 2))):item())
end

return T
