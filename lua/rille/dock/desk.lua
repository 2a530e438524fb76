local Attendant = require("rille.sockets.attendant")
local checked_arguments = require("rille.dock.arguments")
local errors = require("rille.errors")
local sockets = require("rille.sockets")
local system = require("rille.host.system")
local wire = require("rille.dock.wire")
local zmq = require("rille.host.zmq")

--- The manager or a shard.
---@class rille.dock.Service
---@field verbs table<string, fun(self: any, request: table, client: rille.dock.Peer): any>
---@field tick? fun(self: any) Is called a few times a second.

---@class rille.dock.Peer
---@field id integer
---@field door rille.Socket
---@field identity string
---@field heard_at number
---@field is_gone? boolean
---@field about? any What it has announced.

--- Serves one service's sockets. It runs in a thread and a Lua state of its own, so it answers
--- however busy the process is that started it.
---@class rille.dock.Desk
---@field service rille.dock.Service
---@field doors rille.Socket[]
---@field clients table<string, rille.dock.Peer>
---@field waiting table[] The requests that are not answered yet, the oldest first.
---@field arrivals integer
---@field pinged_at number
local Desk = {}
Desk.__index = Desk

--- A request waits for at most `LONGEST_WAIT`, so that its client soon reaches a safe point again.
local PING_SECONDS, LONGEST_WAIT = 0.2, 0.1

local function send(client, ...)
  client.is_gone = client.is_gone or not client.door:send(client.identity, ...)
end

--- A desk with no doors yet.
---@param service rille.dock.Service
---@return rille.dock.Desk
function Desk.new(service)
  return setmetatable({ service = service, doors = {}, clients = {}, waiting = {}, arrivals = 0,
    pinged_at = 0 }, Desk)
end

function Desk:result_of(request)
  local verb = self.service.verbs[request.verb] or errors.fail("the dock cannot %s", request.verb)
  request.arguments = request.arguments
    or checked_arguments(request.verb, wire.decode(wire.checked(request.frames), true))
  local result = verb(self.service, request.arguments, request.client)
  local seconds = math.min(request.arguments.wait or 0, LONGEST_WAIT)
  request.deadline = request.deadline or system.now() + seconds
  local is_due = result ~= nil or system.now() >= request.deadline
  return is_due and wire.checked(wire.encode(result))
end

--- Answers the requests that can be, until that lets no further one be.
function Desk:answer()
  repeat
    local requests = self.waiting
    self.waiting = {}
    for _, request in ipairs(requests) do
      local ok, result = pcall(self.result_of, self, request)
      if not ok then
        send(request.client, request.id, "failed", tostring(result))
      elseif result then
        send(request.client, request.id, "done", table.unpack(result))
      else
        table.insert(self.waiting, request)
      end
    end
  until #self.waiting == #requests
end

function Desk:hear(number, message)
  local identity, version, id, verb = table.unpack(message, 1, 4)
  local door, name = self.doors[number], number .. identity
  if version ~= wire.version or not verb then
    door:send(identity, id or "", "failed", "the dock speaks " .. wire.version)
    return
  elseif not self.clients[name] then
    self.arrivals = self.arrivals + 1
    self.clients[name] = { id = self.arrivals, door = door, identity = identity, heard_at = 0 }
  end
  local client = self.clients[name]
  client.heard_at = system.now()
  table.insert(self.waiting, { client = client, id = id, verb = verb,
    frames = table.move(message, 5, #message, 1, {}) })
end

--- Waits until a message comes or something is due.
function Desk:wait(link)
  local until_time = self.pinged_at + PING_SECONDS
  for _, request in ipairs(self.waiting) do
    until_time = math.min(until_time, request.deadline)
  end
  zmq.wait(math.max(0, until_time - system.now()) + 0.001, link, table.unpack(self.doors))
end

--- Takes in what has come, and answers what it can.
function Desk:turn()
  for number, door in ipairs(self.doors) do
    for message in door.receive, door do
      self:hear(number, message)
    end
  end
  if system.now() - self.pinged_at >= PING_SECONDS then
    self.pinged_at = system.now()
    for name, client in pairs(self.clients) do
      send(client, "") -- only a send shows that a client has gone
      self.clients[name] = not client.is_gone and client or nil
    end
    if self.service.tick then
      self.service:tick()
    end
  end
  self:answer()
end

function Desk:listen(settings)
  self.doors[1] = sockets.listen(settings.ipc, wire.MOST_BYTES)
  local bound = ""
  if settings.tcp then
    self.doors[2], bound = sockets.listen(settings.tcp, wire.MOST_BYTES, settings.lock)
  end
  return bound
end

--- Serves until a second message comes on the link, whose address is the argument.
local function serve(_, arguments)
  local link <close> = Attendant.link_of(arguments)
  local settings = wire.decode(assert(sockets.await(link, math.huge)), true)
  local desk = Desk.new(require("rille.dock." .. settings.service).new(settings))
  Attendant.reply(link, desk.listen, desk, settings)
  while not link:receive() do
    desk:wait(link)
    desk:turn()
  end
  for _, door in ipairs(desk.doors) do
    door:set("linger", 0)
    door:close()
  end
end

-- Its thread calls the module.
return setmetatable(Desk, { __call = serve })
