local Schema = require("rille.options.schema")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")
local hooks = require("rille.hooks")
local inputs = require("rille.inputs")
local json = require("rille.json")
local suggest = require("rille.suggest")
local tables = require("rille.tables")
local terminal = require("rille.terminal")

--- Measures a run's model on held-out rows now and then, and keeps the best one.
---@class rille.train.evaluation
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Evaluation",
  { name = "eval_data", metavar = "FILE",
    help = "Held-out rows, measured after the last step; a built-in task gives its own",
    known_as = { trl = "eval_dataset", verl = "data.val_files" } },
  { name = "eval_every", type = "integer", default = 0, min = 0, live = true,
    help = "Also measures them every N steps; 0 does not",
    known_as = { trl = "eval_steps", verl = "trainer.test_freq" } },
  { name = "eval_at_start", type = "boolean", default = true,
    help = "Also measures them before the first step",
    known_as = { trl = "eval_on_start", verl = "trainer.val_before_train" } },
  { name = "eval_limit", type = "integer", min = 1, help = "Uses only the first N of them",
    known_as = { verl = "data.val_max_samples" } },
  { name = "keep_best", type = "boolean", live = true,
    help = "Keeps the model that measured best, in the run's folder best/",
    known_as = { trl = "load_best_model_at_end" } },
  { name = "best_metric", metavar = "NAME",
    help = "What decides that, if not the trainer's own measure; of a loss, less is better",
    known_as = { trl = "metric_for_best_model" } },
}

--- Refuses a `--best-metric` that would decide nothing.
---@param options table<string, any>
---@return string? problem
function M.check_best(options)
  return options.best_metric and not options.keep_best and "--best-metric needs --keep-best" or nil
end

--- Refuses any of a group's options that would do nothing, for want of `--eval-data`.
---@param options table<string, any>
---@param group? rille.OptionGroup By default, this module's.
---@return string? problem
function M.check(options, group)
  for _, option in ipairs(options.eval_data and {} or group or M.options) do
    local value = options[option.name]
    if value and value ~= option.default and not (type(value) == "table" and #value == 0) then
      return Schema.flag(option.name) .. " needs --eval-data"
    end
  end
  return M.check_best(options)
end

--- What a trainer measures.
---@class rille.Measure
---@field best_by string The metric that it is judged by. See `is_less_better`.
---@field open fun(dataset: rille.Dataset): fun(): table<string, any> Checks the held-out rows, and
--- gives the function that measures the model on them.

local FORMAT, RECORD = 1, "/best.json"

--- The record in best/, if it can be compared with `candidate`. The folder, not the checkpoint,
--- holds it, so the two agree whichever step a run resumes from.
local function rival_of(candidate, folder)
  local record = fs.exists(folder .. RECORD) and json.read(folder .. RECORD)
  if record and not (json.is_object(record) and record.format == FORMAT
      and type(record.value) == "number") then
    errors.fail("%s is not of format %d, which this rille reads", folder .. RECORD, FORMAT)
  end
  return record and record.metric == candidate.metric and record.data == candidate.data and record
end

--- Clears away what a killed save left, and puts back the folder that it was replacing.
local function tidy(run_folder)
  local replaced = run_folder .. "/.best.replaced"
  if fs.exists(replaced) and not fs.exists(run_folder .. "/best") then
    fs.rename(replaced, run_folder .. "/best")
  end
  fs.remove_tree(replaced)
  fs.remove_tree(run_folder .. "/.best.partial")
end

--- Tells whether a metric is a loss or an error. What follows a "/" is a task or a reward's part,
--- whose name says nothing of that.
---@param metric string
---@return boolean
function M.is_less_better(metric)
  local name = metric:match("^[^/]*")
  return (name:find("loss$") or name:find("%f[%a]m[as]e$")) ~= nil
end

---@param run rille.Run
local function keep_if_best(run, metric, value, fingerprint)
  local folder, draft = run.folder .. "/best", run.folder .. "/.best.partial"
  local record = json.object({ format = FORMAT, metric = metric, step = run.step, value = value })
  record.data = fingerprint
  local rival, sign = rival_of(record, folder), M.is_less_better(metric) and -1 or 1
  if type(value) ~= "number" or value ~= value or rival and sign * value <= sign * rival.value then
    return
  end
  local _ <close> = cleanup(function() tidy(run.folder) end)
  run.models.policy:save(draft, { dtype = run.options.export_dtype })
  fs.write(draft .. RECORD, json.encode(record) .. "\n")
  if fs.exists(folder) then
    fs.rename(folder, run.folder .. "/.best.replaced")
  end
  fs.rename(draft, folder)
  terminal.note("the best so far; saved " .. folder)
end

--- Whatever hooks and rewards log, count or draw while measuring is taken back.
---@param run rille.Run
local function leaving_no_trace(run, measure)
  local states, metrics = run.state.tracked:snapshot(), run.metrics
  local _ <close> = cleanup(function()
    run.metrics = metrics
    run.state.tracked:load_states(states, run.options)
  end)
  run.metrics = nil
  math.randomseed(run.options.seed, 0)
  return measure()
end

--- Reads `--eval-data` as `--data` is read.
local function open_held_out(options)
  local own = tables.merged(options)
  own.data, own.limit = options.eval_data, options.eval_limit
  return inputs.dataset(own, "test")
end

--- How and when a run is measured.
---@class rille.Watch
---@field measure fun(): table<string, any>
---@field best_by string
---@field fingerprint fun(): string Of what it is measured on.
---@field prefix string Of the metrics' names.
---@field every? integer The steps between measurements, where `--eval-every` gives none.
---@field at_start? boolean Measures before the first step, whatever the options say.

--- Has the run measure its model now and then, and after its last step. The results are metrics of
--- their step; those from before the first step are its `eval_start/NAME`.
---@param run rille.Run Its `models.policy` is what `--keep-best` saves.
---@param spec rille.Watch
function M.watch(run, spec)
  local options, at_start = run.options, {}
  local metric = (options.best_metric or spec.best_by):gsub("^eval/", "")
  tidy(run.folder)

  local function evaluate()
    local result = run:stage("eval", leaving_no_trace, run, spec.measure)
    if result[metric] == nil then
      errors.usage("--best-metric: %s is none of %s%s", metric,
        table.concat(json.keys(result), ", "), suggest(metric, json.keys(result)))
    end
    terminal.note(("held-out %s after step %d: %s"):format(metric, run.step,
      type(result[metric]) == "number" and ("%.4f"):format(result[metric]) or "none"))
    return result
  end

  hooks.apply("evaluation", function(patcher)
    patcher:wrap("run.start", function(inner)
      at_start = hooks.run == run and run.step == 0 and (spec.at_start or options.eval_at_start)
        and evaluate() or {}
      return inner()
    end, { keeps_tensors = false })

    patcher:wrap("run.step_end", function(inner, metrics)
      run:log_all(run.step == 1 and at_start or {}, "eval_start/")
      local every = options.eval_every > 0 and options.eval_every or spec.every
      local is_due = every and run.step % every == 0
      if hooks.run == run and (is_due or run.step == options.steps) then
        local result = evaluate()
        run:log_all(result, spec.prefix)
        if options.keep_best and run.comm.rank == 0 then
          keep_if_best(run, metric, result[metric], spec.fingerprint())
        end
      end
      return inner(metrics)
    end, { keeps_tensors = false })
  end)
end

--- Has the run measure `--eval-data`, if it is given, as the metrics `eval/NAME`.
---@param run rille.Run
---@param spec rille.Measure
function M.add(run, spec)
  local dataset = run.options.eval_data and open_held_out(run.options)
  if dataset then
    M.watch(run, { measure = spec.open(dataset), best_by = spec.best_by, prefix = "eval/",
      fingerprint = function() return dataset:fingerprint() end })
  end
end

return M
