local lu = require("luaunit")
local memory = require("tests.support.memory")
local T = {}

-- The tiny Qwen3 has 2 layers. With 64 tokens, every tensor is a whole number of the pool's blocks.
local TOKENS, HIDDEN, INNER, HEADS, WIDTH = 64, 34, 35, 4, 12

local function kept_for_each_token(settings)
  return (memory.kept(settings, 2 * TOKENS) - memory.kept(settings, TOKENS)) // (4 * TOKENS)
end

local usual

-- In floats for each token.
local function saved_by(settings)
  usual = usual or kept_for_each_token({})
  return usual - kept_for_each_token(settings)
end

function T.test_each_kind_lowers_the_peak_of_the_passes()
  for _, settings in ipairs({ { "recompute" }, { "recompute", recompute_method = "block" },
    { "recompute", recompute_granularity = "selective" }, { "recompute-activation-function" },
    { "recompute-norm" } }) do
    settings.length = 100
    memory.compare(settings, "train")
  end
end

function T.test_a_block_is_the_first_layers_and_a_group_keeps_one_input()
  local all = saved_by({ "recompute" })
  lu.assertAlmostEquals(saved_by({ "recompute", recompute_method = "block" }), all / 2, 2)
  lu.assertEquals(saved_by({ "recompute", recompute_num_layers = 2 }), all + HIDDEN)
  memory.assert_same(memory.train({ "recompute", recompute_num_layers = 2 }), memory.train({}))
end

function T.test_selective_drops_the_results_of_attention()
  lu.assertEquals(saved_by({ "recompute", recompute_granularity = "selective" }),
    2 * (HEADS * WIDTH + HEADS))
end

function T.test_an_activation_function_saves_one_tensor_in_each_layer()
  lu.assertEquals(saved_by({ "recompute-activation-function" }), 2 * INNER)
  for count = 0, 1 do
    lu.assertEquals(saved_by({ "recompute-activation-function",
      recompute_activation_function_num_layers = count }), count * INNER)
  end
end

function T.test_a_norm_saves_one_tensor_each_in_the_layers_after_those_recomputed_whole()
  lu.assertEquals(saved_by({ "recompute-norm" }), 4 * HIDDEN)
  lu.assertEquals(saved_by({ "recompute", "recompute-norm", recompute_method = "block",
    recompute_norm_num_layers = 1 }) - saved_by({ "recompute", recompute_method = "block" }),
    2 * HIDDEN)
end

function T.test_a_feature_may_choose_the_layers_by_number()
  local skipped = require("rille.memory.layers").recomputed({})
  for _, case in ipairs({ { count = 1, saves = 1 }, { skipped = skipped + 1, saves = 1 },
    { skipped = 2, count = 1, saves = 0 } }) do
    saved_by({}) -- measures the usual before the patch
    rille.hooks.apply("own", function(hooks)
      require("rille.memory.rebuild").patch(hooks,
        { ops = { "swiglu" }, skipped = case.skipped, count = case.count })
    end)
    local _ <close> = require("rille.cleanup")(function() rille.hooks.undo("own") end)
    lu.assertEquals(saved_by({}), case.saves * INNER)
  end
end

function T.test_a_norm_has_nothing_to_drop_where_all_layers_are_recomputed()
  require("tests.support").refuse({ "sft", "--model", "M", "--data", "D", "--dry-run",
    "--recompute", "--recompute-norm" }, 2, "give it --recompute-method block")
end

-- No language model: composed norms and activations, and draws from the default stream.
local function pass_of_other_layers(settings)
  local _ <close> = memory.patched(settings)
  local nn, layers = rille.nn, {}
  rille.random.seed(1)
  for i = 1, 2 do
    layers[i] = nn.module({ index = i, norm = nn.layer_norm(16), up = nn.linear(16, 64),
      down = nn.linear(64, 16) }, function(self, x)
      return x + self.down(self.up(self.norm(x)):silu()) * rille.rand(x.shape):gt(0.5)
    end, { keeps_tensors = false })
  end
  local x = rille.randn(64, 16, { requires_grad = true })
  collectgarbage()
  local before = rille.device.memory_allocated()
  local loss
  do
    local scope <close> = rille.scope()
    loss = scope:keep(rille.hooks.call("model.layers", layers, x, {}):sum())
  end
  local kept = rille.device.memory_allocated() - before
  loss:backward()
  return { x.grad:to_list(), layers[1].up.weight.grad:to_list(), rille.rand(1):item() }, kept
end

function T.test_other_layers_keep_their_gradients_and_their_dropout()
  local expected, plain = pass_of_other_layers({})
  for _, name in ipairs({ "recompute", "recompute-norm", "recompute-activation-function" }) do
    local result, kept = pass_of_other_layers({ name })
    lu.assertEquals(result, expected, name)
    lu.assertTrue(kept <= plain - 2 * 4 * 64 * 16, name)
  end
end

return T
