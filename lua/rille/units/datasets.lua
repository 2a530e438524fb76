local errors = require("rille.errors")
local plural = require("rille.plural")
local series = require("rille.series")
local sources = require("rille.units.sources")
local splits = require("rille.units.splits")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")

--- The original's loaders: how each divides its files into training and test samples.
---@class rille.units.datasets
local M = {}

---@class rille.units.Data
---@field train rille.units.Split
---@field test rille.units.Split
---@field faults? number[] For each row of an anomaly task's test split, whether it is one.

local MONTH, SMD_STRIDE = 30 * 24, 100

--- Reads a file once, however many tasks name it.
local function read(files, format, path, options)
  files[path] = files[path] or require("rille.series." .. format).read(path, options)
  return files[path]
end

local function warn_of_gaps(found, filling)
  local gaps = found.values:isfinite():eq(0)
  if gaps:any():item() then
    terminal.warn(("%s: %s missing, the first in step %d; gaps are %s")
      :format(found.path, plural(gaps:sum():item(), "value is", "values are"),
        gaps:any(2):argmax():item() + 1, filling))
  end
end

--- A table's values without gaps.
---@param found rille.series.Table
---@param is_quiet? boolean Does not warn that there were any.
---@return rille.Tensor
function M.complete(found, is_quiet)
  local is_empty = ~found.values:isfinite():any(1)
  if is_empty:any():item() then
    local column = is_empty:argmax():item() + 1
    errors.fail("%s: the variable %s has no values", found.path,
      found.names and series.quote(found.names[column]) or column)
  elseif not is_quiet then
    warn_of_gaps(found, "filled linearly")
  end
  found.values = series.filled(found.values):retain()
  return found.values
end

--- The place of each of some columns in a table, from 0, in any letter case.
---@param found rille.series.Table
---@param names string[]
---@param advice string
---@return integer[]
function M.places_of(found, names, advice)
  local by_name, places = {}, {}
  for i, name in ipairs(found.names) do
    by_name[name:lower()] = i - 1
  end
  for i, name in ipairs(names) do
    places[i] = by_name[name:lower()] or errors.fail("%s has no column %s; %s", found.path,
      series.quote(name), advice)
  end
  return places
end

--- A row's number, an id or a time under another name would be learnt, and would flatter a score.
local function warn_of_counters(task, values, path)
  local first, rise = values[1], values[#values] - values[1]
  local line = first + rise * tensor.arange(#values, { device = "cpu" }):unsqueeze(2)
    / math.max(1, #values - 1)
  for i, is_straight in ipairs((values - line):abs():max(1):lt(rise * 1e-3):to_list()) do
    if is_straight then
      terminal.warn(("%s: %s only counts up, but is a variable of %s; if it is none, remove the "
        .. "column or name it time"):format(path, series.quote(task.columns[i]), task.key))
    end
  end
end

--- The variables that a task takes: the target alone for S, or else all, with the target last.
local function choose_variables(task, found, options)
  local features, places = task.features or options.features, {}
  local target = task.target or options.target
  local has_target, place = pcall(M.places_of, found, { target }, "name the target with --target")
  if not has_target and (features ~= "M" or task.target) then
    error(place)
  end
  local last = has_target and (task.data == "custom" or features ~= "M") and place[1]
  for each = 0, features == "S" and -1 or #found.names - 1 do
    places[#places + 1] = each ~= last and each or nil
  end
  places[#places + 1], task.features, task.columns = last or nil, features, {}
  for i, each in ipairs(places) do
    task.columns[i] = found.names[each + 1]
  end
  return M.complete(found):index_select(2, places)
end

--- The last rows of training, validation and test.
local function borders_of(task, rows, path)
  if task.data == "custom" then
    return rows * 7 // 10, rows - rows // 5, rows
  elseif task.data == "gluonts" then
    return rows * 4 // 5, rows * 4 // 5, rows
  end
  local month = task.data:find("^ETTm") and 4 * MONTH or MONTH
  if rows < 20 * month then
    errors.fail("%s has %s, and the loader %s divides the first %d; for a file of your own, "
      .. "use custom", path, plural(rows, "row"), task.data, 20 * month)
  end
  return 12 * month, 16 * month, 20 * month
end

local function no_validation(task, options)
  if options.eval_split == "validation" then
    errors.usage("--eval-split validation: %s has no such split", task.where)
  end
end

local function load_series(task, paths, options, files)
  local found = read(files, task.data == "gluonts" and "tsf" or "csv", paths[1])
  local values = choose_variables(task, found, options)
  warn_of_counters(task, values, paths[1])
  local trained, before_test, last = borders_of(task, #values, paths[1])
  if trained == before_test then
    no_validation(task, options)
  elseif options.eval_split == "validation" then
    before_test, last = trained, before_test
  end
  local train = values:narrow(1, 1, trained)
  splits.fit_scale(task, train, false)
  local look_back = task.kind == "anomaly" and 0 or math.min(task.seq_len, before_test)
  local test = values:narrow(1, before_test - look_back + 1, last - before_test + look_back)
  return { train = splits.windows(task, train, "the training rows of " .. paths[1]),
    test = splits.windows(task, test, "the test rows of " .. paths[1]) }
end

local function zeroed(found)
  warn_of_gaps(found, "0, as the loader PSM has it")
  return found.values:where(found.values:isfinite(), 0)
end

--- The training series, the test series and its labels.
local function read_anomaly_set(task, paths, files)
  local found = {}
  for i, path in ipairs(paths) do
    found[i] = read(files, path:lower():find("%.npy$") and "npy" or "csv", path,
      { first_is_time = task.data == "PSM" })
  end
  local names = found[1].names
  local function values_of(each)
    local values = task.data == "PSM" and zeroed(each) or M.complete(each)
    return names and values:index_select(2, M.places_of(each, names, "the training file has it"))
      or values
  end
  local train, test, width = values_of(found[1]), values_of(found[2]), found[1].values:size(2)
  if task.data == "SWAT" then -- the labels are its last column
    task.columns = table.move(names, 1, width - 1, 1, {})
    return train:narrow(2, 1, width - 1), test:narrow(2, 1, width - 1), test:narrow(2, width, 1)
  end
  task.columns = names
  return train, test, found[3].values
end

local function load_anomaly_set(task, paths, options, files)
  no_validation(task, options)
  local train, test, labels = read_anomaly_set(task, paths, files)
  if train:size(2) ~= test:size(2) then
    errors.fail("%s has %s, but %s has %d", paths[2], plural(test:size(2), "variable"), paths[1],
      train:size(2))
  elseif labels:numel() ~= #test or not (labels:eq(0) | labels:eq(1)):all():item() then
    errors.fail("%s must hold a label of 0 or 1 for each of the %d test steps", paths[#paths],
      #test)
  end
  splits.fit_scale(task, train, false)
  return { train = splits.windows(task, train, paths[1], task.data == "SMD" and SMD_STRIDE or 1),
    test = splits.windows(task, test, paths[2]), faults = labels:to_list() }
end

--- The labels of the training cases, each once, sorted as lower-case text.
local function classes_of(cases)
  local classes, is_known = {}, {}
  for _, case in ipairs(cases) do
    if not case.label then
      errors.fail("%s: the case has no class; the file needs @classLabel true", case.where)
    elseif not is_known[case.label:lower()] then
      classes[#classes + 1], is_known[case.label:lower()] = case.label, true
    end
  end
  table.sort(classes, function(a, b) return a:lower() < b:lower() end)
  return classes
end

local function ids_of(task, cases)
  local by_label, ids = {}, {}
  for i, label in ipairs(task.classes) do
    by_label[label:lower()] = i - 1
  end
  for i, case in ipairs(cases) do
    ids[i] = by_label[(case.label or ""):lower()] or errors.fail(
      "%s: no training case has the label %s", case.where, series.quote(case.label or ""))
  end
  return ids
end

local function load_cases(task, paths, options, files)
  no_validation(task, options)
  local data = {}
  for i, name in ipairs({ "test", "train" }) do -- so that the training file's scale is kept
    local path = paths[3 - i]
    local cases = splits.even_cases(read(files, "ts", path))
    if task.enc_in and cases[1]:size(2) ~= task.enc_in then
      errors.fail("%s has %s, but %s has %d", path, plural(cases[1]:size(2), "channel"), task.where,
        task.enc_in)
    end
    splits.fit_scale(task, tensor.cat(cases), true)
    data[name] = splits.cases(task, cases, path)
  end
  if task.kind == "classification" then
    task.classes = classes_of(files[paths[1]])
    task.num_class = task.num_class or #task.classes
    if task.num_class ~= #task.classes then
      errors.fail("%s has num_class %d, but %s has %s", task.where, task.num_class,
        paths[1], plural(#task.classes, "class", "classes"))
    end
    data.train.labels, data.test.labels = ids_of(task, files[paths[1]]),
      ids_of(task, files[paths[2]])
  end
  return data
end

--- Reads the tasks' data, and notes on each task its variables, their scale and its classes.
---@param tasks rille.units.Task[]
---@param options table<string, any> With `data`, `features`, `target` and `eval_split`.
---@return rille.units.Data[]
function M.load(tasks, options)
  local all, files, by_dataset = {}, {}, {}
  for i, paths in ipairs(sources.locate(tasks, options.data)) do
    local _ <close> = tensor.scope()
    local task = tasks[i]
    local load = task.data == "UEA" and load_cases or paths[2] and load_anomaly_set or load_series
    all[i] = load(task, paths, options, files)
    local sibling = by_dataset[task.dataset] or task
    if sibling.enc_in ~= task.enc_in then
      errors.fail("%s shares the dataset %s with %s, but has %s, not %d", task.where,
        task.dataset, sibling.key, plural(task.enc_in, "variable"), sibling.enc_in)
    end
    by_dataset[task.dataset] = sibling
  end
  return all
end

return M
