-- A group whose samples all score the same teaches nothing. DAPO (arXiv:2503.14476) drops it, and
-- samples further prompts until the batch is full.
local function varies(group, part)
  local score, first = require("rille.rl.metrics").score, nil
  for _, sample in ipairs(group.samples) do
    local value = score(sample, part)
    if first and value and value ~= first then
      return true
    end
    first = first or value
  end
  return #group.samples == 1
end

--- A misspelt part would drop every group.
local function check_part(groups, part)
  local is_scored = false
  for _, sample in ipairs(require("rille.engine.forest").samples_of(groups)) do
    if (sample.reward_parts or {})[part] then
      return
    end
    is_scored = is_scored or sample.reward ~= nil
  end
  if is_scored then
    require("rille.errors").usage("--filter-part: the reward has no part %s", part)
  end
end

return rille.feature({
  name = "dynamic-sampling",
  summary = "Samples on until enough groups have rewards that differ (DAPO)",
  known_as = { verl = "algorithm.filter_groups.enable",
    mindspeed = "rl_config.filter_groups_enable" },
  options = {
    filter_part = { metavar = "NAME",
      help = "The part of the reward that must differ; by default the whole, before any shaping",
      known_as = { verl = "algorithm.filter_groups.metric",
        mindspeed = "rl_config.filter_groups_metric" } },
    filter_groups = { type = "integer", min = 1,
      help = "Groups in a full batch; by default --prompts-per-step, which each round samples for",
      known_as = { mindspeed = "rl_config.filter_groups_train_batch_size" } },
    filter_rounds = { type = "integer", default = 20, max = 1000,
      help = "A step that is still short after this many rounds ends the run; 0 or less is 1000",
      known_as = { verl = "algorithm.filter_groups.max_num_gen_batches",
        mindspeed = "rl_config.filter_groups_max_batches" } },
    filter_allow_short = { type = "boolean", help = "Trains on what such a step has instead" },
  },
  patch = function(hooks, config)
    hooks:wrap("rl.select", function(inner, all)
      local groups, wants_more = inner(all)
      local kept, wanted = {}, config.filter_groups or config.prompts_per_step
      local part = config.filter_part ~= config.reward and config.filter_part or nil -- a lone one
      if part then
        check_part(groups, part)
      end
      for _, group in ipairs(groups) do
        kept[#kept + 1] = #kept < wanted and varies(group, part) and group or nil
      end
      local rounds = hooks.run.rounds
      local is_last = rounds >= (config.filter_rounds > 0 and config.filter_rounds or 1000)
      if #kept < wanted and is_last and not config.filter_allow_short then
        require("rille.errors").fail("step %d: only %d of %d groups have rewards that differ after "
          .. "%s, so the rows are too easy or too hard; raise --filter-rounds, or give "
          .. "--filter-allow-short", hooks.run.step, #kept, wanted,
          require("rille.plural")(rounds, "round"))
      end
      hooks.run:log("kept_groups", #kept)
      return kept, wants_more or #kept < wanted and not is_last
    end)
  end,
})
