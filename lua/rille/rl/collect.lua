--- The first half of an RL step: rows to prompts to scored groups with their advantages.
local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local metrics = require("rille.rl.metrics")
local rl_hooks = require("rille.rl.hooks")
local tables = require("rille.tables")
local tokens = require("rille.train.tokens")

local MOST_ROUNDS = 1000

--- A patch of `rl.rollout` need not pass on what rewards read of a prompt: a group is known by its
--- prompt's list of ids, and a sample by its group.
local function hand_down(prompts, groups)
  local prompt_of = {}
  for _, prompt in ipairs(prompts) do
    prompt_of[prompt.prompt_ids] = prompt
  end
  for _, group in ipairs(groups) do
    local prompt = group.row == nil and prompt_of[group.prompt_ids]
    if prompt then
      group.row, group.where, group.answer = prompt.row, prompt.where, prompt.answer
      group.images = prompt.images
    end
    for _, sample in ipairs(group.samples) do
      sample.row = sample.row or group.row
      if sample.answer == nil then
        sample.answer = group.answer
      end
    end
  end
  return groups
end

--- Samples for the prompts of a round. Also gives how many tokens that drew.
local function sample_groups(run)
  local prompts = checks.tables("rl.prompts", rl_hooks.prompts(run.options.prompts_per_step),
    "prompts")
  local carried = 0
  for _, prompt in ipairs(prompts) do
    carried = carried + (prompt.is_paused and tokens.count_live(prompt.samples) or 0)
  end
  local groups = hand_down(prompts, checks.groups("rl.rollout", rl_hooks.rollout(prompts)))
  return groups, tokens.count_live(forest.samples_of(groups)) - carried
end

--- Samples and scores until `rl.ready` gives groups.
---@param run rille.Run
---@param summary rille.Summary
local function ready_groups(run, summary)
  for _ = 1, MOST_ROUNDS do
    local groups, drawn = run:stage("rollout", sample_groups, run)
    local finished = {}
    for _, group in ipairs(groups) do
      finished[#finished + 1] = not group.is_paused and group or nil
    end
    if #finished > 0 or #groups == 0 then
      local samples = forest.samples_of(finished)
      checks.rewards(run:stage("reward", rl_hooks.reward, finished), samples)
    end
    summary.drawn = summary.drawn + drawn
    local ready = rl_hooks.ready(groups)
    if ready ~= nil then
      return checks.tables("rl.ready", ready, "groups")
    end
  end
  errors.fail("the hook rl.ready gave no groups in %d rounds of sampling", MOST_ROUNDS)
end

--- Samples and scores groups until `rl.select` has enough.
---@param run rille.Run
---@return rille.Group[] groups Those that were kept.
---@return rille.Summary summary Of all that were sampled.
return function(run)
  local kept, summary, wants_more = {}, metrics.summary(), true
  run.drawn, run.rounds = {}, 0
  while wants_more do
    run.rounds = run.rounds + 1
    if run.rounds > MOST_ROUNDS then
      errors.fail("the hook rl.select still wants more after %d rounds of sampling", MOST_ROUNDS)
    end
    local groups = ready_groups(run, summary)
    summary:add(groups)
    kept, wants_more = rl_hooks.select(tables.append(kept, groups))
    checks.tables("rl.select", kept, "groups")
  end
  local samples = forest.samples_of(checks.groups("rl.select", kept))
  local advantages = checks.by_sample("rl.advantage", rl_hooks.advantage(kept), samples)
  for _, sample in ipairs(samples) do
    sample.advantage = advantages[sample]
  end
  return kept, summary
end
