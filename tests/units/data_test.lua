local Sampler = require("rille.units.sampler")
local anomalies = require("rille.units.anomalies")
local datasets = require("rille.units.datasets")
local lu = require("luaunit")
local objectives = require("rille.units.objectives")
local support = require("tests.support")
local task_file = require("rille.units.task_file")
local units = require("tests.support.units")
local T = {}

local function load(path, data)
  local tasks = task_file.read(path, false)
  return tasks, datasets.load(tasks, { features = "M", target = "OT", data = data })
end

local function task_with(fields)
  return support.temp_file(".yaml", ("task_dataset:\n  T: { %s }\n"):format(fields))
end

local function folder_of(files)
  local folder = support.temp_path()
  rille.fs.make_folder(folder)
  for name, text in pairs(files) do
    support.write(folder .. "/" .. name, text)
  end
  return folder
end

function T.test_etth1_has_the_published_scale_and_windows()
  local tasks, data = load("configs/units/tasks/etth1.yaml", support.real_data("timeseries"))
  lu.assertAlmostEquals(tasks[1].mean, { 7.9377, 2.0210, 5.0798, 0.7462, 2.7818, 0.7885, 17.1283 },
    1e-4)
  lu.assertAlmostEquals(tasks[1].deviation,
    { 5.8127, 2.0901, 5.5188, 1.9264, 1.0235, 0.6302, 9.1765 }, 1e-4)
  local windows = data[1].test.samples
  lu.assertEquals({ #data[1].train.samples, #windows }, { 8449, 2785 })
  local misses = windows:narrow(2, 97, 96):reshape(2785, 4, 24, 7)
    - windows:narrow(2, 73, 24):unsqueeze(2)
  lu.assertAlmostEquals((misses * misses):mean():item(), 0.512, 5e-4) -- the last day, repeated
end

function T.test_the_originals_task_files_list_what_is_missing()
  local folder = support.real_data("timeseries")
  lu.assertEquals(#task_file.read(folder .. "/multi_task_pretrain.yaml", true), 38)
  local _, problem = pcall(load, folder .. "/multi_task.yaml", folder)
  for _, part in ipairs({ "nn5_daily_without_missing.tsf, for NN5_p112", "forecastingdata.org",
    "electricity.csv", "Time-Series-Library", "Heartbeat_TEST.ts",
      "timeseriesclassification.com" }) do
    lu.assertStrContains(tostring(problem), part)
  end
  lu.assertNil(tostring(problem):find("ETTh1.csv") or tostring(problem):find("JapaneseVowels"))
end

function T.test_task_files_that_could_be_misread_are_refused()
  local forecast = "task_name: long_term_forecast, data: ETTh1, root_path: x, "
  for fields, part in pairs({ ["seq_len: 8, pred_lne: 4"] = "did you mean pred_len",
    ["seq_len: 8"] = ":2: T needs pred_len", ["seq_len: 8.5"] = "must be an integer",
    ["seq_len: 8, SEQ_LEN: 9"] = "twice", ["features: X"] = "one of M, S, MS",
    ["seq_len: 8, pred_len: 4, loss: CE"] = "loss CE", ["U: { seq_len: 1 }"] = "indented too far",
    ["seq_len: 8, pred_len: 4"] = "x/ETTh1.csv, for T" }) do
    support.raises(part, load, task_with(forecast .. fields))
  end
  support.raises("the one key task_dataset", load,
    support.temp_file(".yaml", "task_dataset:\nT:\n"))
end

function T.test_custom_series_puts_the_target_last_and_is_scaled_by_its_training_rows()
  local lines = { "date,ot,other" }
  for row = 1, 20 do
    lines[row + 1] = ("%d,%d,5"):format(row, row)
  end
  local folder = folder_of({ ["a.csv"] = table.concat(lines, "\n") })
  local fields = "task_name: long_term_forecast, data: custom, root_path: x, data_path: a.csv, "
    .. "seq_len: 3, pred_len: 2"
  local tasks, data = load(task_with(fields), folder)
  lu.assertEquals({ tasks[1].columns, tasks[1].mean }, { { "other", "ot" }, { 5, 7.5 } })
  lu.assertEquals({ #data[1].train.samples, #data[1].test.samples }, { 10, 3 })
  lu.assertAlmostEquals(data[1].test.samples[1][4]:to_list(), { 0, 9.5 / math.sqrt(16.25) }, 1e-6)
  lu.assertEquals(load(task_with(fields .. ", features: S"), folder)[1].columns, { "ot" })
  support.raises("2 variables: other, ot", load, task_with(fields .. ", enc_in: 3"), folder)
end

function T.test_what_may_not_be_meant_is_warned_of()
  local terminal, lines = require("rille.terminal"), { "id;sold" }
  for row = 1, 20 do
    lines[row + 1] = ("%d;%s"):format(row, row % 2 == 0 and "1.050" or "987")
  end
  local folder = folder_of({ ["a.csv"] = table.concat(lines, "\n") })
  local task = "{ task_name: imputation, data: custom, data_path: a.csv, seq_len: 2, enc_in: None, "
  local _ <close> = require("rille.cleanup")(function() terminal.warnings = nil end)
  terminal.warnings = {}
  local tasks = load(support.temp_file(".yaml", ("task_dataset:\n  A: %s root_path: north }\n"
    .. "  B: %s root_path: south }"):format(task, task)), folder)
  local model = require("rille.units.model").new({ d_model = 8, n_heads = 2, e_layers = 1,
    patch_len = 2, prompt_num = 2 }, tasks)
  model:save(folder)
  tasks[1].columns = { "sold", "id" }
  model:load_weights(folder)
  local warnings = table.concat(terminal.warnings, "\n")
  for _, part in ipairs({ '"id" only counts up', 'a.csv:3: the point in "1.050"',
    "A and B name different folders", "A has the columns sold, id, but" }) do
    lu.assertStrContains(warnings, part)
  end
  lu.assertNotStrContains(warnings, '"sold" only')
  support.raises('has no column "price"', load, support.temp_file(".yaml",
    ("task_dataset:\n  A: %s root_path: x, target: price }"):format(task)), folder)
end

function T.test_class_ids_come_from_the_training_file()
  local header = "@classLabel true 2 10 B\n@data\n"
  local files = { ["x_TRAIN.ts"] = header .. "1,?,3:2\n5:10\n4:B\n",
    ["x_TEST.ts"] = header .. "1,2:b" }
  local path = task_with("task_name: classification, data: UEA, root_path: x, seq_len: 3")
  local tasks, data = load(path, folder_of(files))
  lu.assertEquals({ tasks[1].classes, data[1].train.labels, data[1].test.labels },
    { { "10", "2", "B" }, { 1, 0, 2 }, { 2 } })
  lu.assertAlmostEquals((data[1].train.samples * math.sqrt(2.5)):to_list(),
    { -2, -1, 0, 2, 0, 0, 1, 0, 0 }, 1e-5)
  files["x_TRAIN.ts"] = header .. "1:2\n"
  support.raises('x_TEST.ts:3: no training case has the label "b"', load, path, folder_of(files))
end

function T.test_anomaly_sets_and_monash_files()
  local folder = folder_of({ ["train.csv"] = "minute,a,b\n0,1,\n1,3,4\n",
    ["test.csv"] = "minute,b,a\n2,2,2\n3,6,2\n4,2,5\n",
      ["test_label.csv"] = "minute,label\n2,0\n3,1\n4,0",
    ["swat_train2.csv"] = "a,label\n1,0\n3,0\n", ["swat2.csv"] = "a,label\n2,0\n4,1\n",
    ["nn_dataset_without_missing_values.tsf"] = "@attribute name string\n@data\nT1:1,1,3,3,7\n" })
  local detection = "task_name: anomaly_detection, root_path: x, seq_len: 2, data: "
  local _, data = load(task_with(detection .. "PSM"), folder)
  lu.assertEquals({ data[1].test.series:to_list(), data[1].faults },
    { { 0, 0, 0, 2, 3, 0 }, { 0, 1, 0 } })
  _, data = load(task_with(detection .. "SWAT"), folder)
  lu.assertEquals({ data[1].test.series:to_list(), data[1].faults }, { { 0, 2 }, { 0, 1 } })
  _, data = load(task_with("task_name: long_term_forecast, root_path: x, seq_len: 2, pred_len: 1, "
    .. "data: gluonts, dataset_name: nn_without_missing"), folder)
  lu.assertEquals(data[1].test.samples:to_list(), { 1, 1, 5 })
end

function T.test_every_pass_has_each_sample_once_in_a_new_order()
  local tasks, data = load(units.task_file("ramps"))
  local sampler = Sampler.new(tasks, data, { batch_size = 4, seed = 1, shuffle = true })
  local orders = { {}, {} }
  for _, order in ipairs(orders) do
    for _ = 1, sampler.iterations do
      local rows = sampler:draw(3, rille.random.stream(0))[1].rows
      table.move(rows, 1, #rows, #order + 1, order)
    end
    lu.assertItemsEquals(order, { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 })
  end
  lu.assertNotEquals(orders[1], orders[2])
end

function T.test_resuming_notices_windows_that_are_divided_otherwise()
  local tasks, data = load(units.task_file("forecast"))
  local state = Sampler.new(tasks, data, { batch_size = 4 }):state()
  tasks[1].seq_len, tasks[1].pred_len = tasks[1].pred_len, tasks[1].seq_len
  local sampler = Sampler.new(tasks, data, { batch_size = 4 })
  support.raises("--allow-changed-data", sampler.load_state, sampler, state, {})
end

function T.test_masks_of_pretraining()
  local options = { patch_len = 4, prompt_num = 2, min_mask_ratio = 0.7, max_mask_ratio = 0.7,
    right_prob = 1 }
  local tasks = { { kind = "pretrain", seq_len = 38, pred_len = 0, enc_in = 1 } }
  lu.assertEquals(objectives.piece(tasks, 1, { 0 }, options, rille.random.stream(1)).hidden,
    { { 0, 0, 0, 1, 1, 1, 1, 1, 1, 1 } })
  options.right_prob, options.min_keep_ratio = 0, 0.5
  local seen = {}
  for seed = 1, 60 do
    seen[objectives.piece(tasks, 1, { 0 }, options, rille.random.stream(seed)).steps] = true
  end
  lu.assertEquals(rille.json.keys(seen), { 20, 24, 28, 32, 36, 38 })
end

function T.test_anomalies_are_scored_once_a_step_and_judged_by_whole_faults()
  lu.assertEquals(anomalies.starts(7, 3), { 0, 3, 4 })
  lu.assertEquals(anomalies.by_row({ { 1, 2, 3 }, { 4, 5, 6 }, { 0, 0, 7 } }, { 0, 3, 4 }),
    { 1, 2, 3, 4, 5, 6, 7 })
  lu.assertAlmostEquals(anomalies.threshold({ 4, 1, 3, 2 }, 10), 3.7, 1e-12)
  lu.assertAlmostEquals(anomalies.judge({ 0, 0, 2, 0, 2, 0, 1 }, 1, { 0, 1, 1, 1, 0, 1, 1 }),
    { precision = 3 / 4, recall = 3 / 5, f1 = 2 / 3, f1_unadjusted = 2 / 7 }, 1e-12)
end

return T
