local ops = require("rille.tensor.ops")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function ids_of(list)
  return rille.tensor(list, "i32")
end

local function composed(logits, ids, temperature, vocabulary)
  local scaled = logits:narrow(2, 1, vocabulary) / temperature
  local all = scaled:log_softmax()
  return all:gather(2, ids:unsqueeze(2)):squeeze(2), -(all:exp() * all):sum(2)
end

local function fused(logits, ids, temperature, vocabulary, logprobs_grad, entropy_grad)
  local logprobs, entropy = ops.logprobs(logits, ids, temperature, vocabulary)
  local grad = logits:clone()
  ops.logprobs_grad(grad, ids, temperature, vocabulary, logprobs_grad, entropy_grad)
  return logprobs, entropy, grad
end

function T.test_matches_a_composition_with_its_gradient()
  local stream, randn = tensors.draws("logprobs")
  local sizes = { { 0, 5 }, { 1, 1 }, { 2, 16 }, { 303, 41 }, { 3, 20011 } }
  for _ = 1, 20 do
    sizes[#sizes + 1] = { stream:integer(1, 12), stream:integer(2, 300) }
  end
  for case, size in ipairs(sizes) do
    local _ <close> = rille.scope()
    local label, rows, vocabulary = table.concat(size, " x "), table.unpack(size)
    local logits = randn(rows, vocabulary + case % 3 * 9) * 3
    local ids = (rille.rand(rows, { stream = stream }) * vocabulary):to("i32")
    local temperature = tensors.choose(stream, { 1, 0.6, 1.7 })
    local seeds = { randn(rows), case % 2 == 0 and randn(rows) or nil }
    local results = { tensors.everywhere(label, function()
      return fused(logits, ids, temperature, vocabulary, seeds[1], seeds[2])
    end) }
    local function reference(x)
      return composed(x, ids, temperature, vocabulary)
    end
    local expected = { reference(logits) }
    expected[3] = tensors.gradients(reference, { logits }, seeds)
    for i = 1, 3 do
      tensors.assert_close(results[i], expected[i], 1e-5, label .. ", result " .. i)
    end
    tensors.assert_rows_independent(label, stream, rows, function(first, count)
      local function cut(whole)
        return whole and whole:narrow(1, first, count)
      end
      return fused(cut(logits), cut(ids), temperature, vocabulary, cut(seeds[1]), cut(seeds[2]))
    end)
  end
end

function T.test_output_rows_with_no_token_have_no_probability()
  local logprobs, entropy = ops.logprobs(rille.zeros(1, 4), ids_of({ 0 }), 1, 3)
  tensors.assert_close(logprobs, { -1.098612 }, 1e-6)
  tensors.assert_close(entropy, { 1.098612 }, 1e-6)
  support.raises("token id 3 is outside", ops.logprobs, rille.zeros(1, 4), ids_of({ 3 }), 1, 3)
end

function T.test_logits_are_divided_by_the_temperature()
  local logprobs = ops.logprobs(rille.tensor({ { 2, 1, 0 } }), ids_of({ 0 }), 0.5, 3)
  tensors.assert_close(logprobs, { -0.142932 }, 1e-6)
end

function T.test_far_apart_and_masked_logits_stay_finite()
  local logits = rille.tensor({ { 1000, -1000, 1000 }, { 0, -math.huge, 0 } })
  local logprobs, entropy, grad = tensors.everywhere("extremes", function()
    return fused(logits, ids_of({ 1, 0 }), 1, 3, rille.ones(2), rille.ones(2))
  end)
  tensors.assert_close(logprobs, { -2000 - math.log(2), -math.log(2) }, 1e-6)
  tensors.assert_close(entropy, { math.log(2), math.log(2) }, 1e-6)
  tensors.assert_close(grad, { { -0.5, 1, -0.5 }, { 0.5, 0, -0.5 } }, 1e-6)
end

return T
