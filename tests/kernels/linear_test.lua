local ops = require("rille.tensor.ops")
local rille = require("rille")
local tensors = require("tests.support.tensors")
local T = {}

-- a times the transpose of b, from ops that share no code with the matmul.
local function product(a, b)
  return (a:contiguous():unsqueeze(2) * b:contiguous()):sum(3)
end

-- Calls `check(label, stream, x, weight, y_grad)` for sizes round the tiles' and blocks' edges.
local function for_each_size(check)
  local sizes = {
    { 0, 5, 7 }, { 1, 1, 1 }, { 16, 16, 16 }, { 307, 1621, 19 }, { 19, 37, 1667 },
    { 1633, 21, 35 }, { 5, 331, 309 }, { 1, 1700, 203 }, { 97, 96, 160 },
    { 200, 1610, 20 }, { 20, 200, 1610 },
  }
  tensors.for_each_product("linear", sizes, 30, 40, check)
end

-- An f32 chain of n terms of size 1 has an error of a few times n * 2^-24.
local function tolerance(depth)
  return 3e-7 * (depth + 4)
end

function T.test_linear()
  for_each_size(function(label, stream, x, weight)
    local bias = rille.randn(#weight, { stream = stream })
    local plain, biased = tensors.everywhere(label, function()
      return ops.linear(x, weight), ops.linear(x, weight, bias)
    end)
    local expected = product(x, weight)
    tensors.assert_close(plain, expected, tolerance(x:size(2)), label)
    tensors.assert_close(biased, expected + bias, tolerance(x:size(2)), label)
    tensors.assert_same_bits(ops.linear(x, weight:contiguous()), plain, label .. ", unpacked")
    tensors.assert_rows_independent(label, stream, #x, function(first, count)
      return ops.linear(x:narrow(1, first, count), weight, bias)
    end)
  end)
end

function T.test_input_gradient()
  for_each_size(function(label, stream, _, weight, y_grad)
    local x_grad = tensors.everywhere(label, function()
      return ops.linear_input_grad(y_grad, weight)
    end)
    tensors.assert_close(x_grad, product(y_grad, weight:t()), tolerance(#weight), label)
    tensors.assert_rows_independent(label, stream, #y_grad, function(first, count)
      return ops.linear_input_grad(y_grad:narrow(1, first, count), weight)
    end)
  end)
end

function T.test_weight_gradient_is_set_or_added()
  for_each_size(function(label, _, x, weight, y_grad)
    local set, added, squares = tensors.everywhere(label, function()
      local fresh, earlier = rille.empty_like(weight), rille.empty_like(weight):copy_from(weight)
      ops.linear_weight_grad(y_grad, x, fresh, false)
      ops.linear_weight_grad(y_grad, x, earlier, true)
      return fresh, earlier, ops.sum_squares(fresh)
    end)
    local expected = product(y_grad:t(), x:t())
    tensors.assert_close(set, expected, tolerance(#x), label)
    tensors.assert_close(added, expected + weight, tolerance(#x), label)
    -- This sum also reads what fills the last panel, which must have stayed zero.
    tensors.assert_close(squares, (set * set):sum(), 1e-5, label)
  end)
end

function T.test_leading_axes_are_rows()
  local _, randn = tensors.draws("axes")
  local x, weight = randn(2, 3, 5), randn(7, 5)
  local flat = ops.linear(x:reshape(6, 5), weight)
  tensors.assert_same_bits(ops.linear(x, weight), flat:reshape(2, 3, 7))
  tensors.assert_same_bits(ops.linear(x[1][1], weight), flat[1])
end

return T
