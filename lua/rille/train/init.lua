local Totals = require("rille.train.totals")
local checks = require("rille.train.checks")
local device = require("rille.device")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local json = require("rille.json")
local later = require("rille.tensor.later")
local memory_advice = require("rille.memory_advice")
local optim = require("rille.optim")
local optim_hooks = require("rille.optim.hooks")
local schedules = require("rille.optim.schedules")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")
local train_hooks = require("rille.train.hooks")

--- What every trainer shares: the optimiser, its schedule, and one update from micro-batches.
---@class rille.train
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Optimiser",
  { name = "lr", type = "number", default = 1e-6, min = 0, live = true,
    help = "The learning rate",
    known_as = { trl = "learning_rate", verl = "actor_rollout_ref.actor.optim.lr",
      mindspeed = { "actor_config.lr", "megatron_training.lr" } } },
  { name = "lr_schedule", default = "linear", choices = schedules.names, live = true,
    help = "Its course over the run; all but constant fall to --min-lr",
    known_as = { trl = "lr_scheduler_type",
      verl = "actor_rollout_ref.actor.optim.lr_scheduler_type",
      mindspeed = { "actor_config.lr_decay_style", "megatron_training.lr_decay_style" } } },
  { name = "min_lr", type = "number", default = 0, min = 0, live = true,
    help = "Where that fall ends",
    known_as = { trl = "lr_scheduler_kwargs.min_lr",
      mindspeed = { "actor_config.min_lr", "megatron_training.min_lr" } } },
  { name = "warmup_steps", type = "integer", default = 0, min = 0, live = true,
    help = "Steps over which it first rises from 0",
    known_as = { trl = "warmup_steps", verl = "actor_rollout_ref.actor.optim.lr_warmup_steps" } },
  { name = "warmup_fraction", type = "number", default = 0, min = 0, max = 1, live = true,
    help = "The same as a share of --steps; the longer of the two counts",
    known_as = { verl = "actor_rollout_ref.actor.optim.lr_warmup_steps_ratio",
      mindspeed = { "actor_config.lr_warmup_fraction", "megatron_training.lr_warmup_fraction" } } },
  { name = "beta1", type = "number", default = 0.9, min = 0, max = 0.999999,
    help = "AdamW's decay of the mean gradient",
    known_as = { trl = "adam_beta1", verl = "actor_rollout_ref.actor.optim.betas[0]",
      mindspeed = { "actor_config.adam_beta1", "megatron_training.adam_beta1" } } },
  { name = "beta2", type = "number", default = 0.999, min = 0, max = 0.999999,
    help = "AdamW's decay of the mean squared gradient",
    known_as = { trl = "adam_beta2", verl = "actor_rollout_ref.actor.optim.betas[1]",
      mindspeed = { "actor_config.adam_beta2", "megatron_training.adam_beta2" } } },
  { name = "adam_eps", type = "number", default = 1e-8, min = 1e-30, help = "AdamW's epsilon",
    known_as = { trl = "adam_epsilon",
      mindspeed = { "actor_config.adam_eps", "megatron_training.adam_eps" } } },
  { name = "weight_decay", type = "number", default = 0, min = 0, live = true,
    help = "Of matrices; biases and norms have none",
    known_as = { trl = "weight_decay", verl = "actor_rollout_ref.actor.optim.weight_decay",
      mindspeed = { "actor_config.weight_decay", "megatron_training.weight_decay" } } },
  { name = "max_grad_norm", type = "number", default = 1, min = 0, live = true,
    help = "Clips the gradient to this norm; 0 does not",
    known_as = { trl = "max_grad_norm", verl = "actor_rollout_ref.actor.grad_clip",
      mindspeed = { "actor_config.clip_grad", "megatron_training.clip_grad" } } },
  { name = "micro_batch_tokens", type = "integer", default = 1024, min = 1, live = true,
    help = "Tokens in one training pass: fewer need less memory, for the same gradient",
    known_as = { verl = "actor_rollout_ref.actor.ppo_max_token_len_per_gpu",
      mindspeed = "rl_config.update_max_packing_token_size" } },
}

--- The optimiser for a model, as the options say.
---@param model rille.Model
---@param options table<string, any>
---@return rille.AdamW
function M.optimizer(model, options)
  return optim.adamw(model:parameters(),
    { beta1 = options.beta1, beta2 = options.beta2, eps = options.adam_eps })
end

--- The model of the run under way that an optimiser trains.
---@param optimizer rille.AdamW
---@return rille.Model
function M.model_of(optimizer)
  local models = hooks.run.models
  for _, name in ipairs(json.keys(models)) do
    if models[name].network and models[name]:parameters()[1] == optimizer.parameters[1] then
      return models[name]
    end
  end
  error(errors.new(1, "the optimiser's parameters are not those of a model in run.models"))
end

---@class rille.UpdateSettings
---@field hook string Where the loss comes from, for messages.
---@field lr? number In place of `--lr`, for a second model. The schedule is the same.
---@field warmup? integer The least steps of warm-up.
---@field update? integer Which of this step's updates it is, from 1.
---@field updates? integer How many each step makes; 1 by default.
---@field stage_prefix? string Goes before the names of the timed stages, `train` and `update`.

--- Sets what a live run may have changed.
---@param settings rille.UpdateSettings
local function configure(optimizer, run, settings)
  local options, each = run.options, settings.updates or 1
  local updates, update = options.steps * each, (run.step - 1) * each + (settings.update or 1)
  local warmup = math.max(math.max(options.warmup_steps, settings.warmup or 0) * each,
    math.ceil(options.warmup_fraction * updates - 1e-9)) -- 0.07 * 100 is just above 7
  local peak = settings.lr or options.lr
  local floor = update > warmup and math.min(options.min_lr, peak) or 0
  optimizer.lr = floor
    + (peak - floor) * optim.schedule(options.lr_schedule, updates, warmup)(update)
  optimizer.weight_decay, optimizer.max_grad_norm = options.weight_decay, options.max_grad_norm
end

--- A weight that no loss reached has no gradient, which AdamW takes for zero. A patch gets zeros,
--- or it would fail only on the step in which every group happens to be skipped.
local function fill_gradients(parameters)
  for _, parameter in ipairs(parameters) do
    if parameter.requires_grad and not parameter.grad and optim_hooks.keeps_gradient(parameter) then
      parameter.grad = tensor.zeros_like(parameter):retain()
    end
  end
end

--- One micro-batch's loss, which must be finite. Its figures go to `totals`.
local function checked_loss(run, micro_batch, loss_of, totals, hook)
  local loss, batch = loss_of(micro_batch, totals)
  later.item(loss, function(value)
    if value - value ~= 0 then
      local _ = { loss, batch } -- so that --debug, which stops here, can reach them
      errors.fail("step %d: the sum of %s is %s, so no update was made", run.step, hook, value)
    end
    totals:add("loss", value, 0)
  end)
  return loss
end

--- Adds the micro-batches' gradients to the weights'.
local function add_gradients(run, parameters, micro_batches, loss_of, totals, hook)
  local _ <close> = memory_advice.during("passes")
  train_hooks.passes(micro_batches, function(micro_batch)
    return checked_loss(run, micro_batch, loss_of, totals, hook)
  end, function(loss, is_last)
    if loss.requires_grad then
      train_hooks.backward(loss, parameters, is_last)
    else
      run:warn(("the hook %s gave a loss that does not depend on the weights"):format(hook))
    end
  end)
end

--- One step of the optimiser, on the sum of the micro-batches' losses.
---@generic T
---@param run rille.Run
---@param optimizer rille.AdamW
---@param micro_batches T[] This rank's; may be empty.
---@param loss_of fun(micro_batch: T, totals: rille.Totals): rille.Tensor, table? One number,
--- weighted as a part of the whole update; and what it came from, for `--debug`. It runs in a scope
--- of its own, and adds its figures to `totals`.
---@param settings rille.UpdateSettings
---@return table<string, number> result With `loss`, `grad_norm` and `lr`.
---@return rille.Totals totals Of all ranks.
function M.update(run, optimizer, micro_batches, loss_of, settings)
  local result, own, totals, prefix = {}, Totals.new(), Totals.new(), settings.stage_prefix or ""
  train_hooks.begin(optimizer)
  run:stage(prefix .. "train", later.gather, function()
    add_gradients(run, optimizer.parameters, micro_batches, loss_of, own, settings.hook)
  end)
  run:stage(prefix .. "update", function()
    local _ <close> = memory_advice.during("weights")
    configure(optimizer, run, settings)
    if checks.is_patched("train.reduce", "train.update") then
      fill_gradients(optimizer.parameters)
    end
    train_hooks.reduce(optimizer.parameters)
    local totals_of_all = train_hooks.start_totals(own)
    result.lr = optimizer.lr
    result.grad_norm = checks.of_type("train.update", train_hooks.update(optimizer) or (0 / 0),
      "number", "the gradient's norm or nil")
    device.synchronize() -- or a GPU's time for it would count towards the next stage
    for _, each in ipairs(totals_of_all()) do
      totals:merge(each)
    end
  end)
  result.loss, totals.sums.loss, totals.counts.loss = totals.sums.loss or 0, nil, nil
  return result, totals
end

--- Writes the policy as the run's result.
---@param run rille.Run
function M.export(run)
  run.models.policy:save(run.folder .. "/model", { dtype = run.options.export_dtype })
  terminal.note(("the model is in %s/model"):format(run.folder))
end

return M
