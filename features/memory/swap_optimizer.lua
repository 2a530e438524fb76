-- AdamW's moments stay off the device. An update streams them through it, a chunk at a time. With
-- mixed precision the f32 weights do the same, since the passes read only their bf16 copies.

local LEAN = { keeps_tensors = false }

return rille.feature({
  name = "swap-optimizer",
  summary = "Keeps the optimiser's state off the device, and streams it through each update",
  serves = "training",
  live = false,
  known_as = { mindspeed = "megatron_training.swap_optimizer" },
  saves_memory = { "weights", "sampling", "passes" },
  conflicts = { "reuse-fp32-param", "graph-capture" },
  options = {
    swap_optimizer_times = { type = "integer", default = 16, min = 1,
      help = "The chunks of an update: more are smaller, down to one weight's state",
      known_as = { mindspeed = "megatron_training.swap_optimizer_times" } },
  },
  costs = {
    memory = function(parts, work, config)
      local all, largest = require("rille.planner.work").trained(work)
      local chunk, policy = math.max(all / config.swap_optimizer_times, largest), work.models[1]
      parts:limit("moments", 0, "sampling", "passes")
      parts:limit("moments", 8 * chunk, "update")
      if config.mixed_precision and policy.adapter == 0 then
        parts:add("weights", -4 * (policy.outline.matrices - policy.outline.embedding))
        parts:add("weights", chunk > largest and 4 * chunk or 0, "update")
      end
    end,
  },
  patch = function(hooks, config)
    local swap = require("rille.memory.swap")
    local chunk, latest = swap.window(0), setmetatable({}, { __mode = "v" })

    hooks:wrap("optim.begin", function(inner, optimizer)
      local bytes = 0
      for _, parameter in ipairs(optimizer.parameters) do
        bytes = bytes + (parameter.requires_grad and 8 * parameter:numel() or 0)
      end
      chunk.budget = math.max(chunk.budget, bytes / config.swap_optimizer_times)
      return inner(optimizer)
    end, LEAN)

    hooks:wrap("optim.moment", function(inner, parameter)
      local sibling = latest.parameter == parameter and latest.moment or nil
      chunk:make_room(4 * parameter:numel(), parameter, sibling)
      local moment = inner(parameter)
      if hooks.call("optim.keeps_gradient", parameter) then -- or else another rank keeps it
        chunk:add(moment, parameter, sibling)
      end
      latest.parameter, latest.moment = parameter, moment
      return moment
    end, LEAN)

    hooks:wrap("op.round_weight", function(inner, weight)
      local rounded = inner(weight)
      if weight.requires_grad and not config.shard_parameters then
        chunk:add(weight)
        swap.put_away(weight)
      end
      return rounded
    end, LEAN)

    local function clear(...)
      chunk:clear()
      return ...
    end
    hooks:wrap("run.stage", function(inner, ...) return clear(inner(...)) end, LEAN)
    hooks:wrap("run.step_begin", function(inner, ...) return inner(clear(...)) end, LEAN)
  end,
})
