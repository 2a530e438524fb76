-- Lists the hosts of a hostfile or Slurm job, without connecting
local Cluster = require("rille.cluster")
local host_lists = require("rille.ranks.hosts")
local output = require("rille.cluster.output")

local options = rille.command({
  name = "cluster hosts",
  summary = "Lists the hosts of a hostfile or Slurm job, without connecting.",
  hooks = {},
  options = { Cluster.list_options },
})

local rows = {}
for i, host in ipairs((host_lists.find(options.hostfile))) do
  rows[i] = { host = host.name, slots = host.slots }
end
output.rows(options, { { "host", "Host" }, { "slots", "Slots", "%d" } }, rows)
