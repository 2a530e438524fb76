local advantage = require("rille.rl.advantage")
local collect = require("rille.rl.collect")
local engine_options = require("rille.engine.options")
local evaluation = require("rille.train.evaluation")
local held_out = require("rille.rl.held_out")
local hooks = require("rille.hooks")
local inputs = require("rille.inputs")
local json = require("rille.json")
local metrics = require("rille.rl.metrics")
local reward_options = require("rille.rewards.options")
local setup = require("rille.rl.setup")
local system = require("rille.host.system")
local train = require("rille.train")
local update = require("rille.rl.update")

--- What the trainers that sample have in common: their options, their loop and their result.
---@class rille.rl.trainer
local M = {}

local OPTIONS = {
  title = "RL",
  { name = "prompts_per_step", type = "integer", default = 4, min = 1, live = true,
    help = "Rows that each step samples for",
    known_as = { verl = "data.train_batch_size",
      mindspeed = "megatron_training.global_batch_size" } },
  { name = "shuffle", type = "boolean", default = true, help = "Shuffles the rows in each epoch",
    known_as = { trl = "shuffle_dataset", verl = "data.shuffle",
      mindspeed = { "megatron_training.no_shuffle", ["true"] = false, ["false"] = true } } },
  { name = "clip_range", type = "number", default = 0.2, min = 0, live = true,
    help = "How far a token's probability ratio may move from 1",
    known_as = { trl = "epsilon", mindspeed = "rl_config.clip_ratio",
      verl = { "actor_rollout_ref.actor.clip_ratio", "actor_rollout_ref.actor.clip_ratio_low" } } },
  { name = "entropy_coef", type = "number", default = 0, live = true,
    help = "Weighs an entropy bonus",
    known_as = { trl = "entropy_coef", verl = "actor_rollout_ref.actor.entropy_coeff",
      mindspeed = "rl_config.entropy_coeff" } },
}

local GRPO = {
  title = "GRPO",
  { name = "kl_coef", type = "number", default = 0, min = 0, live = true,
    help = "Weighs a KL term against the model as it was; 0 loads no reference",
    known_as = { trl = "beta", verl = "actor_rollout_ref.actor.kl_loss_coef",
      mindspeed = "rl_config.init_kl_coef" } },
  { name = "advantage_eps", type = "number", default = advantage.EPSILON, above = 0, live = true,
    help = "Is added to the deviation of a group's rewards, which divides its advantages" },
}

local function check(options)
  return engine_options.check(options) or held_out.check(options)
    or options.shuffle_mini_batches and not options.mini_batch_size
    and "--shuffle-mini-batches needs --mini-batch-size" or nil
end

--- What a step asks for. `critic` gives the name of a second model that is trained.
---@return rille.Demand
local function demand(options, critic)
  local models = { { role = "policy", name = options.model, is_trained = true } }
  models[#models + 1] = options.kl_coef ~= 0
    and { role = "reference", name = options.model, scores = true } or nil
  models[#models + 1] = critic and { role = "critic", name = critic(options), head = "score",
    is_trained = true, scores = true }
  local prompts, updates = options.prompts_per_step, options.updates_per_rollout
  return { models = models, samples = true, prompts = prompts, group_size = options.group_size,
    longest_prompt = options.max_prompt_tokens, longest_completion = options.max_new_tokens,
    shortest_completion = math.max(1, options.min_new_tokens), updates = updates,
    optimizer_steps = updates * -(-prompts // (options.mini_batch_size or prompts)) }
end

local OF_ONE_TRAINER = { dpo = true, ppo = true, reward_model = true, sft = true, units = true }

--- Every family of hooks but those of other trainers.
local function called_by(name)
  local families = {}
  for _, family in ipairs(json.keys(hooks.families)) do
    families[#families + 1] = (family == name or not OF_ONE_TRAINER[family]) and family or nil
  end
  return families
end

---@class rille.TrainerSpec
---@field name string
---@field summary string
---@field options? rille.OptionGroup In place of GRPO's own.
---@field defaults? table<string, any>
---@field feature_defaults? table<string, any>
---@field critic? fun(options: table): string The model that its critic starts from.

--- Opens a run, and loads its data, its reward and its policy.
---@param spec rille.TrainerSpec
---@return rille.Run
function M.open(spec)
  local defaults = spec.defaults or {}
  defaults.group_size = defaults.group_size or 8
  local run = require("rille").run({
    name = spec.name, summary = spec.summary, defaults = defaults,
    feature_defaults = spec.feature_defaults, check = check, hooks = called_by(spec.name),
    demand = function(options) return demand(options, spec.critic) end,
    options = {
      inputs.model_options, inputs.data_options, inputs.prompt_options, inputs.length_options,
      reward_options.group, OPTIONS, spec.options or GRPO, engine_options.sampling,
      update.options, engine_options.batching, evaluation.options, held_out.options,
      inputs.export_options, inputs.device_options, require("rille.planner").options,
    },
  })
  setup(run)
  held_out.add(run)
  return run
end

--- Runs the steps that are left, and saves the policy.
---@param run rille.Run
---@param learn fun(groups: rille.Group[]) Gets each step's groups, scored and with advantages.
function M.train(run, learn)
  run:loop(function()
    local started = system.now()
    local groups, summary = collect(run)
    metrics.log_summary(run, summary)
    metrics.log_samples(run, groups)
    learn(groups)
    run:log("tokens_per_second", summary.drawn / (system.now() - started))
  end)
  train.export(run)
end

--- GRPO, with whichever features a spec switches on.
---@param spec rille.TrainerSpec
function M.grpo(spec)
  local run = M.open(spec)
  local optimizer = run:track("optimizer", train.optimizer(run.models.policy, run.options))
  M.train(run, function(groups) update.train(run, optimizer, groups) end)
end

return M
