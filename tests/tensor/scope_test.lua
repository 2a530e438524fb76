local host = require("rille.host.tensor")
local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function in_scope(action, ...)
  local scope <close> = rille.scope()
  return action(scope, ...)
end

local function allocated()
  collectgarbage()
  return rille.device.memory_allocated()
end

function T.test_a_scope_frees_what_it_does_not_keep_even_after_an_error()
  local made, before = {}, allocated()
  pcall(in_scope, function()
    made.kept = in_scope(function(inner)
      made.lost, made.retained = rille.ones(1000), rille.ones(64):retain()
      return inner:keep(made.lost[{ { 1, 2 } }], "anything else")
    end)
    lu.assertEquals({ made.kept:to_list(), host.is_freed(made.lost) }, { { 1, 1 }, true })
    made.got_here = true
    error("stop")
  end)
  lu.assertTrue(made.got_here)
  support.raises("this tensor was freed", made.kept.sum, made.kept)
  support.raises("this tensor was freed", made.lost.retain, made.lost)
  made.retained:free()
  lu.assertEquals(rille.device.memory_allocated(), before)
end

function T.test_keep_leaves_an_older_tensor_with_its_owner()
  local older = rille.ones(1)
  in_scope(function()
    in_scope(function(inner) inner:keep(older) end)
  end)
  lu.assertEquals(older:item(), 1)
end

function T.test_each_coroutine_has_its_own_scopes()
  local made = {}
  local worker = coroutine.create(function()
    made.unscoped = rille.ones(1)
    local _ <close> = rille.scope()
    made.first = rille.ones(1)
    coroutine.yield()
    made.second = rille.ones(1)
    coroutine.yield()
  end)
  in_scope(function() coroutine.resume(worker) end)
  made.outside = rille.ones(1)
  in_scope(function() coroutine.resume(worker) end)
  lu.assertEquals((made.unscoped + made.first + made.second):item(), 3)
  coroutine.close(worker)
  lu.assertTrue(host.is_freed(made.first) and host.is_freed(made.second))
  lu.assertEquals((made.unscoped + made.outside):item(), 2)
end

function T.test_a_scope_that_is_never_closed_frees_nothing()
  local made = coroutine.wrap(function()
    local _ <close> = rille.scope()
    coroutine.yield(rille.ones(1))
  end)()
  collectgarbage()
  lu.assertEquals(made:item(), 1)
end

function T.test_the_tape_outlives_scopes_and_frees_what_it_saved()
  local before, x = allocated(), nil
  local loss = in_scope(function(scope)
    x = rille.ones(10000, { requires_grad = true })
    return scope:keep((x * 3):exp():log():sum())
  end)
  collectgarbage("stop")
  in_scope(function() loss:backward() end)
  local held = rille.device.memory_allocated() - before
  collectgarbage("restart")
  lu.assertTrue(held < 3 * 40000, held) -- x and its gradient
  lu.assertAlmostEquals(x.grad:get(1), 3, 1e-6)
end

-- Collects every tensor among its arguments, and one computed from each, with their values then.
local function new_hoard()
  local hoard, is_busy = {}, false
  local function take(...)
    for _, value in pairs(is_busy and {} or { ... }) do
      if rille.is_tensor(value) and value:numel() > 0 then
        is_busy = true
        hoard[#hoard + 1] = { value, value:detach() * 1 }
        is_busy = false
      end
    end
    return ...
  end
  local function check(label)
    lu.assertTrue(#hoard > 0, label)
    for _, pair in ipairs(hoard) do
      lu.assertFalse(host.is_freed(pair[1]) or host.is_freed(pair[2]), label)
    end
  end
  return take, check
end

-- Samples from a model, then takes a step on the samples, all inside a scope.
local function train_model(change)
  local model = rille.load("tests/fixtures/models/qwen3")
  local _ <close> = rille.scope()
  local _ = change and change(model.network.model.layers[1])
  local groups = model:generate({ { 5, 6, 7 } }, { max_new_tokens = 2 })
  model:logprobs(groups):sum():backward()
  rille.optim.adamw(model):step()
end

function T.test_what_any_patch_stores_stays_valid()
  for _, name in ipairs({ "op.add", "op.linear", "op.copy", "op.attention", "op.attention_grad",
    "op.linear_input_grad", "op.linear_weight_grad", "op.sample", "op.adamw", "op.sum_squares",
    "autograd.save", "autograd.restore", "autograd.grad_ready", "model.layer", "model.score" }) do
    local take, check = new_hoard()
    local _ <close> = tensors.patched(function(hooks)
      hooks:wrap(name, function(inner, ...) return take(inner(take(...))) end)
    end)
    train_model()
    check(name)
  end
end

function T.test_a_derived_tensor_stays_valid_when_its_weight_changes()
  local weight = rille.ones(1)
  local doubled = require("rille.tensor.derived")(function(w) return w * 2 end)
  local old = doubled(weight)
  weight:copy_from(5)
  lu.assertEquals({ doubled(weight):item(), old:item() }, { 10, 2 })
end

function T.test_what_a_custom_op_or_module_stores_stays_valid()
  local function wrapped(make)
    local take, check = new_hoard()
    train_model(function(layer)
      layer.mlp = rille.nn.sequential(layer.mlp, make(take))
    end)
    return check
  end
  wrapped(function(take)
    return rille.autograd.op({
      name = "identity",
      forward = function(_, x) return take(x) end,
      backward = function(_, grad) return take(grad) end,
    })
  end)("custom op")
  wrapped(function(take)
    return rille.nn.module({}, function(_, x) return take(x) end)
  end)("module")
  wrapped(function(take) return take end)("function")
end

function T.test_the_librarys_modules_and_those_that_promise_leave_scopes_free_to_free()
  local promising = rille.nn.module({}, function(_, x) return x * 2 end, { keeps_tensors = false })
  local net = rille.nn.sequential(rille.nn.linear(2, 2), rille.nn.functional.gelu, promising)
  lu.assertTrue(host.is_freed(in_scope(function() return net(rille.ones(2)) end)))
end

local PLAIN_SCRIPT = [[
local nn, system = rille.nn, require("rille.host.system")
local rows, steps = tonumber(arg[1]), tonumber(arg[2])
local net = nn.sequential(nn.linear(2, 16), function(x) return x:tanh() end, nn.linear(16, 2))
local optimizer = rille.optim.adamw(net, { lr = 0.03 })
local losses, early = {}, nil
for step = 1, steps do
  local x = rille.randn(rows, 2)
  local loss = nn.functional.cross_entropy(net(x), (x:t()[1] * x:t()[2]):gt(0):to("i64"))
  loss:backward()
  optimizer:step()
  losses[step % 10 + 1] = loss:detach()
  early = step == steps // 3 and system.peak_memory() or early
end
print(rille.stack(losses):mean():item(), (system.peak_memory() - early) >> 20,
  rille.device.memory_peak() >> 20)
]]

function T.test_a_plain_script_learns_in_flat_memory()
  local script = support.temp_file(".lua", PLAIN_SCRIPT)
  -- The sanitizer would hold on to what is freed.
  local environment = { ASAN_OPTIONS = "quarantine_size_mb=1:exitcode=99" }
  for _, sizes in ipairs({ { 32, 1500 }, { 8192, 90 } }) do
    local output = support.succeed({ script, table.unpack(sizes) }, environment)
    local loss, growth, peak = output:match("(%S+)%s+(%S+)%s+(%S+)")
    lu.assertTrue(tonumber(loss) < 0.2 and tonumber(growth) < 12 and tonumber(peak) < 160, output)
  end
end

function T.test_large_garbage_is_collected_however_large_the_lua_heap()
  local ballast, before = ("x"):rep(50 << 20), allocated()
  rille.device.reset_peak()
  for _ = 1, 200 do
    rille.empty(1 << 22)
  end
  lu.assertTrue(rille.device.memory_peak() - before < 200 << 20 and #ballast > 0)
end

return T
