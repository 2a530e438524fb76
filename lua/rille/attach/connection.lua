local Line = require("rille.sockets.line")
local errors = require("rille.errors")
local interrupt = require("rille.host.interrupt")
local protocol = require("rille.attach.protocol")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- A client's line to a job. Whatever the job sends is shown as text, never acted on.
---@class rille.attach.Connection
---@field ending? string How the job or the line ended, once it has. It follows "the job".
---@field id integer Of the last request.
---@field private verb string Of the last request.
---@field private socket rille.Socket
---@field private line rille.sockets.Line
local Connection = {}
Connection.__index = Connection

local TICK_SECONDS, LEAVE_SECONDS = 0.1, 2

--- Connects. The result is for a `<close>` variable, which takes leave of the job.
---@param endpoint string
---@param name string Names the job in messages.
---@param keys? rille.sockets.ClientKeys For tcp.
---@return rille.attach.Connection
function Connection.open(endpoint, name, keys)
  local line = Line.open(endpoint, name, keys, "--attach-keys")
  return setmetatable({ line = line, socket = line.socket, id = 0 }, Connection)
end

--- Sends a request, under a new id.
---@param verb string
---@param ... string|number The first is a string.
function Connection:send(verb, ...)
  if #(... or "") > protocol.MOST_BYTES then
    errors.fail("a job takes at most %d MiB of code at once; put it in a file for dofile",
      protocol.MOST_BYTES >> 20)
  end
  self.id, self.verb = self.id + 1, verb
  self.socket:send(protocol.version, self.id, verb, ...)
end

--- Withdraws the last request: its code is stopped, or never run.
function Connection:cancel()
  self.socket:send(protocol.version, self.id, "cancel")
end

--- Shows what has come, as far as the answer to the last request, which it gives.
---@private
---@return string[]?
function Connection:drain()
  for message in self.socket.receive, self.socket do
    local is_awaited, kind, text = message[1] == tostring(self.id), message[2], message[3] or ""
    if kind == "note" then
      io.stdout:flush()
      terminal.note(text)
    elseif kind == "ended" then
      self.ending = text
    elseif is_awaited and kind == "output" then
      io.stdout:write(terminal.plain_lines(text))
    elseif is_awaited and kind == "refused" then
      self.ending = "refused a request: " .. text
    elseif is_awaited and kind == "done" then
      local gives = protocol.VERBS[self.verb].gives
      if gives and #message == #gives + 2 then
        return { table.unpack(message, 3) }
      end
      self.ending = "gave a malformed answer to " .. self.verb
    end
    interrupt.check()
  end
  io.stdout:flush()
end

--- Waits for the answer to the last request. Gives nil when the time is over or the job has ended.
---@param seconds number
---@return string[]?
function Connection:await(seconds)
  local deadline = system.now() + seconds
  repeat
    local is_cut = self.line:is_cut() -- its last messages come before this
    local answer = self:drain()
    self.ending = self.ending or is_cut and "has died, or can no longer be reached" or nil
    if answer or self.ending then
      return answer
    end
    interrupt.check()
    self.line:wait(math.max(0, math.min(TICK_SECONDS, deadline - system.now())))
  until system.now() >= deadline
  return nil
end

function Connection:__close()
  if not self.ending then
    self:send("leave")
    self:await(LEAVE_SECONDS)
  end
  self.line:close()
end

return Connection
