local Model = require("rille.units.model")
local Pass = require("rille.units.pass")
local Sampler = require("rille.units.sampler")
local Schema = require("rille.options.schema")
local adam = require("rille.units.adam")
local datasets = require("rille.units.datasets")
local errors = require("rille.errors")
local evaluation = require("rille.train.evaluation")
local fs = require("rille.fs")
local inputs = require("rille.inputs")
local json = require("rille.json")
local networks = require("rille.units.network")
local objectives = require("rille.units.objectives")
local plural = require("rille.plural")
local random = require("rille.random")
local records = require("rille.units.record")
local scoring = require("rille.units.scoring")
local splits = require("rille.units.splits")
local system = require("rille.host.system")
local task_file = require("rille.units.task_file")
local terminal = require("rille.terminal")
local train = require("rille.train")
local train_hooks = require("rille.train.hooks")
local units_options = require("rille.units.options")

--- Trains UniTS on the tasks of a file, and scores it after each epoch.
---@class rille.units.Trainer
---@field private run rille.Run
---@field private model rille.units.Model
---@field private data rille.units.Data[]
---@field private sampler rille.units.Sampler
---@field private optimizer rille.AdamW
---@field private epoch_steps integer
---@field private scores? table<string, number> The latest.
local Trainer = {}
Trainer.__index = Trainer

local BEST_BY = { forecast = "mse", classification = "accuracy", imputation = "imputation_mse",
  anomaly = "reconstruction_mse", pretrain = "test_loss" }

--- The recipes that come with rille name their task files from its own folder.
local function read_tasks(options, pretrains)
  local path, home = options.task_data_config_path, require("rille.home") .. "/"
  local tasks = task_file.read(not fs.exists(path) and fs.exists(home .. path) and home .. path
    or path, pretrains)
  local unused = math.max(0, (options.max_offset or 0) - (options.offset or 0))
  for _, task in ipairs(tasks) do
    task.pred_len = task.pred_len + (task.kind == "forecast" and options.offset + unused or 0)
    task.mask_rate = task.kind == "imputation" and options.mask_rate or nil
    networks.check_task(task, options.patch_len, task.where)
  end
  local data = datasets.load(tasks, options)
  for _, task in ipairs(tasks) do
    task.pred_len = task.pred_len - (task.kind == "forecast" and unused or 0)
  end
  return tasks, data
end

local function make_model(run, tasks)
  local options, resumed = run.options, run.state.resumed
  local model = Model.new(units_options.config(options,
    resumed and records.read(resumed.path .. "/policy")), tasks)
  local source = not resumed and units_options.source(options)
  local is_loaded = source and model:load_weights(source) or {}
  adam.restrict(model, tasks, false)
  for _, weight in ipairs(source and options.is_training == 0 and model:parameters() or {}) do
    if weight.requires_grad and not is_loaded[weight] then
      errors.fail("%s has no %s, so it cannot be scored without training", source, weight.name)
    end
  end
  return model
end

---@private
function Trainer:plan()
  local run, options, given = self.run, self.run.options, self.run.command.plan.given
  self.epoch_steps = -(-self.sampler.iterations // options.acc_it)
  if options.is_training == 0 or require("rille.train.trainer").goes_by_epochs(given) then
    local epochs = options.is_training * (options.epochs + (options.prompt_tune_epoch or 0))
    run:plan_steps(math.ceil(epochs * self.epoch_steps - 1e-9))
  end
  for _, option in ipairs(units_options.IDLE) do
    if options[option.name] then
      terminal.note(("%s has no effect: %s"):format(Schema.flag(option.name), option.help))
    end
  end
  for i, task in ipairs(self.model.tasks) do
    terminal.note(("%s: %d training and %d %s samples of %s%s"):format(task.key,
      #self.data[i].train.samples, #self.data[i].test.samples, options.eval_split,
      plural(task.enc_in, "variable"),
      task.columns and ": " .. terminal.shorten(table.concat(task.columns, ", "), 200) or ""))
  end
  terminal.note(("%s %s"):format(plural(options.steps, "step makes", "steps make"),
    plural(("%.3g"):format(options.steps / self.epoch_steps), "epoch")))
end

---@private
function Trainer:watch()
  local run, fingerprints = self.run, {}
  for i, data in ipairs(self.data) do
    fingerprints[i] = splits.fingerprint(data.test)
  end
  evaluation.watch(run, {
    best_by = BEST_BY[self.model.tasks[1].kind], prefix = "", every = self.epoch_steps,
    at_start = run.options.steps == 0,
    fingerprint = function() return table.concat(fingerprints, ", ") end,
    measure = function()
      local scores, plots = scoring.score(self.model, self.data, run.options)
      if run.comm.rank == 0 then
        require("rille.observe.plots").write(run.folder, "test", plots)
      end
      self.scores = scores
      return scores
    end,
  })
end

--- Loads the tasks, their data and the model into a run, and tracks them.
---@param run rille.Run
---@param pretrains boolean
---@return rille.units.Trainer
function Trainer.new(run, pretrains)
  local options = run.options
  inputs.prepare_device(options)
  local tasks, data = read_tasks(options, pretrains)
  local model = run:track("policy", make_model(run, tasks))
  local self = setmetatable({ run = run, model = model, data = data }, Trainer)
  run.models.policy = model
  self.sampler = run:track("data", Sampler.new(tasks, data, options))
  self.optimizer = run:track("optimizer", train.optimizer(model --[[@as rille.Model]], options))
  adam.patch(model, options, run:track("updates", {}))
  self:plan()
  self:watch()
  return self
end

--- The micro-batches of all ranks for some iterations, and the tasks that they are of.
---@private
---@return rille.units.Piece[], rille.units.Task[]
function Trainer:draw(iterations)
  local run, tasks, pieces, reached, is_reached = self.run, self.model.tasks, {}, {}, {}
  local stream = random.stream(run.options.seed, "units", run.step)
  for iteration = 1, iterations do
    local drawn, samples = self.sampler:draw(run.comm.size, stream), 0
    for _, each in ipairs(drawn) do
      samples = samples + #each.rows
    end
    for _, each in ipairs(drawn) do
      local task = tasks[each.task]
      local whole = objectives.piece(tasks, each.task, each.rows, run.options,
        stream:fork(iteration, each.task))
      whole.weight = #each.rows / samples / iterations
        / objectives.kinds[task.kind].size(task, whole, self.data[each.task].train)
      for _, piece in ipairs(objectives.cut(whole, run.options.micro_batch_tokens, each.ranks)) do
        piece.key, pieces[#pieces + 1] = #pieces, piece
      end
      reached[#reached + 1], is_reached[task] = not is_reached[task] and task or nil, true
    end
  end
  return pieces, reached
end

---@private
---@return rille.Tensor loss, table batch
function Trainer:loss(piece, totals)
  local run, task = self.run, self.model.tasks[piece.task]
  local objective, split = objectives.kinds[task.kind], self.data[piece.task].train
  local pass = Pass.new(self.model, task, { rate = run.options.dropout,
    stream = random.stream(run.options.seed, "dropout", run.step, piece.key) })
  local batch = objectives.batch(task, split, piece)
  local loss = objectives.loss(task, batch, { objective.predict(pass, batch) })
  if #self.model.tasks > 1 then
    totals:add("loss/" .. task.key, 0, objective.size(task, piece, split))
    totals:add_sum("loss/" .. task.key, loss)
  end
  return loss * piece.weight, batch
end

--- Makes one update on the next iterations, and logs its metrics.
function Trainer:step()
  local run, options, started = self.run, self.run.options, system.now()
  local epoch, done = (run.step - 1) // self.epoch_steps, (run.step - 1) % self.epoch_steps
  local pieces, tasks = self:draw(math.min(options.acc_it,
    self.sampler.iterations - done * options.acc_it))
  if options.lr and options.learning_rate ~= units_options.LEARNING_RATE then
    run:warn("--learning-rate has no effect, since --lr takes its place; change --lr")
  end
  adam.restrict(self.model, tasks, epoch < (options.prompt_tune_epoch or 0))
  local result, totals = train.update(run, self.optimizer, train_hooks.share(pieces),
    function(...) return self:loss(...) end, { hook = "units.loss", lr = adam.rate(options, epoch),
      warmup = math.ceil(options.warmup_epochs * self.epoch_steps) })
  result.epoch, result.tokens = run.step / self.epoch_steps, 0
  for _, piece in ipairs(pieces) do
    result.tokens = result.tokens + piece.tokens
  end
  result.tokens_per_second = result.tokens / (system.now() - started)
  run:log_all(result)
  run:log_all(totals:means())
end

--- Takes the steps that are left, writes the model, and prints its last scores.
function Trainer:train()
  local run = self.run
  run:loop(function() self:step() end)
  train.export(run)
  if self.scores and run.step == run.options.steps then
    print(json.encode(self.scores))
  end
end

return Trainer
