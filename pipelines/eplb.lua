-- Places experts on devices so that their loads are even.
local eplb = require("rille.eplb")
local files = require("rille.eplb.files")
local fs = require("rille.fs")
local rille = require("rille")
local terminal = require("rille.terminal")

local MOST = 1 << 14

local options = rille.command({
  name = "eplb",
  summary = "Makes the map that --expert-map takes, from the loads that --expert-loads wrote.",
  options = { {
    title = "Placement",
    { name = "loads", positional = true, required = true, metavar = "LOADS",
      help = "A file of loads, or a folder such as a run's, whose files are summed" },
    { name = "devices", type = "integer", required = true, min = 1, max = MOST,
      help = "The degree of --expert-parallel" },
    { name = "slots", type = "integer", min = 1, max = MOST,
      help = "Experts and their replicas, on all devices together; by default, no replicas" },
    { name = "nodes", type = "integer", default = 1, min = 1, help = "The hosts of those devices" },
    { name = "groups", type = "integer", default = 1, min = 1,
      help = "Runs of experts that each stay on one host, if --nodes divides this" },
    { name = "experts", type = "integer", min = 1, max = MOST,
      help = "In a layer, if the loads leave the last ones out" },
    { name = "out", metavar = "FILE", help = "In place of standard output" },
  } },
  hooks = {},
  check = function(given)
    return given.out and fs.absolute(given.out) == fs.absolute(given.loads)
      and "--out is LOADS, which would be lost" or nil
  end,
})

local loads, layers = files.read_loads(options.loads, options.experts), {}
local experts, before, after, mean = #loads[1], 0, 0, 0
local sizes = { slots = options.slots or experts, devices = options.devices, nodes = options.nodes,
  groups = options.groups }
local has_plain_order = experts % options.devices == 0
for i, layer in ipairs(loads) do
  layers[i] = eplb.place(layer, sizes)
  local busiest, layer_mean = eplb.busiest(layer, layers[i])
  after, mean = after + busiest, mean + layer_mean
  before = before
    + (has_plain_order and eplb.busiest(layer, eplb.in_order(experts, #layers[i])) or 0)
end

fs.write_result(options.out, files.encode_map(layers))
if options.groups % options.nodes ~= 0 then
  terminal.note("--nodes does not divide --groups, so any expert may be on any host")
end
if mean > 0 then
  terminal.note(("the busiest device has %.3f times the mean load%s"):format(after / mean,
    has_plain_order and ("; with the experts in order, %.3f"):format(before / mean) or ""))
end
