local errors = require("rille.errors")
local sockets = require("rille.sockets")
local system = require("rille.host.system")
local zmq = require("rille.host.zmq")

---@alias rille.sockets.ClientKeys { job: string, public: string, secret: string }

--- A client's socket, which knows whether it was let in and when it is cut.
---@class rille.sockets.Line
---@field socket rille.Socket
---@field private events rille.Socket
---@field private was_cut? boolean
local Line = {}
Line.__index = Line

local TICK_SECONDS, CONNECT_SECONDS = 0.1, 10
-- ZMQ_EVENT_ values.
local RETRIED, DISCONNECTED, SHOOK_HANDS, REFUSED_KEY = 0x4, 0x200, 0x1000, 0x4000

---@private
---@return integer?
function Line:next_event()
  local message = self.events:receive()
  return message and (string.unpack("=I2", message[1]))
end

---@private
function Line:await_handshake(name, keys_flag)
  local deadline = system.now() + CONNECT_SECONDS
  repeat
    zmq.wait(TICK_SECONDS, self.events)
    local event = self:next_event()
    if event == RETRIED then
      errors.fail("%s is not running: nothing listens at its address", name)
    elseif event == REFUSED_KEY then
      errors.fail("%s refused this key; its public key must be in the job's %s", name, keys_flag)
    elseif event == DISCONNECTED then
      errors.fail("%s broke off the handshake; over tcp, check the job's key", name)
    elseif system.now() >= deadline then
      errors.fail("%s did not answer within %d s", name, CONNECT_SECONDS)
    end
  until event == SHOOK_HANDS
end

--- Connects, and waits until it is let in.
---@param endpoint string
---@param name string Names the job in messages.
---@param keys? rille.sockets.ClientKeys For tcp.
---@param keys_flag string What lists the keys that the job admits.
---@return rille.sockets.Line
function Line.open(endpoint, name, keys, keys_flag)
  local events = sockets.open("pair") -- first, so that it outlives the socket that it hears
  local socket = sockets.open("dealer")
  if keys then
    sockets.keep_alive(socket)
    socket:set("server_key", keys.job)
    socket:set("public_key", keys.public)
    socket:set("secret_key", keys.secret)
  end
  local monitor = sockets.inproc_address()
  assert(socket:monitor(monitor) and events:connect(monitor))
  local connected, cause = socket:connect(endpoint)
  if not connected then
    errors.usage("cannot connect to %s: %s", endpoint, cause)
  end
  local self = setmetatable({ socket = socket, events = events }, Line)
  self:await_handshake(name, keys_flag)
  return self
end

--- Tells whether the other end has gone. Its last messages can be received by then.
---@return boolean
function Line:is_cut()
  for event in self.next_event, self do
    self.was_cut = self.was_cut or event == DISCONNECTED
  end
  return self.was_cut or false
end

--- Waits until a message comes, the line is cut or the time is over.
---@param seconds number
function Line:wait(seconds)
  zmq.wait(seconds, self.socket, self.events)
end

--- Hangs up.
function Line:close()
  self.socket:close()
  self.events:close()
end

return Line
