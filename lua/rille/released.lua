--- Some functions took a command's options in the first release, and now take a table of their own.
--- These give that table for either form, so that copies of the older features keep working.
---@class rille.released
local M = {}

--- A layout, from one or from options.
---@param given table<string, any>
---@return rille.Layout
function M.layout(given)
  local layout, is_options = {
    tensor = {},
    context = { divides_heads = given.context_algorithm == "ulysses" },
    expert = { map = given.expert_map, slots = given.expert_slots },
    pipeline = { sizes = given.stage_layers, each = given.virtual_stage_layers },
  }, false
  for name, axis in pairs(layout) do
    axis.degree = given[name .. "_parallel"]
    axis.sampling = given["rollout_" .. name .. "_parallel"]
    is_options = is_options or (axis.degree or axis.sampling) ~= nil
  end
  return is_options and layout or given
end

--- The settings of a run's workers, from those or from its options and a set of roles.
---@param given table<string, any>
---@param options table<string, any>
---@return rille.workers.Settings
function M.workers(given, options)
  if given.counts then
    return given
  end
  local counts, devices = {}, options.worker_devices
  for _, role in ipairs({ "rollout", "reward", "reference", "critic", "vision" }) do
    counts[role] = options[role .. "_workers"]
  end
  return { roles = given, counts = counts, timeout = options.worker_timeout,
    batch = options.worker_batch, threads = options.worker_threads,
    devices = devices[1] and devices or { options.device },
    dock = { shards = options.dock_shards, tcp = options.dock_tcp, keys = options.dock_keys } }
end

--- How many rounds a run's workers sample early.
---@param options table<string, any>
---@return integer
function M.lead(options)
  return options.staleness
end

--- What a worker's pipeline takes from the options of `rille worker`.
---@param options table<string, any>
---@return table<string, any>
function M.worker_options(options)
  return { device = options.device, threads = options.threads,
    tensor_parallel = (options.ranks or 1) > 1 and options.ranks or nil }
end

return M
