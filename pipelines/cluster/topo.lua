-- Shows which hosts share a switch, and sorts the hostfile to keep them together
local Cluster = require("rille.cluster")
local fs = require("rille.fs")
local output = require("rille.cluster.output")
local terminal = require("rille.terminal")
local topology = require("rille.cluster.topology")

local options = Cluster.command({
  name = "topo",
  summary = "Lists the hosts by spine and leaf switch, taken from --switches, or else from the "
    .. "subnet of each host's first RDMA interface.",
  options = { {
    { name = "sort", type = "boolean",
      help = "Rewrites the hostfile in that order, with a backup" },
    { name = "switches", metavar = "FILE",
      help = "Lines of HOSTS LEAF [SPINE]; with it, no host is contacted" },
  }, require("rille.cluster.nic").interface_options },
  check = function(given)
    return given.switches and (given.interface[1] or given.root ~= "/")
      and "--interface and --root are for finding subnets, which --switches replaces" or nil
  end,
})

local cluster = Cluster.open(options)
if options.sort and not cluster.hostfile then
  rille.errors.usage("--sort rewrites a hostfile; to make one: echo $SLURM_JOB_NODELIST > hostfile")
end

local places, details, is_well = {}, {}, true
if options.switches then
  local by_name = topology.read_switches(options.switches)
  for i, host in ipairs(cluster.hosts) do
    places[i] = by_name[host.name:lower()]
    details[i] = not places[i] and "not in " .. options.switches or nil
  end
else
  local request = { root = options.root, interfaces = options.interface }
  cluster:end_if_dry(cluster:agent(cluster.hosts[1], "network.survey", request))
  cluster:each("asking", function(host, i)
    local network, problem = cluster:ask(host, "network.survey", request)
    local first = network and network.interfaces[1]
    places[i] = first and first.address
      and { leaf = topology.subnet(first.address, first.prefix_length) }
    details[i] = problem or first.name .. (not first.address and " has no address"
      or first.rdma and "" or ", not RDMA")
    is_well = is_well and problem == nil
  end)
end

local rows, sorted, has_moved = {}, {}, false
for i, place in ipairs(topology.order(#cluster.hosts, places)) do
  local found = places[place] or {}
  sorted[i], has_moved = cluster.listed[place], has_moved or place ~= i
  rows[i] = { host = sorted[i].name, spine = found.spine, leaf = found.leaf,
    detail = details[place] }
end
output.rows(options, { { "host", "Host" }, { "spine", "Spine" }, { "leaf", "Leaf" },
  { "detail", "" } }, rows)

if has_moved and options.sort and not options.dry_run then
  local path = fs.absolute(cluster.hostfile) -- a link stays a link
  local text, backup, number = fs.read(path), path .. ".bak", 0
  while fs.exists(backup) do
    number = number + 1
    backup = ("%s.bak.%d"):format(path, number)
  end
  fs.write(backup, text)
  fs.write(path, topology.reorder(text, sorted))
  terminal.note(("sorted %s; the old order is in %s"):format(cluster.hostfile, backup))
else
  terminal.note(has_moved and "the hostfile has another order; --sort rewrites it"
    or "the hosts are in this order already")
end
output.exit(is_well)
