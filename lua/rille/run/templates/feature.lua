-- `rille hooks` lists the places that a feature can patch.
return rille.feature({
  name = "NAME",
  summary = "Logs the best reward so far, and stops the run at a target",
  options = {
    KEY_target = { type = "number", help = "The reward at which to stop" },
  },
  state = {}, -- checkpointed, and kept through a reload
  patch = function(hooks, config, state)
    hooks:wrap("run.step_end", function(inner, metrics)
      if type(metrics.reward) == "number" then
        state.best = math.max(state.best or metrics.reward, metrics.reward)
        hooks.run:log("best_reward", state.best)
        if state.best >= (config.KEY_target or math.huge) then
          hooks.run:stop()
        end
      end
      return inner(metrics)
    end)
  end,
})
