local lu = require("luaunit")
local nn = require("rille.nn")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

function T.test_parameters_are_named_by_path_once_each_in_a_fixed_order()
  local shared = nn.linear(2, 2, { bias = false })
  local net = nn.module({
    layers = { shared, nn.layer_norm(2), shared },
    gain = nn.parameter(rille.ones(1)),
    buffer = rille.ones(1),
  }, print)
  net.layers.owner = net
  local names = {}
  for i, parameter in ipairs(net:parameters()) do
    names[i] = parameter.name
  end
  lu.assertEquals(names, { "gain", "layers.0.weight", "layers.1.bias", "layers.1.weight" })
end

function T.test_blocks_start_as_pytorchs_do()
  rille.random.seed(1)
  local linear, norm = nn.linear(100, 200), nn.layer_norm(3)
  for _, weight in ipairs({ linear.weight, linear.bias }) do
    lu.assertAlmostEquals({ weight:min():item(), weight:max():item() }, { -0.1, 0.1 }, 0.004)
  end
  lu.assertAlmostEquals(nn.embedding(100, 200).weight:std():item(), 1, 0.02)
  lu.assertEquals({ norm.weight:to_list(), norm.bias:to_list() }, { { 1, 1, 1 }, { 0, 0, 0 } })
  tensors.assert_close(nn.rms_norm(2, { eps = 3.5 })(rille.tensor({ 3, 4 })), { 0.75, 1 }, 1e-6)
  tensors.assert_close(nn.layer_norm(2, { eps = 3 })(rille.tensor({ 3, 5 })), { -0.5, 0.5 }, 1e-6)
  support.raises("nn.linear has no option eps", nn.linear, 1, 1, { eps = 1 })
end

function T.test_an_embedding_takes_ids_of_any_shape()
  local embedding = nn.embedding(20, 3)
  local vectors = embedding({ { 19, 0 }, { 0, 0 } })
  tensors.assert_same_bits(vectors[1][1], embedding.weight[20])
  vectors:sum():backward()
  lu.assertEquals(embedding.weight.grad:t()[1]:index_select(1, { 0, 1, 19 }):to_list(), { 3, 0, 1 })
end

function T.test_a_parameter_outlives_its_scope_and_forgets_its_history()
  local source = rille.ones(2, { requires_grad = true })
  local weight
  do
    local _ <close> = rille.scope()
    weight = nn.parameter(source * 2)
  end
  weight:sum():backward()
  lu.assertEquals({ weight.grad:to_list(), source.grad }, { { 1, 1 } })
end

function T.test_token_logprobs_in_several_runs_match_the_whole_matrix_of_logits()
  local stream, randn = tensors.draws("runs")
  local tokens, outputs = 17, (1 << 20) + 3
  local hidden, weight, seed = randn(tokens, 2), randn(outputs, 2), randn(tokens)
  local ids = (rille.rand(tokens, { stream = stream }) * 50):to("i32")
  local function fused(h, w)
    return (nn.functional.token_logprobs(h, w, ids, 0.8, 50))
  end
  local function whole(h, w)
    local logits = h:matmul(w:narrow(1, 1, 50):t()) / 0.8
    return logits:log_softmax():gather(2, ids:unsqueeze(2)):squeeze(2)
  end
  tensors.assert_close(fused(hidden, weight), whole(hidden, weight), 1e-5)
  local expected = { tensors.gradients(whole, { hidden, weight }, { seed }) }
  for _, laid_out in ipairs({ weight, weight:pack() }) do
    for i, grad in ipairs({ tensors.gradients(fused, { hidden, laid_out }, { seed }) }) do
      lu.assertTrue(rille.allclose(grad, expected[i], { atol = 1e-5 }))
    end
  end
end

function T.test_fused_functions_refuse_what_they_cannot_differentiate()
  local F, x = nn.functional, rille.ones(1, 1, 2, { requires_grad = true })
  local segments = rille.tensor({ { -1, 0, 1, 1, 0 } }, "i32")
  support.raises("cos and sin get no gradient", F.rope, x, x[1], x[1])
  support.raises("no gradient flows through a cache", F.attention, x, x, x, segments,
    { pages = segments })
  support.raises("attention has no option is_causal", F.attention, x, x, x, segments,
    { is_causal = true })
end

return T
