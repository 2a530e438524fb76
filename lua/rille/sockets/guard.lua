local Attendant = require("rille.sockets.attendant")
local sockets = require("rille.sockets")
local zmq = require("rille.host.zmq")

--- Decides which keys may come in over tcp, since CURVE alone admits any. ZeroMQ asks one handler
--- for all sockets of a process (ZAP, its RFC 27), so one thread answers for attach and for docks.
---@class rille.sockets.guard
local M = {}

--- What a tcp socket needs in order to admit some keys.
---@class rille.sockets.Lock
---@field domain string Names them to the guard.
---@field secret string The socket's own key.
---@field public string

local IDLE_SECONDS = 60

--- It is made before any socket that it guards, so it is finalised after them.
local running ---@type rille.sockets.Attendant?
local domains = 0

--- A fresh lock that admits the holders of some public keys.
---@param allowed string[]
---@return rille.sockets.Lock
function M.lock(allowed)
  running = running or Attendant.start("rille.sockets.guard")
  domains = domains + 1
  local public, secret = zmq.key_pair()
  local domain = "rille-" .. domains
  running.link:send("admit", domain, table.unpack(allowed))
  running:answer()
  return { domain = domain, secret = secret, public = public }
end

local function serve(_, arguments)
  local link <close> = Attendant.link_of(arguments)
  local handler <close> = sockets.open("reply")
  local is_allowed = {}
  assert(handler:bind("inproc://zeromq.zap.01"))
  while true do
    zmq.wait(IDLE_SECONDS, link, handler)
    for order in link.receive, link do
      if order[1] == "close" then
        return
      end
      for i = 3, #order do
        is_allowed[order[2] .. " " .. order[i]] = true
      end
      link:send("done", "")
    end
    for request in handler.receive, handler do
      local comes_in = request[6] == "CURVE" and is_allowed[request[3] .. " " .. request[7]]
      handler:send("1.0", request[2], comes_in and "200" or "400", "", "", "")
    end
  end
end

-- Its thread calls the module.
return setmetatable(M, { __call = serve })
