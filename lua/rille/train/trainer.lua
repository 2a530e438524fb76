local Encoder = require("rille.inputs.encoder")
local Origin = require("rille.train.origin")
local Totals = require("rille.train.totals")
local autograd = require("rille.autograd")
local checks = require("rille.train.checks")
local cursor = require("rille.data.cursor")
local data_hooks = require("rille.data.hooks")
local evaluation = require("rille.train.evaluation")
local examples = require("rille.train.examples")
local inputs = require("rille.inputs")
local plural = require("rille.plural")
local system = require("rille.host.system")
local tables = require("rille.tables")
local template_file = require("rille.text.template_file")
local terminal = require("rille.terminal")
local train = require("rille.train")
local train_hooks = require("rille.train.hooks")

--- Trains on given rows, with no sampling. An objective says what is learnt from them.
---@class rille.Trainer
---@field private run rille.Run
---@field private objective rille.Objective
---@field private optimizer rille.AdamW
local Trainer = {}
Trainer.__index = Trainer

---@class rille.Run
---@field encoder rille.Encoder

---@class rille.Objective
---@field family string Of its hooks, `FAMILY.example` and `FAMILY.loss`.
---@field best_by string The metric that `--keep-best` goes by.
---@field head? "score"
---@field needs_reference? boolean
---@field takes_pairs? boolean Each example has a chosen and a rejected sample.
---@field example fun(row: table, dataset: rille.Dataset): rille.Sample[]?, string?
---@field size fun(examples: rille.Example[]): number What the loss is a mean over. It is given a
--- whole step's examples, and may note on each whatever else it needs of the whole.
---@field prepare? fun(run: rille.Run, examples: rille.Example[]) Gets a whole step's examples,
--- and runs with no gradient.
---@field loss fun(run: rille.Run, examples: rille.Example[], totals: rille.Totals): rille.Tensor A
--- micro-batch's share of the step's loss.

local DEFAULT_EPOCHS = 3

---@type rille.OptionGroup
local BATCHES = {
  title = "Batches",
  { name = "batch_size", type = "integer", default = 8, min = 1,
    help = "Rows in each step; an epoch's last step takes those that are left",
    known_as = { trl = "per_device_train_batch_size", verl = "data.train_batch_size",
      mindspeed = "megatron_training.global_batch_size" } },
  { name = "epochs", type = "number", above = 0, max = 1e6,
    help = "Passes over the data, in place of --steps; with neither, there are 3",
    known_as = { trl = "num_train_epochs", verl = "trainer.total_epochs" } },
  { name = "shuffle", type = "boolean", default = true, help = "Shuffles the rows in each epoch",
    known_as = { trl = "shuffle_dataset",
      mindspeed = { "megatron_training.no_shuffle", ["true"] = false, ["false"] = true } } },
  { name = "max_length", type = "integer", default = 1024, min = 2,
    help = "The most tokens in a prompt and its reply",
    known_as = { trl = "max_length", verl = "data.max_length",
      mindspeed = "megatron_training.seq_length" } },
  { name = "long_rows", default = "truncate", choices = { "truncate", "drop" },
    help = "What becomes of longer rows; either way, they are counted" },
}

--- Of `--epochs` and `--steps`, the one that was given later decides: a flag beats a recipe.
---@param given table<string, rille.Setting>
---@return boolean?
function Trainer.goes_by_epochs(given)
  return not given.steps or given.epochs and given.epochs.rank > given.steps.rank
end

--- What a step asks for. Half of a row's tokens are taken for its prompt.
---@param objective rille.Objective
---@return rille.Demand
local function demand(objective, options)
  local policy = { role = "policy", name = options.model, head = objective.head, is_trained = true }
  local reference = objective.needs_reference
    and { role = "reference", name = options.ref_model or options.model, scores = true } or nil
  return { models = { policy, reference }, prompts = options.batch_size,
    group_size = objective.takes_pairs and 2 or 1, longest_prompt = options.max_length // 2,
    longest_completion = options.max_length - options.max_length // 2, shortest_completion = 1,
    updates = 1, optimizer_steps = 1 }
end

--- For `--dry-run`: the options that only the data settles.
---@param given table<string, rille.Setting>
---@return table<string, string>
function Trainer.unsettled(given)
  return { steps = Trainer.goes_by_epochs(given) and "follows from the epochs and the data" or nil }
end

--- What `rille.run` takes for a trainer: a pipeline's own spec, with the shared options and hooks.
---@param objective rille.Objective
---@param spec rille.CommandSpec
---@return rille.CommandSpec
function Trainer.command(objective, spec)
  local groups, own_check = { inputs.model_options, inputs.data_options }, spec.check
  for _, more in ipairs({ spec.options or {}, { inputs.prompt_options, BATCHES, train.options,
    evaluation.options, inputs.export_options, inputs.device_options,
    require("rille.planner").options } }) do
    tables.append(groups, more)
  end
  spec.options = groups
  spec.hooks = { objective.family, "data.rows", "train", "optim", "model", "nn", "autograd", "op" }
  spec.check = function(options)
    return evaluation.check(options) or own_check and own_check(options)
  end
  spec.demand = function(options) return demand(objective, options) end
  spec.unsettled = Trainer.unsettled
  return spec
end

local function plan_steps(run)
  local options = run.options
  local each = math.ceil(#run.dataset / options.batch_size)
  if Trainer.goes_by_epochs(run.command.plan.given) then
    run:plan_steps(math.ceil((options.epochs or DEFAULT_EPOCHS) * each - 1e-9))
  end
  terminal.note(("%s; %s %s"):format(plural(#run.dataset, "row"),
    plural(options.steps, "step makes", "steps make"),
    plural(("%.3g"):format(options.steps / each), "epoch")))
end

--- Loads the model and the data into a run, and tracks them.
---@param run rille.Run
---@param objective rille.Objective
---@return rille.Trainer
function Trainer.new(run, objective)
  local self, options = setmetatable({ run = run, objective = objective }, Trainer), run.options
  local dataset = inputs.dataset(options)
  local origin, model = Origin.load(run, objective.head)
  run.dataset, run.origin, run.encoder = dataset, origin, Encoder.new(model, options)
  if options.chat_template then -- what is saved must be prompted as it was trained
    model.companions["chat_template.jinja"] = template_file(options.chat_template)
  end
  examples.sift(run, objective, dataset)
  run.cursor = run:track("data",
    cursor.new(dataset, { shuffle = options.shuffle, seed = options.seed }))
  self.optimizer = run:track("optimizer", train.optimizer(model, options))
  plan_steps(run)
  evaluation.add(run, { best_by = objective.best_by, open = function(held_out)
    examples.sift(run, objective, held_out)
    return function() return self:measure(held_out) end
  end })
  return self
end

--- The examples of a whole step's rows, with their weights in its loss.
---@private
---@return rille.Example[] examples
---@return number size What the loss is a mean over.
function Trainer:weighed(dataset, rows)
  local list = {}
  for _, row in ipairs(rows) do
    list[#list + 1] = examples.of(self.run, self.objective, dataset, row)
  end
  local size = self.objective.size(list)
  for _, example in ipairs(list) do
    example.weight = 1 / size
  end
  return list, size
end

--- This rank's share of a step's examples, as micro-batches that are ready for the loss.
---@private
---@return rille.Example[][]
function Trainer:prepared(list)
  local run, prepare = self.run, self.objective.prepare
  if prepare then
    run:stage("prepare", autograd.no_grad, prepare, run, list)
  end
  return examples.split(train_hooks.share(list), run.options.micro_batch_tokens)
end

--- Makes one update on the next rows, and logs its metrics.
function Trainer:step()
  local run, started = self.run, system.now()
  local left = #run.dataset - run.cursor.position
  local count = math.min(run.options.batch_size, left > 0 and left or #run.dataset)
  local rows = checks.tables("data.rows", data_hooks.rows(count), "rows")
  local list = self:weighed(run.dataset, rows)
  local result, totals = train.update(run, self.optimizer, self:prepared(list), function(...)
    return self.objective.loss(run, ...)
  end, { hook = self.objective.family .. ".loss" })
  local tokens = 0
  for _, example in ipairs(list) do
    tokens = tokens + example.tokens
    totals:add("truncated", example.is_truncated and 1 or 0, 1)
  end
  result.epoch = run.cursor.epoch - 1 + run.cursor.position / #run.dataset
  result.tokens, result.tokens_per_second = tokens, tokens / (system.now() - started)
  run:log_all(result)
  run:log_all(totals:means())
end

--- The objective's metrics over held-out rows, taken in batches of a step's size.
---@param dataset rille.Dataset
---@return table<string, any>
function Trainer:measure(dataset)
  local _ <close> = autograd.no_grad()
  local own, totals = Totals.new(), Totals.new()
  inputs.by_chunks(dataset, self.run.options.batch_size, "measuring", function(rows)
    local list, size = self:weighed(dataset, rows)
    totals:add("loss", 0, size)
    for _, each in ipairs(train_hooks.forward_passes(self:prepared(list), function(micro_batch)
      local figures = Totals.new()
      figures:add("loss", size * self.objective.loss(self.run, micro_batch, figures):item(), 0)
      return figures
    end)) do
      own:merge(each)
    end
  end)
  for _, each in ipairs(train_hooks.gather(own)) do
    totals:merge(each)
  end
  return totals:means()
end

--- Takes the steps that are left, and writes the model.
function Trainer:train()
  self.run:loop(function() self:step() end)
  train.export(self.run)
end

return Trainer
