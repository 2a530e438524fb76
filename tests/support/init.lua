-- What most tests share: scratch files, the real program, and inputs that may be absent.
local lu = require("luaunit")
local M = {}

local function first_line_of(command)
  local pipe <close> = assert(io.popen(command))
  return pipe:read("l")
end

-- The shell's parent is this process.
M.executable = first_line_of("readlink /proc/$PPID/exe")

function M.quote(word)
  return "'" .. tostring(word):gsub("'", "'\\''") .. "'"
end

local scratch, scratch_count = nil, 0

-- A path that does not exist yet, in a folder that is removed when the tests end.
function M.temp_path(suffix)
  scratch = scratch or first_line_of("mktemp -d")
  scratch_count = scratch_count + 1
  return ("%s/%d%s"):format(scratch, scratch_count, suffix or "")
end

function M.remove_scratch()
  if scratch then
    os.execute("rm -rf " .. M.quote(scratch))
  end
end

function M.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

function M.write(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
  return path
end

function M.temp_file(suffix, text)
  return M.write(M.temp_path(suffix), text)
end

-- The shell command that runs rille with a list of arguments and a table of variables.
function M.command(arguments, environment)
  -- A job that is killed leaves its socket's folder behind.
  local words = { "env", "TMPDIR=" .. M.temp_path():match("^(.*)/") }
  for name, value in pairs(environment or {}) do
    words[#words + 1] = M.quote(name .. "=" .. value)
  end
  words[#words + 1] = M.quote(M.executable)
  for _, argument in ipairs(arguments) do
    words[#words + 1] = M.quote(argument)
  end
  return table.concat(words, " ")
end

-- Runs rille to its end. Gives { code, stdout, stderr }.
function M.rille(arguments, environment)
  local stderr = M.temp_path()
  local pipe = assert(io.popen(M.command(arguments, environment) .. " </dev/null 2>" .. stderr))
  local stdout = pipe:read("a")
  local _, how, code = pipe:close()
  return { code = how == "exit" and code or 128 + code, stdout = stdout, stderr = M.read(stderr) }
end

-- Runs rille, which must succeed. Gives its standard output and error.
function M.succeed(arguments, environment)
  local result = M.rille(arguments, environment)
  lu.assertEquals(result.code, 0, result.stderr)
  return result.stdout, result.stderr
end

-- Runs rille, which must exit with `code`, no traceback, and each of `...` in its message.
function M.refuse(arguments, code, ...)
  local result = M.rille(arguments)
  lu.assertEquals(result.code, code, result.stderr)
  lu.assertNotStrContains(result.stderr, "traceback")
  for _, part in ipairs({ ... }) do
    lu.assertStrContains(result.stderr, part)
  end
end

-- Calls `action(...)`, which must raise a message or failure that holds `part`.
function M.raises(part, action, ...)
  local ok, problem = pcall(action, ...)
  lu.assertFalse(ok, "no error, where one should say: " .. part)
  lu.assertStrContains(tostring(problem), part)
end

-- The path of a real input that is kept outside the repository. Skips the test without it.
function M.real_data(name)
  local path = (os.getenv("RILLE_TEST_DATA") or "../shared/data") .. "/" .. name
  local file <close> = io.open(path)
  lu.skipIf(file == nil, path .. " is absent")
  return path
end

return M
