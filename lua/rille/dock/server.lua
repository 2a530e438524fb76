local Attendant = require("rille.sockets.attendant")
local address = require("rille.sockets.address")
local errors = require("rille.errors")
local fs = require("rille.fs")
local keys = require("rille.sockets.keys")
local process = require("rille.process")
local wire = require("rille.dock.wire")

---@class rille.dock.ServeOptions
---@field shards? integer 1 by default.
---@field folder? string Gets dock.json, so that clients can name the folder.
---@field tcp? string ADDRESS:PORT. The shards take the next ports, or after port 0 any free ones.
---@field keys? string For tcp, a file of the public keys that may come in.

--- A dock's threads and sockets, in the process that keeps it.
---@class rille.dock.Server
---@field socket string The path of the manager's; each shard's has its number after that.
---@field tcp? string
---@field key? string The public key for tcp, in digits.
---@field private desks rille.sockets.Attendant[]
---@field private sweepers rille.Process[]
---@field private folder? string
local Server = {}
Server.__index = Server

Server.MOST_SHARDS = 64

--- Its input ends when this process does, however that comes about.
local SWEEP = [[trap '' TERM; read -r _; rm -f -- "$1" "$1"-*; rmdir -- "$2"]]

--- Has a socket in a private folder removed when the dock closes, or if this process is killed.
---@param socket string
function Server:sweep(socket)
  table.insert(self.sweepers, process.start({ "sh", "-c", SWEEP, "sh", socket, fs.parent(socket) },
    { stdin = "pipe", stdout = "null", stderr = "null", grace = 1 }))
end

--- Starts the manager or a shard, and gives its tcp address.
---@private
function Server:start(settings)
  local desk = Attendant.start("rille.dock.desk")
  table.insert(self.desks, desk)
  desk.link:send(table.unpack(wire.encode(settings)))
  local tcp = desk:answer()
  return settings.tcp and tcp
end

---@private
---@param options rille.dock.ServeOptions
function Server:listen(options)
  local host, port, lock
  if options.tcp then
    host, port = address.parse_tcp(options.tcp, "--dock-tcp")
    lock = require("rille.sockets.guard").lock(keys.read_list(options.keys))
    if port + (options.shards or 1) > 65535 then
      errors.usage("--dock-tcp: each shard takes a further port, and there is none past 65535")
    end
  end
  local function settings_of(service, number)
    return { service = service, lock = lock,
      ipc = "ipc://" .. self.socket .. (number > 0 and "-" .. number or ""),
      tcp = host and ("tcp://%s:%d"):format(host, port > 0 and port + number or 0) }
  end
  local manager = settings_of("manager", 0)
  manager.shards = {}
  for number = 1, options.shards or 1 do
    local tcp = self:start(settings_of("shard", number))
    manager.shards[number] = { port = tcp and tcp:match("%d+$") }
  end
  self.tcp, self.key = self:start(manager), lock and keys.encode(lock.public)
  if options.folder then
    address.remove(options.folder, "dock")
    address.write(options.folder, { socket = self.socket, tcp = self.tcp, key = self.key }, "dock")
    self.folder = options.folder
  end
end

--- Starts a dock.
---@param options rille.dock.ServeOptions
---@return rille.dock.Server
function Server.open(options)
  local shards = options.shards or 1
  if math.type(shards) ~= "integer" or shards < 1 or shards > Server.MOST_SHARDS then
    errors.usage("a dock has from 1 to %d shards, not %s", Server.MOST_SHARDS, shards)
  elseif not options.tcp ~= not options.keys then
    errors.usage("a dock's tcp address and its file of keys go together")
  end
  local self = setmetatable({ socket = address.make_socket_path("dock"), desks = {},
    sweepers = {} }, Server)
  self:sweep(self.socket)
  local _ <close> = require("rille.cleanup")(function(problem)
    if problem ~= nil then
      self:close()
    end
  end)
  self:listen(options)
  return setmetatable(self, { __index = Server, __gc = Server.close })
end

--- Ends the threads, and removes the sockets. It may be called again.
function Server:close()
  for _, desk in ipairs(self.desks) do
    desk:stop()
  end
  if self.folder then
    address.remove(self.folder, "dock")
  end
  for _, sweeper in ipairs(self.sweepers) do
    sweeper:close_input()
    sweeper:wait()
  end
  self.desks, self.sweepers, self.folder = {}, {}, nil
end

return Server
