-- A few long samples keep a whole batch waiting. This samples for two batches of prompts, a part of
-- --max-new-tokens at a time, and trains as soon as one batch of groups has finished. The others
-- are held, in the checkpoint too, and go on under the new weights. Every token keeps the log-prob
-- that it was drawn with, so its ratio shows how far the policy has moved since.

---@class rille.Sample
---@field stale_tokens? integer How many of its tokens were drawn in earlier steps, if any were.

---@class rille.Group
---@field serial? integer Lower for older ones.

local HELD_BATCHES = 2

--- Gives a group's samples the fields that they share with it, or with `{}` takes them away.
local function share(group, source)
  for _, sample in ipairs(group.samples) do
    sample.prompt_ids, sample.row, sample.answer = source.prompt_ids, source.row, source.answer
    sample.images = source.images
  end
  return group
end

--- The group as a checkpoint would give it back, so that a resumed run sees the same.
local function stored(group)
  return require("rille.storage.tracked").copy(share(group, {}), "a group of --partial-rollout")
end

--- Takes up to `count` of the held groups, of those that are paused or of those that are not.
local function take(state, is_paused, count)
  local taken, left = {}, {}
  for _, group in ipairs(state.held) do
    if #taken < count and (group.is_paused or false) == is_paused then
      taken[#taken + 1] = share(group, group)
    else
      left[#left + 1] = group
    end
  end
  state.held = left
  return taken
end

local function patch_rounds(hooks, config, state)
  hooks:wrap("rl.prompts", function(inner, count)
    local room = HELD_BATCHES * count - #state.held
    local prompts, fresh = take(state, true, math.huge), room > 0 and inner(room) or {}
    for _, prompt in ipairs(require("rille.tables").append(prompts, fresh)) do
      prompt.pause_after = math.ceil(config.max_new_tokens / config.partial_rollout_parts)
    end
    return prompts
  end)

  hooks:wrap("rl.ready", function(inner, groups)
    local finished = 0
    for _, group in ipairs(groups) do
      state.serial = state.serial + (group.serial and 0 or 1)
      group.serial = group.serial or state.serial
      table.insert(state.held, stored(group))
    end
    table.sort(state.held, function(a, b) return a.serial < b.serial end)
    for _, group in ipairs(state.held) do
      finished = finished + (group.is_paused and 0 or 1)
    end
    local wanted = config.prompts_per_step
    return finished >= wanted and inner(take(state, false, wanted)) or nil
  end)
end

local function patch_staleness(hooks, state)
  local forest, tokens = require("rille.engine.forest"), require("rille.train.tokens")

  hooks:wrap("run.step_begin", function(inner, ...)
    for _, group in ipairs(state.held) do
      for _, sample in ipairs(group.samples) do
        sample.stale_tokens = tokens.count_live({ sample })
      end
    end
    return inner(...)
  end)

  hooks:wrap("rl.advantage", function(inner, groups)
    local samples, stale = forest.samples_of(groups), 0
    for _, sample in ipairs(samples) do
      stale = stale + (sample.stale_tokens or 0)
    end
    hooks.run:log("stale_fraction", stale / math.max(1, tokens.count_live(samples)))
    return inner(groups)
  end)
end

return rille.feature({
  name = "partial-rollout",
  summary = "Pauses long samples, and lets them go on in later steps",
  serves = "rollouts",
  known_as = { mindspeed = { "rl_config.partial_rollout_max_split", ["1"] = false } },
  options = {
    partial_rollout_parts = { type = "integer", default = 2, min = 1, max = 1000,
      help = "A round draws at most --max-new-tokens / N tokens of a sample",
      known_as = { mindspeed = "rl_config.partial_rollout_max_split" } },
  },
  state = { held = {}, serial = 0 },
  patch = function(hooks, config, state)
    patch_rounds(hooks, config, state)
    patch_staleness(hooks, state)
  end,
})
