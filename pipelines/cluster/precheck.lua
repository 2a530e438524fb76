-- Checks every host's RDMA set-up
local Cluster = require("rille.cluster")
local Report = require("rille.cluster.report")
local host_lists = require("rille.ranks.hosts")
local output = require("rille.cluster.output")
local precheck = require("rille.cluster.precheck")
local terminal = require("rille.terminal")

local options = Cluster.command({
  name = "precheck",
  summary = "Checks every host's RDMA set-up, and compares the hosts. It changes nothing. With no "
    .. "hostfile, it checks this host.",
  options = { {
    { name = "exclude", type = "list", takes_many = true, metavar = "PORT",
      help = "Unused adapters or ports, such as mlx5_4 or mlx5_0:2" },
    { name = "rate", type = "number", above = 0,
      help = "The Gb/s that every port must have; by default, what most have" },
    { name = "interval", type = "duration", default = 1, min = 0, max = 3600,
      help = "The time between the two readings of the error counters" },
    { name = "root", default = "/", metavar = "FOLDER",
      help = "Where /sys, /proc and /dev are, on the hosts" },
    { name = "all", type = "boolean", help = "Lists what passed on several hosts too" },
    { name = "strict", type = "boolean", help = "Exits with 1 on WARN, and not only on FAIL" },
    Report.option,
  } },
  check = function(given) return Report.check_path(given.report, "--report") end,
})

local COLUMNS = { { "host", "Host" }, { "item", "Item" }, { "subject", "Of" },
  { "verdict", "Verdict" }, { "detail", "" } }

local has_hosts = options.hostfile or rille.fs.exists("hostfile") or host_lists.from_slurm()
local cluster = Cluster.open(options, not has_hosts and { Cluster.HERE } or nil)
local request = { root = options.root, seconds = options.interval, exclude = options.exclude,
  rate = options.rate }
cluster:end_if_dry(cluster:agent(cluster.hosts[1], "precheck.scan", request))

local rows = {}
cluster:each("checking", function(host)
  local found, problem = cluster:ask(host, "precheck.scan", request)
  return found or { { item = "host", verdict = "FAIL", detail = problem } }
end, function(found, host)
  for _, row in ipairs(found) do
    row.host, rows[#rows + 1] = host.name, row
  end
end)
precheck.compare(rows)

local shown = {}
for _, row in ipairs(rows) do
  local is_wanted = row.verdict ~= "PASS" or options.all or options.json or #cluster.hosts == 1
  shown[#shown + 1] = is_wanted and row or nil
end
output.rows(options, COLUMNS, shown)

local tally, counts = output.tally(rows, "verdict")
local is_well = not (counts.FAIL or options.strict and counts.WARN)
terminal.note(tally)
if options.report then
  local report = Report.new("cluster precheck", tally, is_well)
  report:table("Checks", COLUMNS, shown)
  report:write(options.report)
end
output.exit(is_well)
