-- Counts the tokens that each expert gets, from which `rille eplb` places the experts on ranks.

return rille.feature({
  name = "expert-loads",
  summary = "Writes how many tokens each expert has had, for rille eplb",
  needs_language_model = true,
  known_as = { mindspeed = "generate_config.eplb_token_collects" },
  options = {
    expert_loads_folder = { metavar = "FOLDER",
      help = "Where they go; by default the run's folder, or else the current one",
      known_as = { mindspeed = "generate_config.eplb_token_save_path" } },
  },
  on_workers = false,
  state = { loads = {} },
  patch = function(hooks, config, state)
    local loads, meeting = require("rille.eplb.loads"), require("rille.ranks.meeting")
    local take, has_warned = loads.count(hooks), false

    -- A run keeps the sum of all ranks, so that it can resume on any number of them.
    local function write(...)
      local run, rank = hooks.run, meeting.comm and meeting.comm.rank or 0
      loads.add(state.loads, run and loads.of_all(take()) or take())
      if next(state.loads) and not (run and rank > 0) then
        require("rille.eplb.files").write_loads(
          config.expert_loads_folder or run and run.folder or ".", state.loads, rank)
      elseif not (next(state.loads) or has_warned or rank > 0) then
        has_warned = true
        require("rille.terminal").warn("--expert-loads: no token has gone to an expert")
      end
      return ...
    end

    local hook = config.steps and "run.step_end" or config.max_new_tokens and "engine.cache"
      or "model.score"
    hooks:wrap(hook, function(inner, ...) return write(inner(...)) end, { keeps_tensors = false })
  end,
})
