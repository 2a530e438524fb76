local Folder = require("rille.storage.folder")
local Model = require("rille.units.model")
local evaluation = require("rille.train.evaluation")
local fs = require("rille.fs")
local inputs = require("rille.inputs")
local networks = require("rille.units.network")
local records = require("rille.units.record")
local train = require("rille.train")
local yaml = require("rille.yaml")

--- The options of `rille units` and `rille units-pretrain`: the original's, beside every trainer's.
---@class rille.units.options
local M = { LEARNING_RATE = 1e-4 }

local FRESH = { UniTS = { shared_tokens = false }, UniTS_zeroshot = { shared_tokens = true } }

local function size(name, help)
  return { name = name, type = "integer", min = 1, max = records.LARGEST[name] or 8192,
    help = help }
end

local function share(name, default, help)
  return { name = name, type = "number", default = default, min = 0, max = 1, help = help }
end

local MODEL = {
  title = "Model",
  { name = "model", default = "UniTS", metavar = "NAME",
    help = "UniTS; UniTS_zeroshot, with one set of tokens for all data; or a run to start from" },
  { name = "pretrained_weight", metavar = "PATH", help = "A run, its model or a .safetensors file "
    .. "to start from; auto is the newest pre-training of this --model-id beside this run" },
  { name = "model_id", metavar = "NAME",
    help = "A name by which --pretrained-weight auto finds runs" },
  size("d_model", "The tokens' width: 512, or as in the model started from, like the next four"),
  size("n_heads", "Heads of attention: 8"),
  size("e_layers", "Blocks: 2"),
  size("patch_len", "Steps in a token: 16"),
  size("prompt_num", "Prompt tokens: 5, or 10 in pre-training"),
  size("stride", "If given, it must equal --patch-len"),
  { name = "dropout", type = "number", default = 0.1, min = 0, max = 0.99, live = true,
    help = "The share of activations that training drops" },
}

local DATA = {
  title = "Data",
  { name = "task_data_config_path", metavar = "FILE", required = true, help = "The task file" },
  { name = "data", metavar = "FOLDER",
    help = "Holds the tasks' files, in place of their root_path" },
  { name = "features", default = "M", choices = { "M", "S", "MS" },
    help = "For a task with none: all variables, only the target, or all to forecast the target" },
  { name = "target", default = "OT", metavar = "COLUMN", help = "That target" },
  { name = "limit", type = "integer", min = 1,
    help = "Trains on only each task's first N samples" },
  share("subsample_pct", nil, "Trains on only this share of them, chosen at random"),
  { name = "eval_split", default = "test", choices = { "test", "validation" },
    help = "What is scored after each epoch; choose settings on validation" },
}

local BATCHES = {
  title = "Batches",
  { name = "batch_size", type = "integer", default = 32, min = 1,
    help = "Samples in each iteration, on all ranks together" },
  { name = "acc_it", type = "integer", default = 1, min = 1,
    help = "Iterations in each step; an epoch's last step takes those that are left" },
  { name = "epochs", aliases = { "train_epochs" }, type = "number", default = 10, min = 0,
    max = 1e6,
    help = "Epochs after any prompt tuning, in place of --steps; also --train-epochs" },
  { name = "shuffle", type = "boolean", default = true,
    help = "Shuffles the samples in each pass" },
  { name = "fix_seed", type = "integer", help = "As --seed, and puts all ranks on the same task" },
  { name = "learning_rate", type = "number", default = M.LEARNING_RATE, min = 0, live = true,
    help = "The rate for 32 samples a step, which is scaled to the step's; --lr is not scaled" },
  { name = "warmup_epochs", type = "number", default = 0, min = 0,
    help = "As --warmup-steps, in epochs" },
  { name = "l2_penalty", type = "number", default = 0, min = 0, live = true,
    help = "Adds this much of each weight to its gradient, as the original's weight decay does" },
  share("layer_decay", nil, "Multiplies each block's rate by this, once more for each block above"),
}

M.supervised = {
  title = "Tasks",
  { name = "is_training", type = "integer", default = 1, min = 0, max = 1,
    help = "0 only scores the model that it starts from" },
  { name = "prompt_tune_epoch", type = "integer", default = 0, min = 0,
    help = "Epochs at the start in which only the tokens train" },
  { name = "lradj", choices = { "supervised", "prompt_tuning", "finetune_anl", "none" },
    help = "The rate from epoch to epoch: supervised, or none if --lr-schedule is given" },
  { name = "mask_rate", type = "number", default = 0.25, above = 0, max = 1,
    help = "The share of the patches that imputation hides" },
  { name = "anomaly_ratio", type = "number", default = 1, min = 0, max = 100, live = true,
    help = "The percentage of all steps, in training and test, that are flagged" },
  { name = "inverse", type = "boolean",
    help = "Scores forecasts and gaps in the data's own units" },
  { name = "zero_shot_forecasting_new_length", choices = { "unify" },
    help = "Forecasts --offset steps beyond each task's pred_len" },
  { name = "offset", type = "integer", default = 0, min = 0, help = "That many steps" },
  { name = "max_offset", type = "integer", default = 0, min = 0,
    help = "Cuts the windows for this many, so that several offsets are scored on the same ones" },
}

M.pretraining = {
  title = "Masks",
  share("min_mask_ratio", 0.5, "Each sample has a share of its patches hidden, from this"),
  share("max_mask_ratio", 0.8, "up to this"),
  share("right_prob", 1, "The chance that a batch hides its last patches, and not random ones"),
  share("min_keep_ratio", nil, "Cuts each batch to a random share of its steps, from this up"),
  { name = "is_training", type = "integer", default = 1, min = 1, max = 1, help = "Always 1" },
}

--- The original's flags for what rille does in another way, and what takes their place.
---@type rille.OptionGroup
M.IDLE = { title = "The original's flags that a run only reports as having no effect" }
for _, each in ipairs({ { "checkpoints", "--out names the run's folder" },
  { "des", "--out names the run's folder" }, { "task_name", "--out names the run's folder" },
  { "project_name", "metrics go to the run's folder" }, { "freq", "the model sees no dates" },
  { "num_workers", "the data is in memory" }, { "local_rank", "--ranks starts the ranks" },
  { "dist_url", "--ranks starts the ranks" },
  { "memory_check", "--micro-batch-tokens splits batches", "boolean" },
  { "large_model", "--micro-batch-tokens splits batches", "boolean" },
  { "share_embedding", "the original ignores it too", "boolean" } }) do
  M.IDLE[#M.IDLE + 1] = { name = each[1], help = each[2], type = each[3] }
end
M.IDLE[#M.IDLE + 1] = { name = "itr", type = "integer", min = 1, max = 1,
  help = "to repeat a run, start it with another --seed" }

--- A shared group with some fields changed; false removes an option or a field.
local function adapted(group, changes)
  local copy = { title = group.title }
  for _, option in ipairs(group) do
    local own = {}
    for _, fields in ipairs({ option, changes[option.name] or {} }) do
      for field, value in pairs(fields) do
        own[field] = value or nil
      end
    end
    copy[#copy + 1] = changes[option.name] ~= false and own or nil
  end
  return copy
end

local OPTIMISER = adapted(train.options, {
  lr = { default = false, help = "The learning rate, in place of the scaled --learning-rate" },
  lr_schedule = { default = false, help = "Its course over the steps: constant, or cosine in "
    .. "pre-training; all but constant fall to --min-lr" },
  adam_eps = { aliases = { "eps" }, help = "Adam's epsilon; also --eps" },
  max_grad_norm = { aliases = { "clip_grad" }, default = 0,
    help = "Clips the gradient to this norm; 0 does not. Also --clip-grad" },
  micro_batch_tokens = { default = 8192, help = "Tokens in one pass, over all variables" },
})

local EVALUATION = adapted(evaluation.options, { eval_data = false,
  eval_every = { help = "Scores every N steps, in place of after each epoch" },
  eval_at_start = { default = false, help = "Also scores before the first step" },
  eval_limit = { help = "Scores only each task's first N samples" },
})

--- The newest finished pre-training of this `--model-id` among the run's neighbours.
local function find_pretraining(options)
  local parent, found, newest = options.out and fs.parent(options.out) or "runs", nil, -1
  for _, name in ipairs(fs.is_folder(parent) and fs.list(parent) or {}) do
    local folder, number = parent .. "/" .. name, tonumber(name:match("%d+$")) or 0
    local _, record = Folder.inspect(folder)
    if record and record.pipeline == "units-pretrain" and record.status == "finished"
      and yaml.read(folder .. "/config.yaml").model_id == options.model_id and number >= newest then
      found, newest = folder, number
    end
  end
  return found, parent
end

--- The weights to start from, if any.
---@param options table<string, any>
---@return string?
function M.source(options)
  return options.pretrained_weight or not FRESH[options.model] and options.model or nil
end

local function stored_record(options)
  local source = M.source(options)
  local folder = source and Model.folder_at(source)
  return folder and records.read(folder)
end

--- The model that the options describe.
---@param options table<string, any>
---@param record? rille.units.Record That of the checkpoint, on resuming.
---@return rille.units.Config
function M.config(options, record)
  local variant = record or stored_record(options) or FRESH[options.model] or FRESH.UniTS
  local config = { shared_tokens = variant.shared_tokens }
  for _, name in ipairs(records.SIZES) do
    config[name] = options[name]
  end
  return config
end

local function settle_sizes(options, prompts)
  local record = stored_record(options)
  local defaults = record or { d_model = 512, n_heads = 8, e_layers = 2, patch_len = 16,
    prompt_num = prompts }
  for _, name in ipairs(records.SIZES) do
    options[name] = options[name] or defaults[name]
    if record and options[name] ~= record[name] then
      return ("--%s is %d, but %s has %d"):format(name:gsub("_", "-"), options[name],
        M.source(options), record[name])
    end
  end
  return networks.check_sizes(options)
    or (options.stride or options.patch_len) ~= options.patch_len
    and "--stride must equal --patch-len, since patches do not overlap" or nil
end

local function check(options, pretrains)
  if options.pretrained_weight and not FRESH[options.model] then
    return "--model and --pretrained-weight both name weights to start from"
  elseif options.pretrained_weight == "auto" then
    local found, parent = find_pretraining(options)
    if not found then
      return ("--pretrained-weight auto: %s has no finished pre-training with this --model-id")
        :format(parent)
    end
    options.pretrained_weight = found
  end
  options.seed = options.fix_seed or options.seed
  if not pretrains then
    options.lradj = options.lradj or options.lr_schedule and "none" or "supervised"
  end
  options.lr_schedule = options.lr_schedule or pretrains and "cosine" or "constant"
  return settle_sizes(options, pretrains and 10 or 5)
    or pretrains and options.min_mask_ratio > options.max_mask_ratio
    and "--min-mask-ratio is above --max-mask-ratio"
    or options.is_training == 0 and not M.source(options)
    and "--is-training 0 needs a model to score: --pretrained-weight"
    or not pretrains and options.offset + options.max_offset > 0
    and not options.zero_shot_forecasting_new_length
    and "--offset and --max-offset need --zero-shot-forecasting-new-length unify"
    or evaluation.check_best(options)
end

--- What `rille.run` takes: a pipeline's own spec, with the shared options and hooks.
---@param spec rille.CommandSpec Its one group of options is `supervised` or `pretraining`.
---@return rille.CommandSpec
function M.command(spec)
  local own = spec.options[1]
  spec.options = { MODEL, DATA, own, BATCHES, OPTIMISER, EVALUATION, inputs.export_options,
    inputs.device_options, M.IDLE }
  spec.has_no_language_model = true
  spec.hooks = { "units", "train", "optim", "model.layers", "model.layer", "nn", "autograd", "op" }
  spec.check = function(options)
    return check(options, own == M.pretraining)
  end
  spec.unsettled = require("rille.train.trainer").unsettled
  return spec
end

return M
