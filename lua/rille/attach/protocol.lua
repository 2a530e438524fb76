local zmq = require("rille.host.zmq")

--- What both ends of an attach share.
---
--- A client sends `version, id, verb, ...`:
--- `evaluate, code, seconds, folder`; `complete, typed`; `look, topic`; `watch`; `cancel`;
--- `interrupt`; `leave`.
--- It gets `id, kind, ...`: any `output, text` and `note, text`, and then `done, ...`. Without an
--- id come `note, text`, `ping` and `ended, reason`.
---@class rille.attach.protocol
local M = { version = "rille-attach-1" }

--- The tickets by which the step under way is interrupted, and nothing is. Tasks' count from 1.
M.STEP_TICKET, M.NO_TICKET = -1, -2

local LINGER_MILLISECONDS, HEARTBEAT_MILLISECONDS, SILENCE_MILLISECONDS = 1000, 5000, 30000

--- A socket that neither drops messages nor blocks when its peer is slow.
---@param kind "pair"|"dealer"|"router"|"reply"
---@return rille.Socket
function M.socket(kind)
  local socket = zmq.socket(kind)
  socket:set("linger", kind == "router" and LINGER_MILLISECONDS or 0)
  socket:set("send_limit", 0)
  socket:set("receive_limit", 0)
  return socket
end

--- Makes a socket notice a peer that the network has cut off.
---@param socket rille.Socket
function M.keep_alive(socket)
  socket:set("heartbeat", HEARTBEAT_MILLISECONDS)
  socket:set("silence", SILENCE_MILLISECONDS)
end

return M
