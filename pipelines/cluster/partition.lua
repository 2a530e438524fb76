-- Finds the hosts and links that fail or are slow, and lists the healthy hosts
local Cluster = require("rille.cluster")
local Partition = require("rille.cluster.partition")
local Report = require("rille.cluster.report")
local host_lists = require("rille.ranks.hosts")
local job = require("rille.cluster.job")
local output = require("rille.cluster.output")
local search = require("rille.cluster.search")
local terminal = require("rille.terminal")
local verdicts = require("rille.cluster.verdict")

local options = Cluster.command({
  name = "partition",
  summary = "Benchmarks groups of hosts, then tests the suspects beside hosts that work until it "
    .. "can name the host or the link at fault. It writes a hostfile of the healthy hosts.",
  options = { {
    { name = "coll", short = "c", choices = { "all_reduce", "alltoall" },
      help = "The collective; by default all_reduce, or that of -u" },
    { name = "partition_size", type = "integer", min = 2,
      help = "Tests groups of N hosts; 2 is best. Without it, all hosts, their halves, and so on" },
    { name = "low_thresh", type = "number", above = 0, metavar = "GB/S",
      help = "A group with less bus bandwidth is SLOW. Without it, the median is the measure" },
    { name = "all_pairs", type = "boolean", help = "Also tests every pair, in a round a host" },
    { name = "verify", type = "boolean", default = true,
      help = "Confirms each accusation, and tests the remaining hosts together for bad links" },
    { name = "max_rounds", type = "integer", default = 200, min = 0,
      help = "The most rounds beyond those asked for; what is open then is undetermined" },
    { name = "user_template", short = "u", metavar = "FILE",
      help = "Tests with your copy of a partition template" },
    { name = "healthy", default = "hostfile.healthy", can_be_off = true, metavar = "FILE",
      help = "Gets the healthy hosts" },
    Report.option,
  }, job.options },
  check = function(given)
    return job.check(given) or Report.check_path(given.report, "--report")
      or not given.dry_run and Report.check_path(given.healthy or nil, "--healthy") or nil
  end,
})

local cluster = Cluster.open(options)
local partition, count = Partition.new(cluster), #cluster.hosts

if options.dry_run then
  for number, round in ipairs(search.survey(count, options.partition_size)) do
    for _, places in ipairs(round) do
      job.plan(cluster, partition:hosts(places), partition:job(partition.collective),
        { round = number })
    end
  end
  return
end

local function names(places)
  return partition:names(places)
end

local function show_round(round, number)
  local described = verdicts.round(round, number, names)
  print(verdicts.title(described))
  output.table(verdicts.COLUMNS, described.groups)
  print()
end

local verdict = search.run(count, {
  collective = partition.collective, size = options.partition_size, threshold = options.low_thresh,
  all_pairs = options.all_pairs, verify = options.verify, max_rounds = options.max_rounds,
  logins = partition:log_in(), on_round = not options.json and show_round or nil,
  probe = function(...) return partition:test(...) end,
})
local summary = verdicts.summary(verdict, names)
local headline, is_well = verdicts.headline(summary, count), #summary.findings == 0

if options.json then
  print(rille.json.encode(summary))
else
  if not is_well then
    output.table(verdicts.findings_table(summary))
  end
  print((is_well and "" or "\n") .. headline)
  io.stdout:flush()
end
if options.healthy then
  rille.fs.write(rille.fs.absolute(options.healthy), partition:healthy_hostfile(verdict))
  terminal.note("the healthy hosts are in " .. options.healthy)
end

if options.report then
  local report = Report.new("cluster partition", headline, is_well)
  if not is_well then
    report:table("Findings", verdicts.findings_table(summary))
  end
  report:heat_map("Bus bandwidth of the pairs that were tested", host_lists.names(cluster.hosts),
    verdicts.pair_cells(summary), "GB/s")
  for _, round in ipairs(summary.rounds) do
    report:table(verdicts.title(round), verdicts.COLUMNS, round.groups)
  end
  report:write(options.report)
end
output.exit(is_well)
