local errors = require("rille.errors")
local process = require("rille.process")
local tables = require("rille.tables")
local tools = require("rille.tools")

--- Runs a program that a model wrote, in bubblewrap. It sees the system's programs read-only and a
--- small /tmp of its own: no other file, no variable, no other process and no network.
---@class rille.tools.Sandbox
---@field private words (string|number)[] What goes before the program's own.
local Sandbox = {}
Sandbox.__index = Sandbox

local MOST_OUTPUT, TMP_BYTES, MOST_FILES = 64 << 10, 64 << 20, 256
local SHOWN = { "/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache" }
local VARIABLES = {
  PATH = "/usr/local/bin:/usr/bin:/bin", HOME = "/tmp", LANG = "C.UTF-8", PYTHONHASHSEED = "0",
  OMP_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1",
}

--- Fails if bubblewrap is not installed.
---@param limits { megabytes: integer, processes: integer }
---@return rille.tools.Sandbox
function Sandbox.new(limits)
  local bwrap, words = process.find("bwrap"), {}
  local function add(...)
    table.move({ ... }, 1, select("#", ...), #words + 1, words)
  end
  if not bwrap then
    errors.fail("code_interpreter is refused, since its sandbox is missing: install bubblewrap, or "
      .. "name a service with code_interpreter:URL")
  elseif process.run({ "id", "-u" }).stdout == "0\n" then -- no limit on processes binds root
    add("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
  end
  add(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent",
    "--new-session", "--hostname", "sandbox")
  for _, path in ipairs(SHOWN) do
    add("--ro-bind-try", path, path)
  end
  add("--dev", "/dev", "--size", TMP_BYTES, "--tmpfs", "/tmp", "--chdir", "/tmp")
  add("--remount-ro", "/dev", "--remount-ro", "/") -- both are memory, with no limit on their size
  add("prlimit", "--core=0", "--nofile=" .. MOST_FILES, "--as=" .. (limits.megabytes << 20),
    "--nproc=" .. limits.processes + 1) -- bubblewrap's own first process counts too
  return setmetatable({ words = words }, Sandbox)
end

--- Runs a program to its end, and gives what it wrote to both streams, or which limit stopped it.
---@param arguments (string|number)[]
---@param input string
---@param seconds integer
---@return string
function Sandbox:run(arguments, input, seconds)
  local words = tables.append({ table.unpack(self.words) }, arguments)
  local child <close> = process.start(words, { input = input, stderr = "stdout", folder = "/",
    environment = VARIABLES, clean_environment = true, timeout = seconds,
    max_output = MOST_OUTPUT })
  tools.wait(function()
    if not child:poll() and child.truncated then
      child:stop()
    end
    return child.code
  end)
  if child.truncated then
    return ("%s\n(stopped after %d bytes of output)"):format(child.stdout, MOST_OUTPUT)
  elseif child.timed_out then -- what it had written by then would depend on timing
    return ("(stopped at the time limit of %d s)"):format(seconds)
  elseif child.code > 128 then
    return ("%s(ended by signal %d)"):format(child.stdout, child.code - 128)
  end
  return child.stdout --[[@as string]]
end

return Sandbox
