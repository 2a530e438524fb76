local process = require("rille.process")
local tasks = require("rille.cluster.tasks")
local terminal = require("rille.terminal")

--- A command under way on a host. It is a `<close>` value.
---@class rille.RemoteCommand
---@field private shell rille.Process
---@field private text string Output that was read, and not yet taken.
---@field private has_logged_in boolean
---@field private is_sshpass boolean
local Remote = {}
Remote.__index = Remote

---@class rille.RemoteResult
---@field status "OK"|"ERROR"|"TIMEOUT"
---@field code integer? Nil if the command never started or never ended.
---@field stdout string
---@field stderr string
---@field truncated boolean
---@field is_silent boolean? The host was reached, and did not answer in time.
---@field problem string? Why the status is not OK, in one line.

--- Parts the command's output from what log-in scripts print, and its failure from ssh's.
local GREETING = "rille-logged-in"

--- sshd leaves a command running when its client goes. So the command gets a session of its own,
--- which a watcher ends when the connection's input does.
local WATCHED = ([[
echo %s; exec 3<&0; setsid "$@" </dev/null 3<&- & job=$! ;
signal() { pkill -$1 -s $job || kill -s $1 -- -$job; };
{ read -r _ <&3; trap "" TERM; signal TERM || kill $job;
for _ in 1 2 3 4 5; do sleep 0.2; signal 0 || exit; done; signal KILL; } >/dev/null 2>&1 &
watcher=$! ; { wait $job; code=$?; kill $watcher; wait $watcher; } 2>/dev/null; exit $code]])
  :format(GREETING):gsub("\n", " ")
local FED = ('echo %s; exec "$@"'):format(GREETING)

local SSHPASS_CODES = {
  [5] = "the password was refused",
  [6] = "its host key is not known, and ssh is set to ask",
}

--- Starts a program on a host, and waits for the log-in.
---@param shell string[] The remote shell's arguments, up to the host's name; none for this host.
---@param program (string|number)[]
---@param options { login_seconds: number, environment: table?, input: string? } A program with
--- `input` must end when that does.
---@return rille.RemoteCommand
function Remote.start(shell, program, options)
  local words = { "sh", "-c", options.input and FED or WATCHED, "sh", table.unpack(program) }
  local arguments = { table.unpack(shell) }
  arguments[#shell + 1] = process.quote(words)
  local self = setmetatable({ text = "", is_sshpass = shell[1] == "sshpass" }, Remote)
  self.shell = tasks.start(shell[1] and arguments or words, { input = options.input,
    stdin = not options.input and "pipe" or nil, environment = options.environment })
  local line
  repeat
    line = self:read_line(options.login_seconds)
    self.has_logged_in = line ~= nil and line:find(GREETING, 1, true) ~= nil
  until line == nil or self.has_logged_in
  return self
end

--- The next line of output, or nil if none comes within `seconds`.
---@param seconds number
---@return string?
function Remote:read_line(seconds)
  tasks.wait(function()
    self.text = self.text .. self.shell:read()
    return self.text:find("\n", 1, true) or self.shell.code
  end, seconds)
  local line, rest = self.text:match("^([^\n]*)\n(.*)$")
  self.text = rest or self.text
  return line
end

local function last_line(text)
  local last
  for line in text:sub(-4000):gmatch("[^%s][^\r\n]*") do
    last = line
  end
  return last and terminal.shorten(terminal.plain(last), 200)
end

--- Waits for the command's end. After `seconds`, ends it.
---@param seconds? number
---@return rille.RemoteResult
function Remote:finish(seconds)
  local shell = self.shell
  local has_ended = tasks.wait_for(shell, not self.has_logged_in and 0 or seconds)
  if self.has_logged_in and not has_ended then
    shell:close_input()
    tasks.wait_for(shell, tasks.HANG_UP_SECONDS)
  end
  shell:close()
  local result = { status = "ERROR", stdout = self.text .. shell.stdout, stderr = shell.stderr,
    truncated = shell.truncated }
  local said = last_line(shell.stderr)
  if not self.has_logged_in then
    result.is_silent = not has_ended or shell.stderr:find("timed out during banner") ~= nil
    result.problem = "no log-in: " .. (result.is_silent and "the host does not answer"
      or self.is_sshpass and SSHPASS_CODES[shell.code] or said or ("exit " .. shell.code))
  elseif not has_ended then
    result.status, result.is_silent = "TIMEOUT", true
    result.problem = "no end after " .. terminal.duration(seconds --[[@as number]])
  else
    result.code, result.status = shell.code, shell.code == 0 and "OK" or "ERROR"
    result.problem = shell.code ~= 0 and (said or ("exit " .. shell.code)) or nil
  end
  return result
end

function Remote:__close()
  self.shell:close()
end

return Remote
