local Cluster = require("rille.cluster")
local Evidence = require("rille.cluster.evidence")
local bandwidth = require("rille.cluster.bandwidth")
local groups = require("rille.cluster.groups")
local plural = require("rille.plural")
local median = require("rille.tables").median
local tasks = require("rille.cluster.tasks")

--- The checks of `rille cluster nic`. Each adds rows to `rows`.
---@class rille.NicCheck
---@field cluster rille.Cluster
---@field rows table[]
---@field networks table<rille.Host, rille.HostNetwork> Of the hosts that answered.
local NicCheck = {}
NicCheck.__index = NicCheck

---@type rille.OptionGroup
NicCheck.interface_options = {
  title = "Interfaces",
  { name = "interface", type = "list", takes_many = true, metavar = "NAME",
    help = "By default the RDMA interfaces, or on a host with none, those with a gateway" },
  { name = "root", default = "/", metavar = "FOLDER", help = "Where /sys is, on the hosts" },
}

--- Asks `hosts` for their interfaces.
---@param cluster rille.Cluster
---@param hosts rille.Host[]
---@return rille.NicCheck
function NicCheck.new(cluster, hosts)
  local self, options = { cluster = cluster, rows = {}, networks = {} }, cluster.options
  tasks.map(hosts, options.fan_out, "listing interfaces", function(host)
    return { cluster:ask(host, "network.survey",
      { root = options.root, interfaces = options.interface }) }
  end, function(answer, host)
    self.networks[host] = answer[1]
    self.rows[#self.rows + 1] = answer[2]
      and { check = "interfaces", from = host.name, verdict = "FAIL", detail = answer[2] }
  end)
  return setmetatable(self, NicCheck)
end

--- Runs `work(item, rows)` on the items, and keeps the rows in the items' order.
---@private
function NicCheck:gather(items, limit, label, work)
  tasks.map(items, limit, label, function(item)
    local rows = {}
    work(item, rows)
    return rows
  end, function(rows)
    table.move(rows, 1, #rows, #self.rows + 1, self.rows)
  end)
end

---@private
function NicCheck:reach(check, host, interface, owner, address)
  local row = { check = check, from = host.name, interface = interface.name, to = owner.name,
    address = address, verdict = "SKIP" }
  if address == nil or interface.address == nil then
    row.detail = check == "gateway" and interface.address and "no gateway" or "no address"
    return row
  end
  local answer, problem = self.cluster:ask(host, "network.reach",
    { from = interface, address = address })
  row.verdict, row.detail = answer and answer.verdict or "FAIL", answer and answer.detail or problem
  return row
end

--- On every host, each interface reaches its own gateway.
function NicCheck:gateways()
  self:gather(self.cluster.hosts, self.cluster.options.fan_out, "gateways", function(host, rows)
    for i, interface in ipairs(self.networks[host] and self.networks[host].interfaces or {}) do
      rows[i] = self:reach("gateway", host, interface, host, interface.gateway)
    end
  end)
end

--- Calls `check(near, far)` for each interface of `from` and the one in the same place on `to`.
---@private
function NicCheck:each_rail(from, to, rows, check)
  local near, far = self.networks[from], self.networks[to]
  for i = 1, near and far and math.max(#near.interfaces, #far.interfaces) or 0 do
    if near.interfaces[i] and far.interfaces[i] then
      local start = { host = from, interface = near.interfaces[i], rail = i,
        has_perftest = near.has_perftest }
      check(start, { host = to, interface = far.interfaces[i], has_perftest = far.has_perftest })
    else
      rows[#rows + 1] = { check = "interfaces", from = from.name, to = to.name, verdict = "WARN",
        detail = ("%s against %d"):format(plural(#near.interfaces, "interface"), #far.interfaces) }
      break
    end
  end
end

---@private
function NicCheck:measure(near, far)
  local row = bandwidth.measure(self.cluster, near, far) --[[@as table]]
  row.check, row.from, row.to = "bandwidth", near.host.name, far.host.name
  row.interface, row.address, row.ends = near.interface.name, far.interface.address, { near, far }
  row.rail = near.rail
  return row
end

--- From this host to every other: its gateways, its interfaces and the bandwidth. One host at a
--- time, since all share this one's links.
function NicCheck:to_all()
  local here = Cluster.HERE
  self:gather(self.cluster.hosts, 1, "from this host", function(host, rows)
    self:each_rail(here, host, rows, function(near, far)
      if near.interface.address == far.interface.address and near.interface.name ~= "lo"
        and self.networks[here].name == self.networks[host].name then
        rows[#rows + 1] = { check = "bandwidth", from = here.name, interface = near.interface.name,
          to = host.name, verdict = "SKIP", detail = "it is this host" }
        return
      end
      rows[#rows + 1] = self:reach("gateway", here, near.interface, host, far.interface.gateway)
      rows[#rows + 1] = self:reach("address", here, near.interface, host, far.interface.address)
      rows[#rows + 1] = self:measure(near, far)
    end)
  end)
end

--- The bandwidth between every two hosts, both ways, in rounds of disjoint pairs.
function NicCheck:all_pairs()
  local hosts, length = self.cluster.hosts, groups.round_robin_length(#self.cluster.hosts)
  for round = 1, length do
    local label = ("round %d of %d"):format(round, length)
    self:gather(groups.round_robin(hosts, round), self.cluster.options.fan_out, label,
      function(pair, rows)
        for way = 1, 2 do
          self:each_rail(pair[way], pair[3 - way], rows, function(near, far)
            rows[#rows + 1] = self:measure(near, far)
          end)
        end
      end)
  end
end

--- Warns of each link that is well below the median of its method, even when it is measured again
--- with no other beside it.
function NicCheck:mark_slow()
  local figures, medians, slow = { tcp = {}, perftest = {} }, {}, {}
  for _, row in ipairs(self.rows) do
    if row.gbit_per_s then
      table.insert(figures[row.method], row.gbit_per_s)
    end
  end
  medians.tcp, medians.perftest = median(figures.tcp), median(figures.perftest)
  local function is_slow(row)
    return row.gbit_per_s and row.gbit_per_s < medians[row.method] * Evidence.LAGGING
  end
  for _, row in ipairs(self.rows) do
    slow[#slow + 1] = is_slow(row) and row or nil
  end
  self:gather(slow, 1, "slow links again", function(row)
    row.gbit_per_s = math.max(row.gbit_per_s, self:measure(table.unpack(row.ends)).gbit_per_s or 0)
    if is_slow(row) then
      row.verdict, row.detail = "WARN", ("the median is %.3g Gb/s"):format(medians[row.method])
    end
  end)
end

return NicCheck
