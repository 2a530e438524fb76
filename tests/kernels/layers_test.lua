local ops = require("rille.tensor.ops")
local rille = require("rille")
local tensors = require("tests.support.tensors")
local T = {}

local function for_each_size(check)
  local stream, randn = tensors.draws("layers")
  local sizes = { { 0, 5 }, { 3, 0 }, { 1, 1 }, { 2, 16 }, { 311, 67 }, { 21, 1639 } }
  for _ = 1, 20 do
    sizes[#sizes + 1] = { stream:integer(1, 20), stream:integer(2, 100) }
  end
  for _, size in ipairs(sizes) do
    local _ <close> = rille.scope()
    check(table.concat(size, " x "), stream, randn, table.unpack(size))
  end
end

local function rms_norm(x, weight)
  return x * ((x * x):mean(2, true) + 1e-3):rsqrt() * weight
end

function T.test_rms_norm()
  for_each_size(function(label, stream, randn, rows, width)
    local x, weight, y_grad = randn(rows, width), randn(width), randn(rows, width)
    local y, x_grad, weight_grad = tensors.everywhere(label, function()
      return ops.rms_norm(x, weight, 1e-3), ops.rms_norm_grad(y_grad, x, weight, 1e-3)
    end)
    local expected = { tensors.gradients(rms_norm, { x, weight }, { y_grad }) }
    tensors.assert_close(y, rms_norm(x, weight), 2e-6, label)
    tensors.assert_close(x_grad, expected[1], 5e-6, label)
    tensors.assert_close(weight_grad, expected[2], 2e-5, label)
    tensors.assert_rows_independent(label, stream, rows, function(first, count)
      local part, part_grad = x:narrow(1, first, count), y_grad:narrow(1, first, count)
      return ops.rms_norm(part, weight, 1e-3), (ops.rms_norm_grad(part_grad, part, weight, 1e-3))
    end)
  end)
end

local function swiglu(gate, up)
  return gate * gate:sigmoid() * up
end

function T.test_swiglu()
  for_each_size(function(label, stream, randn, rows, width)
    local gate, up, y_grad = randn(rows, width) * 4, randn(rows, width), randn(rows, width)
    local y, gate_grad, up_grad = tensors.everywhere(label, function()
      return ops.swiglu(gate, up), ops.swiglu_grad(y_grad, gate, up)
    end)
    local expected = { tensors.gradients(swiglu, { gate, up }, { y_grad }) }
    tensors.assert_close(y, swiglu(gate, up), 2e-6, label)
    tensors.assert_close(gate_grad, expected[1], 5e-6, label)
    tensors.assert_close(up_grad, expected[2], 2e-6, label)
    tensors.assert_rows_independent(label, stream, rows, function(first, count)
      local function cut(whole)
        return whole:narrow(1, first, count)
      end
      return ops.swiglu(cut(gate), cut(up)), ops.swiglu_grad(cut(y_grad), cut(gate), cut(up))
    end)
  end)
end

function T.test_swiglu_of_huge_gates_is_finite()
  local gate, ones = rille.tensor({ -1e30, -200, -88, 0, 88, 200, 1e30 }), rille.ones(7)
  local y, gate_grad = tensors.everywhere("huge gates", function()
    return ops.swiglu(gate, ones), ops.swiglu_grad(ones, gate, ones)
  end)
  tensors.assert_close(y, { 0, 0, 0, 0, 88, 200, 1e30 }, 1e-6)
  tensors.assert_close(gate_grad, { 0, 0, 0, 0.5, 1, 1, 1 }, 1e-6)
end

local function rope(x, cos, sin)
  local pairs_, width = cos:size(2), x:size(3)
  local low, high = x:narrow(3, 1, pairs_), x:narrow(3, pairs_ + 1, pairs_)
  cos, sin = cos:unsqueeze(2), sin:unsqueeze(2)
  local rest = x:narrow(3, 2 * pairs_ + 1, width - 2 * pairs_)
  return rille.cat({ low * cos - high * sin, high * cos + low * sin, rest }, 3)
end

function T.test_rope()
  for_each_size(function(label, stream, randn, tokens, width)
    local x = randn(tokens, stream:integer(1, 3), width)
    local angles = randn(tokens, tensors.choose(stream, { width // 2, width // 2, width // 5 }))
    local cos, sin = angles:cos(), angles:sin()
    local y, back = tensors.everywhere(label, function()
      return ops.rope(x, cos, sin, false), ops.rope(x, cos, sin, true)
    end)
    tensors.assert_close(y, rope(x, cos, sin), 1e-6, label)
    tensors.assert_close(back, rope(x, cos, -sin), 1e-6, label)
    tensors.assert_rows_independent(label, stream, tokens, function(first, count)
      return ops.rope(x:narrow(1, first, count), cos:narrow(1, first, count),
        sin:narrow(1, first, count))
    end)
  end)
end

return T
