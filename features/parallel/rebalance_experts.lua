-- EPLB in a live run: every few steps the policy's experts are placed anew, by the loads since the
-- last time, and move with their moments. The weights' values, and so all outputs, stay the same.

local LEAN = { keeps_tensors = false }

--- Calls `action` with each of the policy's divided stacks, and the number of its layer, as text.
local function each_stack(run, action)
  local blocks, layers = require("rille.models.experts").blocks_of(run.models.policy.network)
  for i, block in ipairs(blocks) do
    action(block.experts, block.experts.down_proj.placement, tostring(layers[i]))
  end
end

--- On all ranks, gives a weight or a moment another share of the same shape.
local function move(values, share)
  local _ <close> = rille.scope()
  local moved = require("rille.ranks.shares").empty(share,
    { dtype = values.dtype, device = values.device })
  require("rille.ranks.moves").convert(values, moved, "rebalance")
  require("rille.tensor.ops").copy(values, moved)
  values.share = share
end

local function move_stack(stack, optimizer)
  for _, weight in ipairs(stack:parameters()) do
    local old = weight.share
    local rows = #weight > 0 and require("rille.parallel.axes.expert").ranges_of(weight) or {}
    local share = { whole = old.whole, is_partial = old.is_partial,
      ranges = { rows, old.ranges[2] } }
    for _, values in ipairs({ weight, table.unpack(optimizer.moments[weight] or {}) }) do
      move(values, share)
    end
  end
end

--- Moves the layers that are not as their maps say. A map from another layout is left aside.
local function follow(run, maps, optimizer)
  local json = require("rille.json")
  each_stack(run, function(stack, placement, layer)
    local devices = maps[layer]
    if devices and #devices == #placement.devices and #devices[1] == #placement.held
      and json.encode(devices) ~= json.encode(placement.devices) then
      require("rille.ranks.meeting").wait("the moving of experts")
      require("rille.parallel.axes.expert").assign(placement, devices)
      move_stack(stack, optimizer)
    end
  end)
end

--- The busiest rank's load over the mean, as the layers' sums.
local function imbalance(run, loads)
  local busiest, mean = 0, 0
  each_stack(run, function(_, placement, layer)
    if loads[layer] then
      local most, layer_mean = require("rille.eplb").busiest(loads[layer], placement.devices)
      busiest, mean = busiest + most, mean + layer_mean
    end
  end)
  return mean > 0 and busiest / mean or nil
end

--- A layer keeps its map unless another lowers its busiest rank's load.
local function plan(run, config, state)
  local eplb = require("rille.eplb")
  each_stack(run, function(_, placement, layer)
    local loads, now = state.loads[layer], placement.devices
    local new = loads and eplb.place(loads, { slots = #now * #now[1], devices = #now,
      groups = config.expert_groups, nodes = config.expert_nodes })
    state.maps[layer] = new and eplb.busiest(loads, new) < eplb.busiest(loads, now) and new or now
  end)
  state.loads = {}
end

return rille.feature({
  name = "rebalance-experts",
  summary = "Moves experts between ranks during a run, so that their loads are even",
  serves = "training",
  on_workers = false,
  needs_language_model = true,
  conflicts = { "shard-optimizer" },
  is_needed = function(config)
    return config.rebalance_experts and (config.expert_parallel or 1) > 1,
      config.rebalance_experts and "--expert-parallel is 1" or "--rebalance-experts is not given"
  end,
  options = {
    rebalance_every = { type = "integer", default = 20, min = 1, help = "Steps between moves" },
    expert_nodes = { type = "integer", default = 1, min = 1,
      help = "The hosts over which --expert-parallel reaches" },
    expert_groups = { type = "integer", default = 1, min = 1,
      help = "Runs of experts that each stay on one host, if --expert-nodes divides this" },
  },
  state = { loads = {}, maps = {} },
  patch = function(hooks, config, state)
    local loads = require("rille.eplb.loads")
    local take, optimizer = loads.count(hooks), nil

    -- A resumed run has its maps by now, and the first update is where they begin to matter.
    hooks:wrap("train.begin", function(inner, given)
      inner(given)
      if require("rille.train").model_of(given) == hooks.run.models.policy then
        optimizer = given
        follow(hooks.run, state.maps, optimizer)
      end
    end, LEAN)

    hooks:wrap("run.step_end", function(inner, metrics)
      local latest = loads.of_all(take())
      metrics.expert_imbalance = imbalance(hooks.run, latest)
      loads.add(state.loads, latest)
      if optimizer and metrics.step % config.rebalance_every == 0 then
        plan(hooks.run, config, state)
        follow(hooks.run, state.maps, optimizer)
      end
      return inner(metrics)
    end, LEAN)
  end,
})
