-- Ranks wait for each other in every step, so one slow rank shows as the one that does not wait.
-- Unequal shares cause that too, but for a step or two, and not always on the same rank.

--- The rank that worked longest, and by how much it passed the median of the others.
local function slowest_of(seconds)
  local slowest, others = 1, {}
  for place, each in ipairs(seconds) do
    slowest = each > seconds[slowest] and place or slowest
  end
  for place, each in ipairs(seconds) do
    others[#others + 1] = place ~= slowest and each or nil
  end
  return slowest - 1, seconds[slowest] - require("rille.tables").median(others)
end

return rille.feature({
  name = "stragglers",
  summary = "Names a rank that keeps the others waiting",
  on_workers = false,
  options = {
    straggler_share = { type = "number", default = 0.2, above = 0, max = 1,
      help = "The part of a step for which the others must wait" },
    straggler_steps = { type = "integer", default = 5, min = 1,
      help = "In how many steps in a row they must wait for the same rank" },
  },
  validate = function(config)
    return (config.ranks or 1) < 2 and not config.hostfile and "it needs --ranks 2 or more" or nil
  end,
  state = { rank = 0, steps = 0 },
  patch = function(hooks, config, state)
    local meeting, system = require("rille.ranks.meeting"), require("rille.host.system")
    local host, began = require("rille.host.machine").identity(), 0

    hooks:wrap("run.step_begin", function(inner, ...)
      began = system.now() - meeting.waited
      return inner(...)
    end)

    hooks:wrap("run.step_end", function(inner, metrics)
      local run, seconds = hooks.run, {}
      local all = meeting.gather("the ranks' times",
        { host = host, seconds = system.now() - meeting.waited - began })
      for place, each in ipairs(all) do
        seconds[place] = each.seconds
      end
      local rank, lead = slowest_of(seconds)
      local is_late = lead >= config.straggler_share * seconds[rank + 1]
      state.rank, state.steps = rank, is_late and (rank == state.rank and state.steps or 0) + 1 or 0
      run:log("slowest_rank", rank)
      run:log("waiting_seconds", lead)
      run:log("straggler", state.steps >= config.straggler_steps and rank or rille.json.null)
      if state.steps == config.straggler_steps then
        require("rille.terminal").warn(("rank %d on %s has kept the others waiting in %d steps "
          .. "in a row, for %.0f%% of the last"):format(rank, all[rank + 1].host, state.steps,
          100 * lead / seconds[rank + 1]))
      end
      return inner(metrics)
    end)
  end,
})
