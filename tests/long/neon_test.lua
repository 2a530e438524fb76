local lu = require("luaunit")
local support = require("tests.support")
local T = {}

-- Builds the check of the routines with a compiler, and gives its digests by instruction set.
local function digests(compiler, build, runner)
  local program, found = build .. "/routines-check", {}
  local pipe <close> = assert(io.popen(("MAKEFLAGS= make -s CC=%s BUILD=%s %s && %s %s"):format(
    compiler, build, program, runner, program)))
  for line in pipe:lines() do
    local name, digest = line:match("^(%w+) (%x+)$")
    found[name or "messages"] = digest or line
  end
  return found
end

function T.test_neon_gives_the_bits_that_this_processor_does()
  local here = digests("cc", "build", "")
  lu.assertNotNil(here.plain)
  lu.skipIf(here.neon ~= nil, "this processor has NEON, so the kernels' own tests cover it")
  local arm = digests("aarch64-linux-gnu-gcc", support.temp_path(), "qemu-aarch64")
  lu.assertEquals({ arm.neon, arm.plain }, { here.plain, here.plain })
end

return T
