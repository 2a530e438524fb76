-- Comparing tensors, and running a kernel in every way that must give the same bits.
local host = require("rille.host.tensor")
local lu = require("luaunit")
local rille = require("rille")
local M = {}

local function shape_text(tensor)
  return tensor.dtype .. " [" .. table.concat(tensor.shape, ", ") .. "]"
end

local scratch

-- The dtype, shape and bytes of a tensor, as a string.
function M.bits(tensor)
  local _ <close> = rille.scope()
  scratch = scratch or io.tmpfile()
  scratch:seek("set")
  assert(host.write(tensor:detach():contiguous(), scratch))
  local size = scratch:seek()
  scratch:seek("set")
  return shape_text(tensor) .. (size > 0 and scratch:read(size) or "")
end

function M.assert_same_bits(actual, expected, label)
  if M.bits(actual) ~= M.bits(expected) then
    lu.fail(("%s: the bits differ:\n%s\n%s"):format(label or "tensors", actual, expected))
  end
end

-- Each element is within `tolerance` of the expected one, relative to that one's size above 1.
function M.assert_close(actual, expected, tolerance, label)
  local _ <close> = rille.scope()
  expected = rille.is_tensor(expected) and expected or rille.tensor(expected)
  lu.assertEquals(actual.shape, expected.shape, label)
  local got, wanted = actual:to_list(), expected:to_list()
  for i, value in ipairs(wanted) do
    local near = got[i] == value or (got[i] ~= got[i] and value ~= value)
      or math.abs(got[i] - value) / math.max(1, math.abs(value)) <= tolerance
    if not near then
      lu.fail(("%s: element %d of %s is %s, not %s")
        :format(label or "tensors", i, shape_text(actual), got[i], value))
    end
  end
end

-- A stream of random numbers, and a function that draws normal tensors from it.
function M.draws(...)
  local stream = rille.random.stream(1, ...)
  return stream, function(...)
    return rille.randn({ ... }, { stream = stream })
  end
end

-- Calls `check(label, stream, x, weight, y_grad)` for each of `sizes` (tokens, inputs, outputs),
-- and for `count` random ones of up to `most_tokens`.
function M.for_each_product(name, sizes, count, most_tokens, check)
  local stream, randn = M.draws(name)
  for _ = 1, count do
    sizes[#sizes + 1] = { stream:integer(1, most_tokens), stream:integer(1, 70),
      stream:integer(1, 110) }
  end
  for _, size in ipairs(sizes) do
    local _ <close> = rille.scope()
    local tokens, inputs, outputs = table.unpack(size)
    check(table.concat(size, " x "), stream, randn(tokens, inputs), randn(outputs, inputs):pack(),
      randn(tokens, outputs))
  end
end

function M.choose(stream, list)
  return list[stream:integer(1, #list)]
end

-- Leaves NaN in the memory that the pool will give out next, so that reading it unset shows.
local function soil_the_pool()
  local _ <close> = rille.scope()
  for _, size in ipairs({ 1 << 18, 1 << 15, 1 << 13, 1 << 13, 1 << 10, 1 << 10, 64, 64 }) do
    rille.full({ size }, 0 / 0)
  end
end

local function run_with(instruction_set, threads, action)
  local device = rille.device
  local usual_set, usual_threads = device.instruction_set(), device.threads()
  local _ <close> = setmetatable({}, {
    __close = function()
      device.instruction_set(usual_set)
      device.threads(usual_threads)
    end,
  })
  soil_the_pool()
  device.instruction_set(instruction_set)
  device.threads(threads)
  return { action() }
end

-- Calls `action` with each instruction set on 1, 2 and 5 threads. Its results, which must be new
-- tensors, have the same bits each time. Gives them.
function M.everywhere(label, action)
  local expected = run_with("plain", 2, action)
  for _, set in ipairs(rille.device.instruction_sets()) do
    -- The threads' shares do not depend on the set, and `plain` is slow.
    for _, threads in ipairs(set == "plain" and #rille.device.instruction_sets() > 1 and {}
      or { 1, 2, 5 }) do
      local _ <close> = rille.scope()
      for i, result in ipairs(run_with(set, threads, action)) do
        M.assert_same_bits(result, expected[i],
          ("%s, result %d, %s on %d threads"):format(label, i, set, threads))
        result:detach():copy_from(0 / 0) -- or the next run could leave it unwritten and still pass
      end
    end
  end
  return table.unpack(expected)
end

-- `action(first, count)` computes those of `total` rows. Any run of them has the whole's bits.
function M.assert_rows_independent(label, stream, total, action)
  local whole = { action(1, total) }
  for try = 1, total > 0 and 4 or 0 do
    local first = stream:integer(1, total)
    local count = try == 1 and 1 or stream:integer(1, total - first + 1)
    for i, part in ipairs({ action(first, count) }) do
      M.assert_same_bits(part, whole[i]:narrow(1, first, count),
        ("%s, result %d, %d rows from %d"):format(label, i, count, first))
    end
  end
end

-- The gradients for `inputs` of the sum of `action`'s results, each times its seed.
function M.gradients(action, inputs, seeds)
  local leaves, total = {}, 0
  for i, input in ipairs(inputs) do
    leaves[i] = input:detach()
    leaves[i].requires_grad = true
  end
  for i, result in ipairs({ action(table.unpack(leaves)) }) do
    total = seeds[i] and (result * seeds[i]):sum() + total or total
  end
  total:backward()
  for i, leaf in ipairs(leaves) do
    leaves[i] = leaf.grad or rille.zeros_like(leaf)
  end
  return table.unpack(leaves)
end

-- Applies patches until the result, a `<close>` variable, ends.
function M.patched(describe)
  rille.hooks.apply("test", describe)
  return setmetatable({}, { __close = function() rille.hooks.undo("test") end })
end

return M
