--- The first half of an RL step: rows to prompts to scored groups with their advantages.
local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local metrics = require("rille.rl.metrics")
local rl_hooks = require("rille.rl.hooks")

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

local function sample_groups(run)
  local rows = checks.tables("data.rows", rl_hooks.rows(run.options.prompts_per_step), "rows")
  local prompts, source = {}, checks.is_patched("data.prompt") and "what data.prompt gives" or nil
  for i, row in ipairs(rows) do
    local ids = rl_hooks.prompt(row)
    run.models.policy:check_ids(ids, run.dataset:where(row) .. ": " .. (source or "the prompt"))
    prompts[i] = run.prompts:of(row, ids)
  end
  return hand_down(prompts, checks.groups("rl.rollout", rl_hooks.rollout(prompts)))
end

--- Samples and scores groups until `rl.select` has enough.
---@param run rille.Run
---@return rille.Group[] groups Those that were kept.
---@return rille.Summary summary Of all that were sampled.
return function(run)
  local kept, summary, rounds, wants_more = {}, metrics.summary(), 0, true
  run.drawn = {}
  while wants_more do
    rounds = rounds + 1
    if rounds > MOST_ROUNDS then
      errors.fail("the hook rl.select still wants more after %d rounds of sampling", MOST_ROUNDS)
    end
    local groups = run:stage("rollout", sample_groups, run)
    local samples = forest.samples_of(groups)
    checks.rewards(run:stage("reward", rl_hooks.reward, groups), samples)
    summary:add(groups)
    kept, wants_more = rl_hooks.select(table.move(groups, 1, #groups, #kept + 1, kept))
    checks.tables("rl.select", kept, "groups")
  end
  local samples = forest.samples_of(checks.groups("rl.select", kept))
  local advantages = checks.by_sample("rl.advantage", rl_hooks.advantage(kept), samples)
  for _, sample in ipairs(samples) do
    sample.advantage = advantages[sample]
  end
  return kept, summary
end
