local errors = require("rille.errors")
local interrupt = require("rille.host.interrupt")
local protocol = require("rille.attach.protocol")
local system = require("rille.host.system")
local terminal = require("rille.run.terminal")
local zmq = require("rille.host.zmq")

--- A client's line to a job. Whatever the job sends is shown as text, never acted on.
---@class rille.attach.Connection
---@field ending? string How the job or the line ended, once it has. It follows "the job".
---@field id integer Of the last request.
---@field private socket rille.Socket
---@field private events rille.Socket
local Connection = {}
Connection.__index = Connection

local TICK_SECONDS, CONNECT_SECONDS, LEAVE_SECONDS = 0.1, 10, 2
-- ZMQ_EVENT_ values.
local RETRIED, DISCONNECTED, SHOOK_HANDS, REFUSED_KEY = 0x4, 0x200, 0x1000, 0x4000

---@private
---@return integer?
function Connection:next_event()
  local message = self.events:receive()
  return message and (string.unpack("=I2", message[1]))
end

---@private
function Connection:await_handshake(name)
  local deadline = system.now() + CONNECT_SECONDS
  repeat
    zmq.wait(TICK_SECONDS, self.events)
    local event = self:next_event()
    if event == RETRIED then
      errors.fail("%s is not running: nothing listens at its address", name)
    elseif event == REFUSED_KEY then
      errors.fail("%s refused this key; its public key must be in the job's --attach-keys", name)
    elseif event == DISCONNECTED then
      errors.fail("%s broke off the handshake; over tcp, check the job's key", name)
    elseif system.now() >= deadline then
      errors.fail("%s did not answer within %d s", name, CONNECT_SECONDS)
    end
  until event == SHOOK_HANDS
end

--- Connects. The result is for a `<close>` variable, which takes leave of the job.
---@param endpoint string
---@param name string Names the job in messages.
---@param keys? { job: string, public: string, secret: string } For tcp.
---@return rille.attach.Connection
function Connection.open(endpoint, name, keys)
  local events = protocol.socket("pair") -- first, so that it outlives the socket that it hears
  local socket = protocol.socket("dealer")
  if keys then
    protocol.keep_alive(socket)
    socket:set("server_key", keys.job)
    socket:set("public_key", keys.public)
    socket:set("secret_key", keys.secret)
  end
  local monitor = ("inproc://events-%p"):format(socket)
  assert(socket:monitor(monitor) and events:connect(monitor))
  local connected, cause = socket:connect(endpoint)
  if not connected then
    errors.usage("cannot connect to %s: %s", endpoint, cause)
  end
  local self = setmetatable({ socket = socket, events = events, id = 0 }, Connection)
  self:await_handshake(name)
  return self
end

--- Sends a request, under a new id.
---@param ... string|number
function Connection:send(...)
  self.id = self.id + 1
  self.socket:send(protocol.version, self.id, ...)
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
    elseif is_awaited and kind == "done" then
      return { table.unpack(message, 3) }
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
    local is_cut = self:next_event() == DISCONNECTED -- its last messages come before this
    local answer = self:drain()
    self.ending = self.ending or is_cut and "has died, or can no longer be reached" or nil
    if answer or self.ending then
      return answer
    end
    interrupt.check()
    zmq.wait(math.max(0, math.min(TICK_SECONDS, deadline - system.now())), self.socket, self.events)
  until system.now() >= deadline
  return nil
end

function Connection:__close()
  if not self.ending then
    self:send("leave")
    self:await(LEAVE_SECONDS)
  end
  self.socket:close()
  self.events:close()
end

return Connection
