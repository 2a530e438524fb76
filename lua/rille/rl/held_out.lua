local Prompts = require("rille.inputs.prompts")
local checks = require("rille.rl.checks")
local engine_options = require("rille.engine.options")
local evaluation = require("rille.train.evaluation")
local grading = require("rille.rl.grading")
local rewards = require("rille.rewards")
local rl_hooks = require("rille.rl.hooks")

--- An RL trainer's evaluation: what `rille eval` would print for its model.
---@class rille.rl.held_out
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Sampling in evaluation",
  { name = "eval_group_size", type = "integer", min = 1, max = 1 << 16,
    help = "Samples for each held-out row; by default, --group-size",
    known_as = { trl = "num_generations_eval", verl = "actor_rollout_ref.rollout.val_kwargs.n" } },
  { name = "eval_temperature", type = "number", min = 0, help = "By default, --temperature",
    known_as = { verl = "actor_rollout_ref.rollout.val_kwargs.temperature" } },
  table.unpack(grading.options),
}

--- A run's options, with those of sampling as they are in evaluation.
---@param options table<string, any>
---@return table<string, any>
function M.sampling_options(options)
  return setmetatable({ group_size = options.eval_group_size,
    temperature = options.eval_temperature }, { __index = options })
end

--- Refuses options of evaluation that do not go together.
---@param options table<string, any>
---@return string? problem
function M.check(options)
  local sampling = M.sampling_options(options)
  local problem = engine_options.check_temperature(sampling)
  return evaluation.check(options) or evaluation.check(options, M.options)
    or problem and "--eval-" .. problem:sub(3)
    or grading.check(options, sampling.group_size, "--eval-group-size")
end

--- The reward as it is given, with no shaping by a wrapper of `rl.reward`; nil if only that hook
--- can score.
---@param run rille.Run
local function reward_for(run, dataset)
  if checks.is_replaced("rl.reward") or not run.reward then
    return nil
  end
  local has_own = not run.options.reward and dataset.default_reward
  return has_own and rewards.for_command(run.options, dataset) or run.reward
end

--- Has the run measure `--eval-data`, if it is given.
---@param run rille.Run
function M.add(run)
  local function open(dataset)
    local policy, reward = run.models.policy, reward_for(run, dataset)
    local prompts = Prompts.new(dataset, policy.tokenizer, run.options,
      policy.network.image_processor)
    prompts:check(policy, reward)
    local score = reward and function(groups) reward:score(groups) end or rl_hooks.reward
    return function()
      return grading.measure(policy, prompts, M.sampling_options(run.options), score,
        rl_hooks.turn)
    end
  end
  evaluation.add(run, { best_by = "reward", open = open })
end

return M
