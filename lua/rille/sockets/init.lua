local errors = require("rille.errors")
local system = require("rille.host.system")
local zmq = require("rille.host.zmq")

--- ZeroMQ sockets, as attach and the dock use them.
---@class rille.sockets
local M = {}

local LINGER_MILLISECONDS, HEARTBEAT_MILLISECONDS, SILENCE_MILLISECONDS = 1000, 5000, 30000

--- A socket that neither drops messages nor blocks when its peer is slow.
---@param kind "pair"|"dealer"|"router"|"reply"
---@return rille.Socket
function M.open(kind)
  local socket = zmq.socket(kind)
  socket:set("linger", kind == "router" and LINGER_MILLISECONDS or 0)
  socket:set("send_limit", 0)
  socket:set("receive_limit", 0)
  return socket
end

local addresses = { made = 0 }

--- An address inside this process that no other socket has had.
---@return string
function M.inproc_address()
  addresses.made = addresses.made + 1
  return ("inproc://rille-%p-%d"):format(addresses, addresses.made)
end

--- Makes a socket notice a peer that the network has cut off.
---@param socket rille.Socket
function M.keep_alive(socket)
  socket:set("heartbeat", HEARTBEAT_MILLISECONDS)
  socket:set("silence", SILENCE_MILLISECONDS)
end

--- A router that listens, and its address with any port resolved.
---@param address string
---@param most_bytes integer A peer that announces a longer string is cut off.
---@param lock? { domain: string, secret: string } For tcp.
---@return rille.Socket, string
function M.listen(address, most_bytes, lock)
  local door = M.open("router")
  door:set("mandatory", 1) -- so that a send tells whether the client is still there
  door:limit_size(most_bytes)
  if lock then
    M.keep_alive(door)
    door:set("zap_domain", lock.domain)
    door:set("curve_server", 1)
    door:set("secret_key", lock.secret)
  end
  local bound, cause = door:bind(address)
  if not bound then
    door:close()
    errors.fail("cannot listen on %s: %s", address, cause)
  end
  return door, bound --[[@as string]]
end

--- A socket's next message, unless `seconds` pass first.
---@param socket rille.Socket
---@param seconds number
---@return string[]?
function M.await(socket, seconds)
  local deadline, message = system.now() + seconds, socket:receive()
  while not message and system.now() < deadline do
    zmq.wait(math.min(seconds, 1), socket)
    message = socket:receive()
  end
  return message
end

return M
