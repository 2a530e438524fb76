local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

-- The arguments that run `code`, which begins on line 2, under the check. And the script's path.
local function script(code, ...)
  local path = support.temp_file(".lua", "rille.command({}) local t = rille.tensor\n" .. code)
  return { path, "--check-finite", ... }, path
end

local function assert_blames(code, what, line)
  local arguments, path = script(code)
  support.refuse(arguments, 1, ("rille: the op %s at %s:%d\n"):format(what, path, line))
end

function T.test_names_the_first_op_and_the_scripts_line()
  assert_blames("local x = t({ 1, 2 }) - 1.5\nx = x:sqrt()\nx = x * 2",
    "sqrt made a NaN from finite inputs,", 3)
  assert_blames("local x = t({ 1, 100 }):exp()", "exp made an infinity from finite inputs,", 2)
  assert_blames('local x = t({ 1e6 }):to("f16")', "copy made an infinity from finite inputs,", 2)
  assert_blames("local x = t({ 0 / 0 }) + 1", "add was given a NaN from a file or a Lua number,", 2)
end

function T.test_a_mask_passes_until_it_makes_a_nan()
  local masked = "local x = t({ 1, 2 }) + t({ 0, -math.huge })\nx:exp():sum()\n"
  support.succeed((script(masked .. "local huge = t({ 3e38 }) * 1")))
  assert_blames(masked .. "x = x * 0", "mul made a NaN from an infinity,", 4)
end

function T.test_a_backward_pass_is_traced_to_the_forward_line()
  assert_blames("local x = t({ 0.0, 1 }) x.requires_grad = true\nlocal y = x:sqrt()\n"
    .. "y:sum():backward()",
    "div made an infinity from finite inputs, in the backward pass of sqrt, which ran", 3)
end

function T.test_an_op_that_writes_in_place_is_judged_by_what_it_read()
  local start = 'local ops = require("rille.tensor.ops")\n'
    .. "local w, x = rille.full({ 2, 2 }, math.huge):pack(), rille.ones(2, 2)\n"
  support.succeed((script(start .. "ops.linear_weight_grad(x, x, w, true)")))
  assert_blames(start .. "ops.linear_weight_grad(x * 1e30, x * 1e30, w, false)",
    "linear_weight_grad made an infinity from finite inputs,", 4)
end

function T.test_may_warn_once_for_each_place()
  local _, messages = support.succeed((script("for _ = 1, 3 do local x = t({ -1 }):log() + 1 end",
    "--check-finite-action", "warn")))
  lu.assertEquals(select(2, messages:gsub("warning: the op", "")), 1)
  lu.assertStrContains(messages, "log made a NaN from finite inputs")
  lu.assertStrContains(messages, "  x: f32 [1], from -1 to -1")
end

function T.test_names_the_step_layer_and_weight_in_training()
  local spoiler = training.patch([[hooks:wrap("run.step_end", function(inner, ...)
    local weight = hooks.run.models.policy.network.model.layers[2].mlp.down_proj.weight
    rille.no_grad(weight.copy_from, weight, 3e38) return inner(...) end)]])
  support.refuse(training.arguments(support.temp_path(), "--check-finite", "--feature", spoiler), 1,
    "rille: step 2: the op linear made ", "from finite inputs, in layer 2, at lua/rille/models/",
    "weight (model.layers.1.mlp.down_proj.weight): f32")
  local adder = training.patch([[hooks:wrap("model.layer", function(inner, ...)
    return inner(...) / 0 end)]])
  support.refuse(training.arguments(support.temp_path(), "--check-finite", "--feature", adder), 1,
    ("after layer 1, at %s:3\n"):format(adder))
end

function T.test_changes_no_weight()
  lu.assertTrue(training.result(training.train("--check-finite", "--kl-coef", 0.1))
    == training.result(training.train("--kl-coef", 0.1)))
end

return T
