local Pass = require("rille.units.pass")
local Totals = require("rille.train.totals")
local anomalies = require("rille.units.anomalies")
local autograd = require("rille.autograd")
local host = require("rille.host.tensor")
local json = require("rille.json")
local objectives = require("rille.units.objectives")
local plots = require("rille.units.plots")
local random = require("rille.random")
local tables = require("rille.tables")
local tensor = require("rille.tensor")
local train_hooks = require("rille.train.hooks")

--- Scores a model on its tasks' test samples, each exactly once, however many ranks share them.
---@class rille.units.scoring
local M = {}

---@class rille.units.Scored
---@field model rille.units.Model
---@field index integer Of the task.
---@field options table<string, any>

--- Calls `judge(batch, outputs)` for some samples, a piece at a time, and lists what it gives.
---@param scored rille.units.Scored
---@param split rille.units.Split
---@param rows integer[] From 0.
---@param judge fun(batch: rille.units.Batch, outputs: rille.Tensor[]): any Gives plain data.
---@param is_local? boolean The ranks do not share the work.
---@return any[] results, rille.units.Piece whole
function M.judge(scored, split, rows, judge, is_local)
  local task, options = scored.model.tasks[scored.index], scored.options
  local whole = objectives.piece(scored.model.tasks, scored.index, rows, options,
    random.stream(options.seed or 0, "test", task.key))
  local function work(pieces)
    local results = {}
    for i, piece in ipairs(pieces) do
      local _ <close>, predict = tensor.scope(), objectives.kinds[task.kind].predict
      local batch = objectives.batch(task, split, piece)
      results[i] = judge(batch, { autograd.no_grad(predict, Pass.new(scored.model, task), batch) })
    end
    return results
  end
  local pieces = objectives.cut(whole, options.micro_batch_tokens, 1)
  return is_local and work(pieces) or train_hooks.spread(pieces, work), whole
end

--- The anomaly score of each row of a series: the mean of its variables' squared errors.
---@param scored rille.units.Scored
---@param series rille.Tensor [rows, variables], standardised and contiguous.
---@return number[]
function M.anomaly_scores(scored, series)
  local length, width = scored.model.tasks[scored.index].seq_len, series:size(2)
  local starts, windows = anomalies.starts(#series, length), {}
  local samples = host.view(series, { #series - length + 1, length, width }, { width, width, 1 })
  local split = { samples = samples, series = series }
  for _, some in ipairs(M.judge(scored, split, starts, function(batch, outputs)
    return ((outputs[1] - batch.x) ^ 2):mean(3):to_table()
  end)) do
    tables.append(windows, some)
  end
  return anomalies.by_row(windows, starts)
end

local function score_anomalies(scored, task, data)
  local rows = math.max(task.seq_len,
    math.min(#data.test.series, scored.options.eval_limit or math.huge))
  local scores = M.anomaly_scores(scored, data.test.series:narrow(1, 1, rows))
  local pooled, sum = M.anomaly_scores(scored, data.train.series), 0
  task.threshold = anomalies.threshold(table.move(scores, 1, rows, #pooled + 1, pooled),
    scored.options.anomaly_ratio)
  local faults = data.faults and table.move(data.faults, 1, rows, 1, {})
  local result = faults and anomalies.judge(scores, task.threshold, faults) or {}
  for _, score in ipairs(scores) do
    sum = sum + score
  end
  result.reconstruction_mse = sum / rows
  return result, plots.anomalies(task, scores, task.threshold, faults)
end

--- A piece's sums, by the names of their means.
local function sums_of(task, options, batch, outputs)
  if task.kind == "classification" then
    return { accuracy = outputs[1]:argmax(2):eq(batch.labels):sum():item() }
  elseif task.kind == "pretrain" then
    return { test_loss = objectives.loss(task, batch, outputs):item() }
  end
  local errors = objectives.kinds[task.kind].errors(task, batch, outputs[1])
  if options.inverse then
    errors = errors
      * table.move(task.deviation, task.enc_in - errors:size(3) + 1, task.enc_in, 1, {})
  end
  local prefix = task.kind == "imputation" and "imputation_" or ""
  return { [prefix .. "mse"] = (errors * errors):sum():item(),
    [prefix .. "mae"] = errors:abs():sum():item() }
end

local function score_samples(scored, task, data)
  local rows, result, options = {}, {}, scored.options
  for row = 1, math.min(#data.test.samples, options.eval_limit or math.huge) do
    rows[row] = row - 1
  end
  local all, whole = M.judge(scored, data.test, rows, function(...)
    return sums_of(task, options, ...)
  end)
  for _, sums in ipairs(all) do
    for name, sum in pairs(sums) do
      result[name] = (result[name] or 0) + sum
    end
  end
  for name, sum in pairs(result) do
    result[name] = sum / objectives.kinds[task.kind].size(task, whole, data.test)
  end
  local shown = {}
  for _, row in ipairs(plots.spread(#rows)) do
    shown[#shown + 1] = M.judge(scored, data.test, { row - 1 }, function(batch, outputs)
      return plots.sample(task, row, batch, outputs[1])
    end, true)[1]
  end
  return result, shown
end

--- The plain mean of each metric over the tasks that have it, and if there are several tasks, each
--- one's as `NAME/KEY`.
---@param model rille.units.Model
---@param data rille.units.Data[]
---@param options table<string, any>
---@return table<string, number> metrics, rille.Plot[] plots
function M.score(model, data, options)
  local totals, by_task, shown = Totals.new(), json.object(), {}
  for index, task in ipairs(model.tasks) do
    local _ <close> = tensor.scope()
    local score = task.kind == "anomaly" and score_anomalies or score_samples
    local result, more =
      score({ model = model, index = index, options = options }, task, data[index])
    for _, name in ipairs(json.keys(result)) do
      totals:add(name, result[name], 1)
      by_task[name .. "/" .. task.key] = #model.tasks > 1 and result[name] or nil
    end
    tables.append(shown, more)
  end
  local metrics = totals:means()
  for _, name in ipairs(json.keys(by_task)) do
    metrics[name] = by_task[name]
  end
  return metrics, shown
end

return M
