local Pass = require("rille.units.pass")
local anomalies = require("rille.units.anomalies")
local datasets = require("rille.units.datasets")
local errors = require("rille.errors")
local networks = require("rille.units.network")
local plots = require("rille.units.plots")
local plural = require("rille.plural")
local scoring = require("rille.units.scoring")
local series = require("rille.series")
local splits = require("rille.units.splits")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")

--- A trained model's answers for a user's file, as the rows of a table and as plots. There is a
--- function for each kind of task.
---@type table<string, function>
local M = {}

---@class rille.units.Job: rille.units.Scored
---@field task rille.units.Task
---@field path string

local SHOWN_VARIABLES = 8

local function is_of_format(path, format)
  return path:lower():find("%." .. format .. "$") ~= nil
end

--- The file's table, with the task's variables in its order, by their names where both have them.
---@return rille.series.Table
local function read_table(job)
  local path, task = job.path, job.task
  if is_of_format(path, "ts") then
    errors.fail("%s holds cases to classify, and the task %s takes one series", path, task.key)
  end
  local format = is_of_format(path, "npy") and "npy" or is_of_format(path, "tsf") and "tsf" or "csv"
  local found = require("rille.series." .. format).read(path, { exact = task.kind == "imputation" })
  if found.names and task.columns then
    local places = datasets.places_of(found, task.columns,
      ("the task %s was trained on %s"):format(task.key,
        terminal.shorten(table.concat(task.columns, ", "), 200)))
    local names = {}
    for i, place in ipairs(places) do
      names[i] = found.names[place + 1]
    end
    found.values, found.names = found.values:index_select(2, places), names
  elseif found.values:size(2) ~= task.enc_in then
    errors.fail("%s has %s, but the task %s has %d", path, plural(found.values:size(2), "variable"),
      task.key, task.enc_in)
  end
  if task.kind ~= "classification" and #found.values < task.seq_len then
    errors.fail("%s has %s, and the task %s needs %d", path, plural(#found.values, "step"),
      task.key, task.seq_len)
  end
  return found
end

local function on_device(values)
  return values:to(require("rille.device").current())
end

--- The header of a table with a column for each variable from `first` on.
local function header_of(task, stamp_name, first)
  local header = { stamp_name or "step" }
  for variable = first, task.enc_in do
    header[#header + 1] = plots.name_of(task, variable)
  end
  return header
end

--- The steps after the file's last.
---@param job rille.units.Job
---@return table[] rows, rille.Plot[] plots
function M.forecast(job)
  local task, found = job.task, read_table(job)
  local horizon, first = task.pred_len, task.features == "MS" and task.enc_in or 1
  local history = datasets.complete(found):narrow(1, -task.seq_len, task.seq_len)
  local x = on_device(splits.scaled(task, history)):unsqueeze(1)
  local future = splits.unscaled(task, Pass.new(job.model, task):forecast(x, horizon))[1]
  local stamps = found.stamps and require("rille.series.stamps").following(found.stamps, horizon)
  local rows, shown = { header_of(task, stamps and found.stamp_name, first) }, {}
  for step, values in ipairs(future:to_table()) do
    rows[step + 1] =
      table.move(values, first, #values, 2, { stamps and stamps[step] or tostring(step) })
  end
  for variable = math.max(first, task.enc_in - SHOWN_VARIABLES + 1), task.enc_in do
    shown[#shown + 1] = { title = plots.name_of(task, variable), lines = {
      { name = "data", values = history:select(2, variable):to_list() },
      { name = "forecast", values = future:select(2, variable):to_list(), first = #history + 1 } } }
  end
  return rows, shown
end

--- A label for each case of a .ts file; any other file is one case.
---@param job rille.units.Job
---@return table[] rows, rille.Plot[] plots
function M.classification(job)
  local task, rows, shown = job.task, { { "case", "label", "probability" } }, {}
  local cases = is_of_format(job.path, "ts")
    and splits.even_cases(require("rille.series.ts").read(job.path))
    or { datasets.complete(read_table(job)) }
  if cases[1]:size(2) ~= task.enc_in then
    errors.fail("%s has %s, but the task %s has %d", job.path, plural(cases[1]:size(2), "channel"),
      task.key, task.enc_in)
  end
  for _, some in ipairs(scoring.judge(job, splits.cases(task, cases, job.path),
    tensor.arange(#cases):to_list(), function(_, outputs)
      return { outputs[1]:argmax(2):to_list(), outputs[1]:softmax():max(2):to_list() }
    end)) do
    for i, class in ipairs(some[1]) do
      rows[#rows + 1] = { tostring(#rows), task.classes[class + 1], some[2][i] }
    end
  end
  for i, case in ipairs(plots.spread(#cases)) do
    shown[i] = plots.case(("case %d: %s"):format(case, rows[case + 1][2]), task, cases[case])
  end
  return rows, shown
end

--- The model has learnt one count of hidden patches, so it is given just that many: this one, then
--- the nearest others with gaps, then those farthest away.
local function hidden_around(own, patches, count, has_gap)
  local order, marks = {}, {}
  for patch = 1, patches do
    order[patch], marks[patch] = patch, 0
  end
  local function cost(patch)
    local distance = math.abs(patch - own)
    return (has_gap(patch) and distance or 2 * patches - distance) * (patches + 1) + patch
  end
  table.sort(order, function(a, b) return cost(a) < cost(b) end)
  for i = 1, count do
    marks[order[i]] = 1
  end
  return marks
end

--- Fills the gaps from row `first` on, within one patch of a window around it. Gaps that the model
--- may see hold what linear interpolation or an earlier call has put there.
---@return integer last The last row that it has filled.
local function fill_from(job, values, gaps, first)
  local _ <close> = tensor.scope()
  local task, size = job.task, job.model.config.patch_len
  local patches = task.seq_len // size
  local start = math.max(1, math.min(first - patches // 2 * size, #values - task.seq_len + 1))
  local own = (first - start) // size + 1
  local count = task.mask_rate and networks.hidden_count(patches, task.mask_rate) or 1
  local hidden = hidden_around(own, patches, count,
    function(patch) return gaps:narrow(1, start + (patch - 1) * size, size):any():item() end)
  local output = Pass.new(job.model, task):reconstruct(
    on_device(values:narrow(1, start, task.seq_len)):unsqueeze(1), tensor.tensor({ hidden }))
  local last = start + own * size - 1
  local target = values:narrow(1, first, last - first + 1)
  target:copy_from(output[1]:narrow(1, first - start + 1, #target):to("cpu")
    :where(gaps:narrow(1, first, #target), target))
  return last
end

--- The shortest text that reads back as the same number.
local function exact_text(value)
  for _, format in ipairs({ "%.15g", "%.16g" }) do
    if tonumber(format:format(value)) == value then
      return format:format(value)
    end
  end
  return ("%.17g"):format(value)
end

local function filled_plots(task, given, filled)
  local shown = {}
  for variable = 1, task.enc_in do
    local known = given:select(2, variable)
    if #shown < SHOWN_VARIABLES and not known:isfinite():all():item() then
      local added = filled:select(2, variable):where(~known:isfinite(), series.MISSING)
      shown[#shown + 1] = { title = plots.name_of(task, variable), lines = {
        { name = "data", values = known:to_list() },
        { name = "filled", values = added:to_list() } } }
    end
  end
  return shown
end

--- The file's series, with its missing values filled in.
---@param job rille.units.Job
---@return table[] rows, rille.Plot[] plots
function M.imputation(job)
  local task, found = job.task, read_table(job)
  local given, done = found.values, 0
  local gaps, values = ~given:isfinite(), splits.scaled(task, datasets.complete(found, true))
  for row, has_gap in ipairs(gaps:any(2):to_list()) do
    done = has_gap and row > done and fill_from(job, values, gaps, row) or done
  end
  local filled, rows = given:where(~gaps, splits.unscaled(task, values)), {
    header_of(task, found.stamp_name, 1) }
  for row, cells in ipairs(filled:to_table()) do
    for variable = 1, found.exact and #cells or 0 do
      local known = found.exact[found.names[variable]][row]
      cells[variable] = known == known and exact_text(known) or cells[variable]
    end
    rows[row + 1] =
      table.move(cells, 1, #cells, 2, { found.stamps and found.stamps[row] or tostring(row) })
  end
  terminal.note(("filled %s"):format(plural(gaps:sum():item(), "value")))
  return rows, filled_plots(task, given, filled)
end

--- A score and a flag for each step.
---@param job rille.units.Job
---@return table[] rows, rille.Plot[] plots
function M.anomaly(job)
  local task, found = job.task, read_table(job)
  local scores = scoring.anomaly_scores(job, splits.scaled(task, datasets.complete(found)))
  local threshold =
    job.options.anomaly_ratio and anomalies.threshold(scores, job.options.anomaly_ratio)
    or task.threshold
    or errors.usage("this model was saved before it was scored, so it has no threshold; give "
      .. "--anomaly-ratio")
  local rows = { { found.stamp_name or "step", "score", "anomaly" } }
  for row, score in ipairs(scores) do
    rows[row + 1] = { found.stamps and found.stamps[row] or tostring(row), score,
      score > threshold and 1 or 0 }
  end
  return rows, plots.anomalies(task, scores, threshold)
end

return M
