-- For tests of live programs: jobs in the background, clients, and a terminal. Nothing here depends
-- on how long anything takes: it waits for what it expects.
local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local system = require("rille.host.system")
local M = {}

local PATIENCE_SECONDS = 60

-- Waits until `test` gives something, and gives that. `describe` says what was seen instead.
function M.eventually(test, describe)
  local deadline = system.now() + PATIENCE_SECONDS
  local result = test()
  while not result do
    if system.now() > deadline then
      lu.fail("waited in vain; " .. (describe and describe() or ""))
    end
    system.sleep(0.02)
    result = test()
  end
  return result
end

local Process = {}
Process.__index = Process

-- Starts a shell command, with its output in one log. For a <close> variable, which kills it.
function M.spawn(command)
  local log, note = support.temp_file("", ""), support.temp_path()
  local pipe = assert(io.popen(("echo $$ >%s; exec >>%s 2>&1; %s"):format(note, log, command), "w"))
  local pid = M.eventually(function() return fs.exists(note) and tonumber(fs.read(note)) end)
  return setmetatable({ pipe = pipe, pid = pid, log_path = log }, Process)
end

-- Starts rille, reading what `send` writes.
function M.start(arguments, environment)
  return M.spawn("exec " .. support.command(arguments, environment))
end

function Process:log()
  return fs.read(self.log_path)
end

function Process:send(text)
  self.pipe:write(text, "\n")
  self.pipe:flush()
end

function Process:await(text)
  M.eventually(function() return self:log():find(text, 1, true) end, function()
    return ("no %q in:\n%s"):format(text, self:log())
  end)
end

function Process:signal(name)
  os.execute(("kill -%s %d"):format(name, self.pid))
end

-- Ends its input, waits for it to end, and gives its exit code.
function Process:finish()
  local _, how, code = self.pipe:close()
  self.pipe = nil
  return how == "exit" and code or 128 + code
end

-- As `finish`, but it must succeed.
function Process:succeed()
  lu.assertEquals(self:finish(), 0, self:log())
end

function Process:__close()
  if self.pipe then
    self:signal("KILL")
    self:finish()
  end
end

-- A feature that holds a job before its first step until a client has paused it.
local function gate()
  return support.temp_file(".lua", [[
return rille.feature({ name = "gate", patch = function(hooks)
  hooks:wrap("run.between", function(inner)
    local run = hooks.run
    while run.step == 0 and #run.server.tasks == 0 do
      require("rille.host.system").sleep(0.01)
      require("rille.poll")()
    end
    return inner()
  end)
end })]])
end

-- Starts a run in a fresh folder, `job.out`, and pauses it before its first step.
function M.paused_job(arguments)
  local out, words = support.temp_path(), { table.unpack(arguments) }
  table.move({ "--out", out, "--feature", gate() }, 1, 4, #words + 1, words)
  local job = M.start(words)
  job.out = out
  M.eventually(function() return fs.exists(out .. "/attach.json") end, function()
    return job:log()
  end)
  job:ask("pause()")
  return job
end

-- Runs code in a job. Gives what it printed, less the last line end, and the client's notes.
function Process:ask(code, ...)
  local stdout, stderr = support.succeed({ "attach", self.out, "-e", code, ... })
  return stdout:gsub("\n$", ""), stderr
end

-- Runs code in a job, which must fail with `message`.
function Process:refuse(code, message, ...)
  support.refuse({ "attach", self.out, "-e", code, ... }, 1, message)
end

local Terminal = {}
Terminal.__index = Terminal

function Terminal:tmux(...)
  local words = { "tmux -u -f /dev/null -S", self.socket }
  for _, word in ipairs({ ... }) do
    words[#words + 1] = support.quote(word)
  end
  local pipe <close> = assert(io.popen(table.concat(words, " ") .. " 2>&1"))
  return pipe:read("a")
end

-- Runs rille on a terminal of its own, for a <close> variable. At its end it prints "exit CODE".
function M.terminal(arguments, state_folder)
  local self = setmetatable({ socket = support.temp_path() }, Terminal)
  local command = support.command(arguments,
    { XDG_STATE_HOME = state_folder or support.temp_path() })
  self:tmux("new-session", "-d", "-x", "200", "-y", "200", "sh", "-c",
    "trap : INT; " .. command .. '; echo "exit $?"; read line')
  return self
end

function Terminal:screen()
  return (self:tmux("capture-pane", "-p", "-J", "-S", "-"):gsub(" +\n", "\n"):gsub("%s+$", ""))
end

-- Waits until the screen ends with `text`.
function Terminal:await(text)
  M.eventually(function() return self:screen():sub(-#text) == text end, function()
    return ("the screen does not end with %q:\n%s"):format(text, self:screen())
  end)
end

-- Presses keys, by tmux's names for them.
function Terminal:press(...)
  self:tmux("send-keys", ...)
end

function Terminal:type(text)
  self:tmux("send-keys", "-l", "--", text)
end

-- Types a line, and waits until the screen ends with `expected`.
function Terminal:enter(line, expected)
  self:type(line .. "\r")
  self:await(expected)
end

function Terminal:__close()
  self:tmux("kill-server")
end

return M
