local autograd = require("rille.autograd")
local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function leaf(values)
  return rille.tensor(values, { requires_grad = true })
end

local function failing_backward(part, root, ...)
  support.raises(part, root.backward, root, ...)
end

function T.test_gradients_add_up_over_paths_and_passes()
  local x = leaf({ 1, 2 })
  local shared = x * x;
  (shared + shared * x):sum():backward()
  lu.assertEquals(x.grad:to_list(), { 5, 16 })
  x:sum():backward()
  lu.assertEquals(x.grad:to_list(), { 6, 17 })
  lu.assertNil(shared.grad)
end

function T.test_a_seed_weights_the_result_and_is_left_alone()
  local x, y, seed = leaf({ 1, 2 }), leaf({ 0, 0 }), rille.tensor({ 10, -1 })
  local sum = x * x + y
  sum:backward(seed, { keep_graph = true })
  sum:backward({ 1, 1 })
  y:backward(seed)
  lu.assertEquals({ x.grad:to_list(), y.grad:to_list() }, { { 22, 0 }, { 21, -1 } })
  lu.assertEquals(seed:to_list(), { 10, -1 })
  failing_backward("the gradient of a tensor [2] cannot be [3]", x * 2, rille.ones(3))
end

function T.test_a_second_pass_needs_keep_graph()
  local x = leaf(3)
  local square = x * x
  square:backward({ keep_graph = true })
  square:backward()
  lu.assertEquals(x.grad:item(), 12)
  failing_backward("keep_graph = true", square + 1)
  lu.assertEquals(x.grad:item(), 12)
end

function T.test_a_long_chain_and_a_wide_join()
  local x, parts = leaf({ 1 }), {}
  local y = x
  for i = 1, 3000 do
    y, parts[i] = y + x, x
  end
  rille.cat({ y, rille.cat(parts) }):sum():backward()
  lu.assertEquals(x.grad:item(), 6001)
end

function T.test_a_change_in_place_is_found()
  local x, factor = leaf({ 1, 2 }), rille.tensor({ 3, 4 })
  local product = (x * factor):sum()
  factor[1] = 0
  failing_backward("mul needs a tensor [2] that was changed in place", product)

  local layer = rille.nn.linear(2, 1)
  local optimizer, stale = rille.optim.adamw(layer), layer(x):sum()
  optimizer:step()
  failing_backward("linear needs a tensor weight that was changed in place", stale)
end

function T.test_no_grad_nests_ends_with_an_error_and_is_per_coroutine()
  local x = leaf(1)
  local function records()
    return (x * 2).requires_grad == true
  end
  local inside = coroutine.wrap(function()
    local _ <close> = rille.no_grad()
    coroutine.yield(records())
    coroutine.yield(autograd.enable_grad(records), records())
  end)
  lu.assertEquals({ inside(), records() }, { false, true })
  lu.assertEquals({ inside() }, { true, false })
  lu.assertTrue(rille.no_grad(coroutine.wrap(records)))
  pcall(rille.no_grad, error)
  lu.assertTrue(records())
end

function T.test_a_custom_op_with_two_results_and_plain_arguments()
  local seen
  local powers = autograd.op({
    name = "powers",
    forward = function(node, x, factor, unused)
      node.factor = factor
      node:save(x, nil)
      return x * x * node.factor, x * x * x, unused
    end,
    backward = function(node, square_grad, cube_grad)
      local x, nothing = node:saved()
      seen = { nothing, cube_grad, node.needs[3], rawequal(node:saved(), x) }
      return square_grad * x * 2 * node.factor + (cube_grad or 0) * x * x * 3
    end,
  })
  local x = leaf({ 1, 2 })
  local square, cube = powers(x, 5, rille.ones(1));
  (square + cube):sum():backward()
  lu.assertEquals(x.grad:to_list(), { 13, 32 })
  powers(x, 1, rille.ones(1)):sum():backward()
  lu.assertEquals(seen, { [4] = true })
  lu.assertEquals(rille.no_grad(powers, x, 5):to_list(), { 5, 20 })
end

function T.test_a_custom_ops_faults_are_named()
  local function apply(forward, backward)
    return autograd.op({ name = "mine", forward = forward, backward = backward })(leaf({ 1, 2 }))
  end
  local function sum(_, x)
    return x:sum()
  end
  failing_backward("mine gave [3] as the gradient of a tensor [2]",
    apply(sum, function() return rille.ones(3) end))
  failing_backward("mine gave 1 as the gradient", apply(sum, function() return 1 end))
  support.raises("put 2 in a field", apply, function(node) node:save(2) end, print)
  support.raises("mine calls node:save twice", apply, function(node)
    node:save()
    node:save()
  end, print)
  support.raises("give a name, a forward and a backward", apply, sum)
  lu.assertTrue(autograd.is_enabled())
end

-- Trains two blocks, each called through `call`. Gives all gradients, and the bytes on the tape.
local function train(call)
  rille.random.seed(1)
  local F = rille.nn.functional
  local blocks, x = {}, rille.randn(64, 32, { requires_grad = true })
  for i = 1, 2 do
    blocks[i] = rille.nn.sequential(rille.nn.linear(32, 256), F.gelu, rille.nn.linear(256, 32))
  end
  collectgarbage()
  local before = rille.device.memory_allocated()
  local loss = call(blocks[2], call(blocks[1], x)):norm()
  collectgarbage()
  local held = rille.device.memory_allocated() - before
  loss:backward()
  local grads = { x.grad:flatten() }
  for _, parameter in ipairs(rille.nn.parameters(blocks)) do
    grads[#grads + 1] = parameter.grad:flatten()
  end
  return rille.cat(grads), held
end

local function plainly(block, x)
  return block(x)
end

local function assert_same_gradients_in_less_memory(call)
  local grads, held = train(call)
  rille.hooks.undo("test")
  local expected, usual = train(plainly)
  tensors.assert_same_bits(grads, expected)
  lu.assertTrue(held < usual / 10, held .. " of " .. usual)
end

function T.test_a_backward_pass_inside_another_recomputes_a_block()
  assert_same_gradients_in_less_memory(autograd.op({
    name = "recompute",
    forward = function(node, block, x)
      node.block = block
      node:save(x)
      return block(x)
    end,
    backward = function(node, grad)
      local x = node:saved()
      x.requires_grad = true
      autograd.enable_grad(node.block, x):backward(grad)
      return nil, x.grad
    end,
  }))
end

function T.test_the_hooks_swap_saved_tensors_out()
  local _ <close> = tensors.patched(function(hooks)
    hooks:replace("autograd.save", function(x)
      return { shape = x.shape, dtype = x.dtype, list = x:to_list() }
    end)
    hooks:replace("autograd.restore", function(kept)
      return rille.tensor(kept.list, kept.dtype):reshape(kept.shape)
    end)
  end)
  assert_same_gradients_in_less_memory(plainly)
end

function T.test_the_hooks_recompute_saved_tensors()
  local on_save
  local _ <close> = tensors.patched(function(hooks)
    hooks:wrap("autograd.save", function(inner, x) return (on_save or inner)(x) end)
    hooks:wrap("autograd.restore", function(inner, kept, ...)
      return type(kept) == "function" and kept() or inner(kept, ...)
    end)
  end)
  local function saving(action, block, x)
    on_save = action
    local y = autograd.enable_grad(block, x)
    on_save = nil
    return y
  end
  assert_same_gradients_in_less_memory(function(block, x)
    local count, again = 0, {}
    return saving(function()
      count = count + 1
      local place = count
      return function()
        if #again == 0 then
          saving(function(saved) again[#again + 1] = saved:detach() end, block, x)
        end
        return again[place]
      end
    end, block, x)
  end)
end

function T.test_a_hook_may_save_another_tensor_and_learns_its_last_use()
  local uses = {}
  local _ <close> = tensors.patched(function(hooks)
    hooks:replace("autograd.save", function(x) return x:to("bf16") end, { keeps_tensors = false })
    hooks:replace("autograd.restore", function(kept, is_last_use)
      uses[#uses + 1] = is_last_use
      return kept:to("f32")
    end)
  end)
  local x = leaf(1 + 2 ^ -10)
  local log = x:log()
  log:backward({ keep_graph = true })
  log:backward()
  lu.assertEquals({ x.grad:item(), uses }, { 2, { false, false, true, true } })
end

function T.test_each_parameter_is_announced_once_when_its_gradient_is_whole()
  local nn, announced = rille.nn, {}
  local net = { embed = nn.embedding(5, 4), middle = nn.linear(4, 4), unused = nn.linear(1, 1) }
  nn.parameters(net)
  local _ <close> = tensors.patched(function(hooks)
    hooks:replace("autograd.grad_ready", function(parameter)
      announced[#announced + 1] = { parameter, parameter.grad:clone() }
    end)
  end)
  local hidden = net.middle(net.middle(net.embed({ 1, 3 }) * leaf(2)))
  nn.functional.linear(hidden, net.embed.weight):norm():backward()
  local names = {}
  for i, each in ipairs(announced) do
    names[i] = each[1].name
    tensors.assert_same_bits(each[2], each[1].grad, names[i])
  end
  lu.assertEquals(names, { "middle.weight", "middle.bias", "embed.weight" })
end

return T
