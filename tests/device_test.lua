local device = require("rille.device")
local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local T = {}

function T.test_the_cpu_is_the_first_device()
  device.use("cpu:0")
  device.synchronize()
  lu.assertEquals({ device.list()[1], device.current(), device.by_id(0), device.count() },
    { "cpu", "cpu", "cpu", 1 })
  support.raises("there is no device 'cpu:1'", device.by_id, 1)
  support.raises("there is no device 'gpu'; this machine has: cpu", device.use, "gpu")
  lu.assertEquals(rille.ones(1).device, "cpu")
end

function T.test_threads_and_instruction_sets_are_checked()
  local threads, sets = device.threads(), device.instruction_sets()
  lu.assertEquals({ device.threads(3), device.threads(), device.threads(threads) },
    { 3, 3, threads })
  lu.assertEquals({ device.instruction_set(), sets[#sets] }, { sets[1], "plain" })
  support.raises("threads are from 1 to 1024", device.threads, 0)
  support.raises("no instruction set 'mmx'", device.instruction_set, "mmx")
end

function T.test_threads_follow_the_affinity_mask()
  local first = support.read("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)")
  local command = support.command({ "-e", "print(rille.device.threads())" })
  local pipe <close> = assert(io.popen(("taskset -c %s %s"):format(first, command)))
  lu.assertEquals(pipe:read("a"), "1\n")
end

function T.test_memory_is_counted_and_given_back()
  device.empty_cache()
  device.reset_peak()
  local allocated, reserved, size = device.memory_allocated(), device.memory_reserved(), 300 << 20
  local large = rille.empty(size, "u8")
  lu.assertAlmostEquals(device.memory_allocated() - allocated, size, 1024)
  large:free()
  lu.assertEquals(device.memory_allocated(), allocated)
  lu.assertAlmostEquals(device.memory_peak() - allocated, size, 1024)
  lu.assertTrue(device.memory_reserved() >= reserved + size)
  device.empty_cache()
  device.reset_peak()
  lu.assertEquals({ device.memory_reserved(), device.memory_peak() }, { reserved, allocated })
end

function T.test_ever_larger_tensors_leave_no_memory_behind()
  device.empty_cache()
  local reserved = device.memory_reserved()
  for megabytes = 130, 400, 10 do
    rille.empty(megabytes << 20, "u8"):free()
  end
  lu.assertTrue(device.memory_reserved() - reserved < 410 << 20)
  device.empty_cache()
end

function T.test_blocks_never_overlap_and_join_again_when_freed()
  device.empty_cache()
  local stream, live = rille.random.stream(1, "pool"), {}
  local allocated, reserved = device.memory_allocated(), device.memory_reserved()
  local function release(place)
    local _ <close> = rille.scope()
    local block = table.remove(live, place)
    lu.assertTrue(block:eq(block.mark):all():item())
    block:free()
  end
  for mark = 1, 1500 do
    local _ <close> = rille.scope()
    live[#live + 1] = rille.full({ stream:integer(0, 1 << stream:integer(1, 16)) }, mark):retain()
    live[#live].mark = mark
    while #live > stream:integer(20, 300) do
      release(stream:integer(1, #live))
    end
  end
  while #live > 0 do
    release(stream:integer(1, #live))
  end
  device.empty_cache()
  lu.assertEquals({ device.memory_allocated(), device.memory_reserved() }, { allocated, reserved })
end

function T.test_too_large_a_tensor_is_an_error()
  lu.skipIf(support.read("/proc/sys/vm/overcommit_memory") == "1\n", "this system grants any size")
  support.raises("cpu is out of memory: 8388608 MiB asked", rille.empty, 1 << 40, "i64")
  lu.assertEquals(rille.ones(2):sum():item(), 2)
end

return T
