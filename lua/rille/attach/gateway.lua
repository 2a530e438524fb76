local Attendant = require("rille.sockets.attendant")
local interrupt = require("rille.host.interrupt")
local protocol = require("rille.attach.protocol")
local sockets = require("rille.sockets")
local system = require("rille.host.system")
local zmq = require("rille.host.zmq")

--- A job's door. It runs in a thread and a Lua state of its own, so it answers from what the job
--- last published however busy that is. It passes the rest on, notices clients that vanish, and
--- stops their code when it holds the job too long.
---@class rille.attach.Gateway
---@field link rille.Socket To the job's own thread.
---@field doors rille.Socket[]
---@field clients table<string, { door: rille.Socket, identity: string, cancelled: string? }>
---@field published table<string, { text: string, at: number }>
---@field held? table The task that holds the job: its ticket, client, id, limit and times.
---@field pinged_at number
---@field is_over? boolean
local Gateway = {}
Gateway.__index = Gateway

local TICK_SECONDS, PING_SECONDS, HOLD_WARNING_SECONDS = 0.1, 0.5, 10

--- A gateway with no doors yet.
---@param link rille.Socket
---@return rille.attach.Gateway
function Gateway.new(link)
  return setmetatable({ link = link, doors = {}, clients = {}, pinged_at = 0,
    published = { activity = { text = "starting", at = system.now() } } }, Gateway)
end

function Gateway:open_door(address, lock)
  local door, bound = sockets.listen(address, protocol.MOST_BYTES, lock)
  self.doors[#self.doors + 1] = door
  return bound
end

--- Gives the tcp address, with its port.
function Gateway:listen(ipc_address, tcp_address, secret_key, domain)
  if ipc_address ~= "" then
    self:open_door(ipc_address)
  end
  return tcp_address ~= "" and self:open_door(tcp_address, { secret = secret_key, domain = domain })
    or ""
end

function Gateway:send(name, ...)
  local client = self.clients[name]
  if client and not client.door:send(client.identity, ...) then
    self.clients[name] = nil
    self.link:send("vanish", name)
  end
end

function Gateway:broadcast(...)
  for name in pairs(self.clients) do
    self:send(name, "", ...)
  end
end

--- Lets a well-formed request in, and turns any other away.
function Gateway:screen(number, message)
  local door, identity, version, id, verb = self.doors[number], table.unpack(message, 1, 4)
  local arguments = table.move(message, 5, #message, 1, {})
  local fault, name = protocol.fault_of(verb, arguments), number .. identity
  if version ~= protocol.version then
    door:send(identity, "", "ended", "speaks " .. protocol.version .. "; use the job's own rille")
  elseif fault then
    door:send(identity, id or "", "refused", fault)
  else
    self.clients[name] = self.clients[name] or { door = door, identity = identity }
    self:hear_client(name, id, verb, table.unpack(arguments))
  end
end

function Gateway:hear_client(name, id, verb, ...)
  if verb == "look" then
    local topic, activity = self.published[...], self.published.activity
    local held = self.held and { text = "attached code", at = self.held.at } or activity
    self:send(name, id, "done", topic and topic.text or "", held.text, system.now() - held.at)
    return
  elseif verb == "interrupt" then
    interrupt.request(protocol.STEP_TICKET)
    self:send(name, id, "done")
    return
  end
  self.link:send(verb, name, id, ...)
  if verb == "cancel" then
    self.clients[name].cancelled = id
  elseif verb == "leave" then
    self:send(name, id, "done")
    self.clients[name] = nil
  end
end

function Gateway:hear_job(verb, first, ...)
  if verb == "send" then
    self:send(first, ...)
  elseif verb == "warn" then
    self:broadcast("note", first)
  elseif verb == "publish" then
    self.published[first] = { text = ..., at = system.now() }
  elseif verb == "hold" then
    local client, id, limit = ...
    self.held = { ticket = math.tointeger(first), client = client, id = id, limit = tonumber(limit),
      at = system.now(), told = system.now() }
  elseif verb == "release" then
    self.held = nil
  elseif verb == "close" then
    self:broadcast("ended", first or "exited")
    self.is_over = true
  end
end

function Gateway:watch_over(held, now)
  local client = self.clients[held.client]
  local is_unwanted = held.client ~= "" and (client == nil or client.cancelled == held.id)
  if is_unwanted or now - held.at >= held.limit or system.pending_signal() then
    interrupt.request(held.ticket)
  end
  if now - held.told >= HOLD_WARNING_SECONDS then
    held.told = now
    io.stderr:write(("%swarning: attached code has held the run for %.0f s\n"):format(
      system.is_terminal(2) and "\n" or "", now - held.at))
  end
end

--- Takes in what the job has sent, and a message from each door.
function Gateway:turn()
  for message in self.link.receive, self.link do
    self:hear_job(table.unpack(message))
  end
  for number, door in ipairs(self.doors) do
    local message = door:receive()
    if message then
      self:screen(number, message)
    end
  end
  local now = system.now()
  if now - self.pinged_at >= PING_SECONDS then
    self.pinged_at = now
    self:broadcast("ping")
  end
  if self.held then
    self:watch_over(self.held, now)
  end
end

--- Serves until the job closes the link, whose address is the argument.
local function serve(_, arguments)
  local gateway = Gateway.new(Attendant.link_of(arguments))
  local settings = sockets.await(gateway.link, math.huge) --[[@as string[] ]]
  Attendant.reply(gateway.link, gateway.listen, gateway, table.unpack(settings))
  while not gateway.is_over do
    zmq.wait(gateway.held and TICK_SECONDS or PING_SECONDS, gateway.link,
      table.unpack(gateway.doors))
    gateway:turn()
  end
  for _, door in ipairs(gateway.doors) do
    door:close()
  end
end

-- Its thread calls the module.
return setmetatable(Gateway, { __call = serve })
