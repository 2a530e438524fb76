-- Checks that interfaces reach their gateways and each other, and measures their bandwidth
local Cluster = require("rille.cluster")
local NicCheck = require("rille.cluster.nic")
local Report = require("rille.cluster.report")
local groups = require("rille.cluster.groups")
local host_lists = require("rille.ranks.hosts")
local output = require("rille.cluster.output")
local terminal = require("rille.terminal")

local options = Cluster.command({
  name = "nic",
  summary = "Checks that interfaces reach their gateways and each other. It measures with perftest "
    .. "where two hosts have it and an RDMA adapter, and otherwise over TCP.",
  options = { {
    { name = "connect", type = "boolean",
      help = "On every host, each interface reaches its gateway; the default if nothing is asked" },
    { name = "to_all", type = "boolean",
      help = "From this host to every other: gateways, interfaces and bandwidth" },
    { name = "all_pairs", type = "boolean", help = "The bandwidth between every two hosts" },
    { name = "seconds", type = "duration", above = 0, max = 3600,
      help = "The length of a measurement; by default 2 seconds" },
    { name = "probe_port", type = "integer", min = 1, max = 65535,
      help = "The TCP port for measuring; by default perftest's 18515, or a free one" },
    Report.option,
  }, NicCheck.interface_options },
  check = function(given)
    if (given.seconds or given.probe_port) and not (given.to_all or given.all_pairs) then
      terminal.note("--seconds and --probe-port do nothing without --to-all or --all-pairs")
    end
    given.seconds = given.seconds or 2
    return Report.check_path(given.report, "--report")
  end,
})

local COLUMNS = { { "check", "Check" }, { "from", "From" }, { "interface", "Interface" },
  { "to", "To" }, { "address", "Address" }, { "verdict", "Verdict" }, { "method", "Method" },
  { "gbit_per_s", "Gb/s", "%.3g" }, { "latency_us", "Latency us", "%.1f" }, { "detail", "" } }

local cluster = Cluster.open(options)
cluster:end_if_dry(cluster:agent(cluster.hosts[1], "network.survey",
  { root = options.root, interfaces = options.interface }))

local hosts = groups.join(options.to_all and { Cluster.HERE } or {}, cluster.hosts)
local check = NicCheck.new(cluster, hosts)
if options.connect or not (options.to_all or options.all_pairs) then
  check:gateways()
end
if options.to_all then
  check:to_all()
end
if options.all_pairs then
  check:all_pairs()
end
check:mark_slow()
output.rows(options, COLUMNS, check.rows)

local tally, counts = output.tally(check.rows, "verdict")
local is_well = not (counts.FAIL or counts.WARN)
terminal.note(tally)

if options.report then
  local report, names, rails = Report.new("cluster nic", tally, is_well), {}, {}
  for _, name in ipairs(host_lists.names(hosts)) do
    names[#names + 1] = (name ~= names[1]) and name or nil
  end
  for _, row in ipairs(check.rows) do
    if row.rail and row.verdict ~= "SKIP" then
      rails[row.rail] = rails[row.rail] or { interface = row.ends[2].interface.name }
      table.insert(rails[row.rail],
        { from = row.from, to = row.to, value = row.gbit_per_s, status = row.verdict })
    end
  end
  for _, rail in ipairs(rille.json.keys(rails)) do
    report:heat_map(("Bandwidth of %s, from each row to each column"):format(rails[rail].interface),
      names, rails[rail], "Gb/s")
  end
  report:table("Checks", COLUMNS, check.rows)
  report:write(options.report)
end
output.exit(is_well)
