local fuzz = require("tests.fuzz.bindings.check")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_wrong_calls_of_ops_raise_and_never_crash_or_leak()
  lu.assertEquals(fuzz("ops", 1, 2500).never_worked, {})
end

function T.test_wrong_calls_never_take_a_cuda_kernel_outside_its_tensors()
  fuzz("ops", 1, 500, "cuda")
end

function T.test_wrong_calls_of_the_other_bindings_raise_and_never_crash_or_leak()
  fuzz("host", 1, 5000)
end

function T.test_a_shape_of_endless_length_is_refused()
  local endless = setmetatable({}, { __len = function() return 1 << 62 end })
  lu.assertErrorMsgContains("too many", rille.ones(2).permute, rille.ones(2), endless)
end

function T.test_a_script_cannot_reach_a_finaliser()
  local scope <close> = rille.scope()
  local slot = require("rille.host.patch_table").slot(print)
  for _, object in ipairs({ scope, slot, require("rille.host.comm").world() }) do
    lu.assertEquals({ type(getmetatable(object)), object.__gc, object.__index }, { "string" })
  end
end

function T.test_a_recall_that_needs_its_own_tensor_overflows_only_luas_stack()
  for _, use in ipairs({ "require('rille.host.summary')(x)", "host.write(x, io.stdout)" }) do
    support.refuse({ "-e", ([[
      local eviction, host, x = require("rille.host.eviction"), require("rille.host.tensor"),
        rille.ones(3)
      local function use() %s end
      eviction.evict(x)
      eviction.on_use(use)
      use()]]):format(use) }, 1, "stack overflow")
  end
end

return T
