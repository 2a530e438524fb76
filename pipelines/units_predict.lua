-- Gives a trained UniTS model's labels, forecast, filled gaps or anomaly flags for a file, as CSV.
local Model = require("rille.units.model")
local csv = require("rille.series.csv")
local inputs = require("rille.inputs")
local predict = require("rille.units.predict")
local rille = require("rille")
local terminal = require("rille.terminal")

local errors, fs = rille.errors, rille.fs

local options = rille.command({
  name = "units-predict",
  summary = "Gives a trained UniTS model's answers for a file, as CSV and as plots in its report.",
  hooks = { "units.batch", "model.layers", "model.layer", "op" },
  has_no_language_model = true,
  options = { {
    title = "Prediction",
    { name = "model", required = true, metavar = "RUN",
      help = "A run of rille units, or its model, best model or checkpoint" },
    { name = "data", required = true, metavar = "FILE",
      help = "A series as CSV, .npy or .tsf, or cases to classify as .ts" },
    { name = "task", metavar = "KEY",
      help = "Which of the model's tasks, if several take the file" },
    { name = "out", metavar = "FILE.csv", help = "In place of standard output" },
    { name = "pred_len", type = "integer", min = 1, max = 1 << 24,
      help = "Steps to forecast, if not the task's" },
    { name = "anomaly_ratio", type = "number", min = 0, max = 100,
      help = "Flags this percentage of the steps, in place of those above the run's threshold" },
    { name = "micro_batch_tokens", type = "integer", default = 8192, min = 1,
      help = "Tokens in one pass, over all variables" },
  }, inputs.device_options },
  check = function(given)
    return given.out and fs.absolute(given.out) == fs.absolute(given.data)
      and "--out is the file of --data, which would be lost" or nil
  end,
})

local function choose_task(tasks)
  local keys, fitting, is_cases = {}, {}, options.data:lower():find("%.ts$") ~= nil
  for index, task in ipairs(tasks) do
    local fits = task.key == options.task
      or not options.task and (#tasks == 1 or is_cases == (task.kind == "classification"))
    keys[index], fitting[#fitting + 1] = task.key, fits and index or nil
  end
  if #fitting ~= 1 then
    errors.usage("--task must be one of %s", table.concat(keys, ", "))
  end
  return fitting[1], tasks[fitting[1]]
end

inputs.prepare_device(options)
local model = Model.load(options.model)
local index, task = choose_task(model.tasks)
if task.kind == "pretrain" then
  errors.fail("%s is only pre-trained; train it on a task with rille units --model", options.model)
elseif options.pred_len and task.kind ~= "forecast" then
  errors.usage("--pred-len is for forecasts, and %s is none", task.key)
elseif options.anomaly_ratio and task.kind ~= "anomaly" then
  errors.usage("--anomaly-ratio is for anomaly detection, and %s is none", task.key)
end
task.pred_len = options.pred_len or task.pred_len
require("rille.units.network").check_length(task, model.config.patch_len)

local settings = setmetatable({}, { __index = function(_, name)
  return options[name] or model.config[name]
end })
local rows, plots = rille.no_grad(predict[task.kind],
  { model = model, index = index, task = task, path = options.data, options = settings })
for i, row in ipairs(rows) do
  rows[i] = csv.line(row)
end
fs.write_result(options.out, table.concat(rows))

local run, name = fs.absolute(options.model), options.data:match("[^/]*$")
while run ~= fs.parent(run) and not fs.exists(run .. "/run.json") do
  run = fs.parent(run)
end
if fs.exists(run .. "/run.json") then
  for _, plot in ipairs(plots) do
    plot.title = ("%s, %s"):format(terminal.plain(name), plot.title)
  end
  local ok, problem = pcall(require("rille.observe.plots").write, run,
    ("predicted-%s-%s"):format(task.key, name), plots)
  terminal.note(ok and "for the plots, run: rille report " .. run
    or "no plots: " .. tostring(problem))
end
