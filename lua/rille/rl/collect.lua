--- The first half of an RL step: rows to prompts to scored groups with their advantages.
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local metrics = require("rille.rl.metrics")
local rl_hooks = require("rille.rl.hooks")
local tokens = require("rille.rl.tokens")

local MOST_ROUNDS = 1000

local function check_list(hook, value, what)
  return type(value) == "table" and value or errors.fail("the hook %s must give a list of %s", hook, what)
end

local function next_prompts(run)
  local prompts = {}
  for i, row in ipairs(check_list("data.rows", rl_hooks.rows(run.options.prompts_per_step), "rows")) do
    prompts[i] = { row = row, where = run.dataset:where(row), answer = run.dataset:answer(row),
      prompt_ids = rl_hooks.prompt(row) or errors.fail("the hook data.prompt must give token ids") }
  end
  return prompts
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
    local groups = run:stage("rollout", function() return rl_hooks.rollout(next_prompts(run)) end)
    run:stage("reward", rl_hooks.reward, check_list("rl.rollout", groups, "groups"))
    summary:add(groups)
    kept, wants_more = rl_hooks.select(table.move(groups, 1, #groups, #kept + 1, kept))
    check_list("rl.select", kept, "groups")
  end
  local samples = forest.samples_of(kept)
  local advantages = tokens.by_sample("rl.advantage", rl_hooks.advantage(kept), samples)
  for _, sample in ipairs(samples) do
    sample.advantage = advantages[sample]
  end
  return kept, summary
end
