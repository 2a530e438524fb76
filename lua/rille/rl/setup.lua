--- Gives an RL run what its hooks stand on: its data, reward, policy and prompts.
local Origin = require("rille.train.origin")
local Prompts = require("rille.inputs.prompts")
local checks = require("rille.rl.checks")
local cursor = require("rille.data.cursor")
local inputs = require("rille.inputs")
local rl_hooks = require("rille.rl.hooks")

--- A patch may give rows another meaning, so they are checked only as far as defaults read them.
---@param run rille.Run
local function check_rows(run)
  if checks.is_patched("data.rows", "data.prompt") then
    run.dataset:check()
  else
    local reads_answers = not (checks.is_replaced("rl.rollout") or checks.is_replaced("rl.reward"))
    run.prompts:check(run.models.policy, reads_answers and run.reward or nil)
  end
end

---@param run rille.Run
---@return rille.Model policy
return function(run)
  local options, dataset = run.options, inputs.dataset(run.options)
  if options.reward or dataset.default_reward or not checks.is_patched("rl.reward") then
    run.reward = rl_hooks.load_reward(dataset)
  end
  local origin, policy = Origin.load(run)
  run.dataset, run.origin = dataset, origin
  run.prompts = Prompts.new(dataset, policy.tokenizer, options, policy.network.image_processor)
  check_rows(run)
  local order = { shuffle = options.shuffle, seed = options.seed }
  run.cursor = run:track("data", cursor.new(dataset, order))
  if options.kl_coef ~= 0 then
    rl_hooks.ref_logprobs({}) -- so that a reference that cannot be loaded fails before any step
  end
  return policy
end
