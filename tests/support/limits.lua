-- Runs Lua code in a rille that has little memory and processor time, to test a reader's limits.
local lu = require("luaunit")
local support = require("tests.support")
local M = {}

local MEGABYTES, SECONDS = 600, 10

-- Gives { code, stdout, stderr }. The code gets the further arguments as `...`.
function M.run(code, ...)
  lu.skipIf(support.executable:find("/sanitized/"),
    "the sanitizer needs more address space than the cap leaves")
  local stderr = support.temp_path()
  local pipe = assert(io.popen(("ulimit -v %d; ulimit -t %d; timeout 120 %s </dev/null 2>%s")
    :format(MEGABYTES << 10, SECONDS, support.command({ "-e", code, ... }), stderr)))
  local stdout = pipe:read("a")
  local _, how, status = pipe:close()
  return { code = how == "exit" and status or 128 + status, stdout = stdout,
    stderr = support.read(stderr) }
end

-- The code must end with one clear failure, whose message holds `part`.
function M.refused(part, code, ...)
  local result = M.run(code, ...)
  lu.assertTrue(result.code == 1 or result.code == 2, result.code .. ": " .. result.stderr)
  lu.assertStrContains(result.stderr, part)
  lu.assertNotStrContains(result.stderr, "not enough memory")
end

-- The code must succeed within the caps. Gives what it printed or returned, without the line end.
function M.accepted(code, ...)
  local result = M.run(code, ...)
  lu.assertEquals(result.code, 0, result.stderr)
  return (result.stdout:gsub("\n$", ""))
end

return M
