local Sysfs = require("rille.cluster.sysfs")
local errors = require("rille.errors")
local json = require("rille.json")
local median = require("rille.tables").median
local process = require("rille.process")
local system = require("rille.host.system")
local tcp = require("rille.host.tcp")

--- What a host does for `rille cluster nic` and `topo`: it lists its interfaces, and probes from
--- them. Each function takes one table and gives one, so that it can be called over ssh.
---@class rille.cluster.network
local M = {}

---@class rille.Interface
---@field name string An InfiniBand port with no interface goes by its own name.
---@field address? string
---@field prefix_length? integer
---@field gateway? string
---@field rdma? { adapter: string, port: string, gid_index: integer? }

---@class rille.HostNetwork
---@field name string The host's own.
---@field interfaces rille.Interface[]
---@field has_perftest boolean

local REPLY_SECONDS, ECHO_PORT = 5, 7
local MOST_ROUND_TRIPS, BLOCK_BYTES = 1000, 1 << 18

---@return any
local function ask_ip(...)
  local ip = process.find("ip") or process.find("/usr/sbin/ip") or process.find("/sbin/ip")
    or errors.fail("there is no program ip; install iproute2")
  local done = process.run({ ip, "-json", ... })
  return done.code == 0 and json.decode(done.stdout, "ip's output")
    or errors.fail("ip failed: %s", done.stderr)
end

--- Every interface that has an address, IPv4 if it can. Rails often have a routing table each.
local function addressed_interfaces()
  local list, by_name, has_default = {}, {}, {}
  for _, link in ipairs(ask_ip("address", "show")) do
    local best
    for _, entry in ipairs(link.addr_info or {}) do
      local is_better = best == nil or best.family ~= "inet" and entry.family == "inet"
      best = entry["local"] and entry.scope ~= "link" and is_better and entry or best
    end
    if best then
      list[#list + 1] = { name = link.ifname, address = best["local"],
        prefix_length = best.prefixlen }
      by_name[link.ifname] = list[#list]
    end
  end
  for _, route in ipairs(ask_ip("route", "show", "table", "all")) do
    for _, hop in ipairs(route.nexthops or { route }) do
      local interface = by_name[hop.dev]
      if interface and hop.gateway and not has_default[hop.dev]
        and not hop.gateway:find(":") == not interface.address:find(":") then
        interface.gateway, has_default[hop.dev] = hop.gateway, route.dst == "default"
      end
    end
  end
  return list, by_name
end

local function rdma_interfaces(sysfs, by_name)
  local list = {}
  for _, adapter in ipairs((sysfs:list(Sysfs.ADAPTERS))) do
    for _, port in ipairs((sysfs:ports(adapter))) do
      local name, gid = sysfs:interface(port) or port.name, sysfs:roce_gid(port)
      by_name[name] = by_name[name] or { name = name }
      by_name[name].rdma = { adapter = adapter, port = port.number, gid_index = gid and gid.index }
      list[#list + 1] = by_name[name]
    end
  end
  return list
end

local function those_with(list, test)
  local kept = {}
  for _, interface in ipairs(list) do
    kept[#kept + 1] = test(interface) and interface or nil
  end
  return kept[1] and kept
end

--- The interfaces that jobs use: those that are named; or the RDMA ones; or, on a host with none,
--- those with a gateway; or all but loopback.
---@param request { root: string, interfaces: string[] }
---@return rille.HostNetwork
function M.survey(request)
  local all, by_name = addressed_interfaces()
  local chosen = rdma_interfaces(Sysfs.new(request.root), by_name)
  if request.interfaces[1] then
    chosen = {}
    for i, name in ipairs(request.interfaces) do
      chosen[i] = by_name[name] or errors.fail("it has no interface %s with an address", name)
    end
  end
  chosen = chosen[1] and chosen or those_with(all, function(one) return one.gateway end)
    or those_with(all, function(one) return one.name ~= "lo" end)
    or errors.fail("it has no interface with an address")
  return { name = require("rille.host.machine").identity(), interfaces = chosen,
    has_perftest = process.find("ib_write_bw") ~= nil }
end

---@return any socket
local function open(interface, port, seconds)
  local socket, problem = tcp.open(interface.address, port, interface.name, seconds)
  return socket or errors.fail("cannot use %s on %s: %s", interface.address, interface.name,
    problem)
end

--- Tells whether an address answers through an interface. Without ping, a refused connection is an
--- answer too, and silence proves nothing.
---@param request { from: rille.Interface, address: string }
---@return { verdict: string, detail: string }
function M.reach(request)
  if process.find("ping") then
    local done = process.run({ "ping", "-n", "-q", "-c", 1, "-w", REPLY_SECONDS,
      "-I", request.from.name, request.address })
    return { verdict = done.code == 0 and "PASS" or "FAIL", detail = done.code == 0
      and "answers ping" or done.stderr:match("[^\n]+") or "no answer to ping" }
  end
  local socket <close> = open(request.from, 0, REPLY_SECONDS)
  local is_connected, problem = socket:connect(request.address, ECHO_PORT)
  if is_connected or problem == "Connection refused" then
    return { verdict = "PASS", detail = "answers over TCP" }
  elseif problem == "Connection timed out" then
    return { verdict = "SKIP", detail = "silent over TCP; install ping to know more" }
  end
  return { verdict = "FAIL", detail = problem }
end

local function checked(result, problem)
  return result or errors.fail("%s", problem)
end

--- Prints a port, then serves one `send`: it echoes the first connection, and times the second.
--- Only the receiver knows what has arrived, and not just been queued.
---@param request { on: rille.Interface, port: integer, seconds: number, wait: integer }
---@return { bytes_per_second: number }
function M.receive(request)
  local listener <close> = open(request.on, request.port, request.wait)
  print(checked(listener:listen()))
  io.stdout:flush()
  local echo <close> = checked(listener:accept())
  while checked(echo:skip()) > 0 do
    checked(echo:send("."))
  end
  local stream <close> = checked(listener:accept())
  checked(stream:skip())
  local start, bytes = system.now(), 0
  repeat
    local count = checked(stream:skip())
    bytes = bytes + checked(count > 0 and count, "the sender left")
  until system.now() - start >= request.seconds
  return { bytes_per_second = bytes / (system.now() - start) }
end

local function connect(request)
  local socket = open(request.from, 0, REPLY_SECONDS)
  checked(socket:connect(request.address, request.port))
  return socket
end

local function round_trips(request)
  local socket <close> = connect(request)
  local times, deadline = {}, system.now() + request.seconds / 4
  repeat
    local start = system.now()
    checked(socket:send("."))
    checked(checked(socket:skip()) > 0, "the receiver left")
    times[#times + 1] = system.now() - start
  until #times == MOST_ROUND_TRIPS or start > deadline
  return times
end

--- Times round trips of one byte to a `receive`, then sends until it has had enough.
---@param request { from: rille.Interface, address: string, port: integer, seconds: number }
---@return { latency: number } result Half the median round trip, in seconds.
function M.send(request)
  local latency = median(round_trips(request)) / 2
  local socket <close>, block = connect(request), ("."):rep(BLOCK_BYTES)
  repeat until not socket:send(block)
  return { latency = latency }
end

return M
