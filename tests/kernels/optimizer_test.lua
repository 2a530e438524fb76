local lu = require("luaunit")
local ops = require("rille.tensor.ops")
local rille = require("rille")
local tensors = require("tests.support.tensors")
local T = {}

local SIZES = { { 0, 3 }, { 1, 1 }, { 16, 4 }, { 7, 13 }, { 33, 50 }, { 301, 211 } }

local function for_each_layout(check)
  local _, randn = tensors.draws("optimizer")
  for _, size in ipairs(SIZES) do
    for _, packed in ipairs(size[1] > 0 and { false, true } or { false }) do
      local _ <close> = rille.scope()
      local function laid_out(values)
        return rille.empty(size, { packed = packed }):copy_from(values)
      end
      check(table.concat(size, " x ") .. (packed and ", packed" or ""), laid_out, function()
        return randn(table.unpack(size))
      end)
    end
  end
end

function T.test_adamw_matches_the_papers_formula()
  local step, lr, beta1, beta2, eps, decay, scale = 3, 0.1, 0.8, 0.95, 1e-3, 0.2, 0.5
  for_each_layout(function(label, laid_out, randn)
    local weight, mean, variance = randn(), randn(), randn():abs()
    for _, grad in ipairs({ laid_out(randn()), false }) do
      local results = { tensors.everywhere(label, function()
        local w, m, v = laid_out(weight), laid_out(mean), laid_out(variance)
        ops.adamw(w, grad or nil, m, v, step, lr, beta1, beta2, eps, decay, scale)
        return w, m, v, ops.sum_squares(w)
      end) }
      local g = (grad or 0) * scale
      local m, v = mean * beta1 + g * (1 - beta1), variance * beta2 + g * g * (1 - beta2)
      local w = weight * (1 - lr * decay)
        - lr * (m / (1 - beta1 ^ step)) / ((v / (1 - beta2 ^ step)):sqrt() + eps)
      for i, expected in ipairs({ w, m, v, (w * w):sum() }) do
        tensors.assert_close(results[i], expected, 2e-6, label .. ", result " .. i)
      end
    end
  end)
end

function T.test_sum_of_squares()
  for_each_layout(function(label, laid_out, randn)
    local x = laid_out(randn())
    local sum = tensors.everywhere(label, function() return ops.sum_squares(x) end)
    tensors.assert_close(sum, (x * x):sum(), 1e-6, label)
  end)
end

function T.test_a_thousand_tiny_updates_are_not_lost()
  local weight = rille.nn.parameter(rille.ones(1))
  local optimizer = rille.optim.adamw({ weight }, { lr = 1e-6 })
  for _ = 1, 1000 do
    weight.grad = rille.ones(1)
    optimizer:step()
  end
  lu.assertAlmostEquals(weight:item(), 0.999, 2e-5)
end

return T
