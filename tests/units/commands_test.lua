-- rille units, units-pretrain and units-predict from the command line.
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local units = require("tests.support.units")
local T = {}

local function train(pipeline, task_file, ...)
  local out = support.temp_path()
  return out, support.succeed(units.arguments(pipeline, task_file, out, ...))
end

local function weights_of(out)
  return rille.safetensors.load(out .. "/model/model.safetensors")
end

local function changed_between(before, after, margin)
  local names = {}
  for _, name in ipairs(rille.json.keys(after)) do
    names[#names + 1] =
      before[name] and (before[name] - after[name]):abs():max():item() > (margin or 0)
      and name or nil
  end
  return names
end

local trained

local function run_of_all_tasks()
  trained = trained or train("units", units.task_file("forecast", "gaps", "faults", "ramps"),
    "--steps", 160, "--eval-every", 160, "--lr", 0.02, "--lr-schedule", "cosine", "--dropout", 0)
  return trained
end

local function predict(task, suffix, text)
  local rows = {}
  for line in support.succeed({ "units-predict", "--model", run_of_all_tasks(), "--task", task,
    "--data", support.temp_file(suffix, text), "--threads", 1 }):gmatch("[^\n]+") do
    rows[#rows + 1] = require("rille.data.csv_cells").split(line, { separator = "," }, "")
  end
  return rows
end

function T.test_one_model_learns_all_four_tasks()
  local last = table.remove(runs.lines(run_of_all_tasks() .. "/metrics.jsonl"))
  lu.assertEquals({ last.accuracy, last["accuracy/ramps"] }, { 1, 1 })
  lu.assertTrue(last.mse < 0.3 and last.imputation_mse < 0.5 and last.reconstruction_mse < 0.2,
    rille.json.encode(last))
end

function T.test_a_damaged_model_is_refused_by_the_name_of_what_is_wrong()
  local source, folder = run_of_all_tasks() .. "/model", support.temp_path()
  local text, weights = support.read(source .. "/config.json"), weights_of(run_of_all_tasks())
  local function refuse(message, damage)
    local record = rille.json.decode(text, "config.json")
    damage(record, record.tasks)
    support.write(folder .. "/config.json", rille.json.encode(record))
    support.raises(message, require("rille.units.model").load, folder)
  end
  rille.fs.make_folder(folder)
  weights["forecast_head.proj_out.bias"] = nil
  rille.safetensors.write(folder .. "/model.safetensors", weights)
  refuse("has no forecast_head.proj_out.bias", function() end)
  refuse("d_model is missing", function(record) record.d_model = nil end)
  refuse("a multiple of --n-heads", function(record) record.n_heads = 7 end)
  refuse("lacks the 256 blocks of width 8192", function(record)
    record.d_model, record.e_layers = 8192, 256
  end)
  refuse("a list of tasks", function(record) record.tasks = 5 end)
  refuse("tasks[0] must be a JSON object", function(_, tasks) tasks[1] = "x" end)
  refuse("tasks[0].kind", function(_, tasks) tasks[1].kind = "guess" end)
  refuse("tasks[0].mean", function(_, tasks) tasks[1].mean = { 0 } end)
  refuse("hides all", function(_, tasks) tasks[2].mask_rate = 2 end)
  refuse("tasks[2].threshold", function(_, tasks) tasks[3].threshold = "high" end)
  refuse("tasks[3].classes", function(_, tasks) tasks[4].classes = { "up" } end)
end

function T.test_predicts_labels_forecasts_gaps_and_anomalies()
  local labels = predict("ramps", ".ts", units.cases({ "down", "Up" }))
  lu.assertEquals({ labels[1][2], labels[2][2], labels[3][2] }, { "label", "down", "Up" })

  local swapped = units.series(24, function(_, a, b) return b, a end):gsub("load,OT", "ot,Load")
  local future = predict("forecast", ".csv", swapped)
  lu.assertEquals({ #future, future[1], future[2][1] },
    { 9, { "date", "load", "OT" }, "2020-01-02 00:00" })
  lu.assertAlmostEquals(tonumber(future[3][2]), 13, 1.5)

  local filled = predict("gaps", ".csv",
    units.series(40, function(row, a, b) return row > 20 and row < 25 and "" or a, b end))
  lu.assertAlmostEquals(tonumber(filled[23][2]), 7, 2) -- a straight line would give 10.8
  lu.assertEquals(tonumber(filled[23][3]), tonumber(tostring((select(2, units.waves(22))))))

  local flags = predict("faults", ".csv",
    units.series(40, function(row, a, b) return a, b + (row == 38 and 9 or 0) end))
  lu.assertEquals({ #flags, flags[39][3] }, { 41, "1" })
  for row = 2, 33 do
    lu.assertTrue(tonumber(flags[row][2]) < tonumber(flags[39][2]) / 5)
  end

  local page = support.read(support.succeed({ "report", run_of_all_tasks() }):match("[^\n]*"))
  lu.assertStrContains(page, '"name":"filled"')
  lu.assertStrContains(page, "forecast, test sample 1: OT")
  support.refuse({ "units-predict", "--model", run_of_all_tasks(), "--task", "forecast", "--data",
    support.temp_file(".csv",
      units.series(15)) }, 1, "has 15 steps, and the task forecast needs 16")
end

function T.test_scoring_alone_repeats_the_last_scores()
  local _, stdout = train("units", units.task_file("forecast"), "--is_training", 0,
    "--pretrained_weight", run_of_all_tasks(), "--micro-batch-tokens", 50)
  local last = table.remove(runs.lines(run_of_all_tasks() .. "/metrics.jsonl"))
  lu.assertAlmostEquals(rille.json.decode(stdout, "").mse, last.mse, 1e-6)
end

function T.test_resumes_to_the_bit_and_recomputes_the_same()
  local tasks = units.task_file("forecast", "ramps")
  local whole, part = train("units", tasks, "--steps", 6), train("units", tasks, "--steps", 3)
  support.succeed({ "units", "--resume", "--out", part, "--steps", 6, "--recompute" })
  lu.assertEquals(changed_between(weights_of(whole), weights_of(part)), {})
end

function T.test_pretraining_then_prompt_tuning_applies_an_epochs_last_gradients()
  local tasks, parent = units.task_file("ramps"), support.temp_path()
  support.succeed(units.arguments("units-pretrain", tasks, parent .. "/first", "--model_id", "a",
    "--train_epochs", 2, "--min_keep_ratio", 0.5))
  support.succeed(units.arguments("units", tasks, parent .. "/second", "--model_id", "a",
    "--pretrained_weight", "auto", "--prompt_tune_epoch", 2, "--train_epochs", 0, "--acc_it", 32,
    "--lradj", "prompt_tuning", "--learning_rate", 0.01, "--clip_grad", 100))
  lu.assertEquals(runs.lines(parent .. "/second/metrics.jsonl", "lr"), { 0.01, 0.005 })
  lu.assertEquals(changed_between(weights_of(parent .. "/first"), weights_of(parent .. "/second")),
    { "cls_tokens.ramps", "prompt_tokens.ramps" })
end

-- The hook puts the two halves of a batch on different tasks; one rank then does them in turn.
function T.test_ranks_on_different_tasks_match_one_rank()
  local tasks = units.task_file("forecast", "ramps", "faults")
  local turns = runs.feature("turns", [[patch = function(hooks)
    local draws = 0
    hooks:replace("units.task", function() draws = draws + 1 return draws % 2 + 1 end)
  end]])
  local common = { "--steps", 2, "--lr", 0.01, "--eps", 1e-3, "--dropout", 0, "--l2-penalty", 0.1,
    "--feature", turns }
  local one, scores = train("units", tasks, "--batch-size", 4, "--acc-it", 2, table.unpack(common))
  local two, shared = train("units", tasks, "--ranks", 2, table.unpack(common))
  lu.assertEquals(changed_between(weights_of(one), weights_of(two), 1e-5), {})
  lu.assertAlmostEquals(rille.json.decode(shared, ""), rille.json.decode(scores, ""), 1e-4)
  lu.assertEquals(weights_of(two)["mask_tokens.faults"]:abs():sum():item(), 0)
  local first = runs.lines(two .. "/metrics.jsonl")[1]
  lu.assertAlmostEquals(first.loss, (first["loss/forecast"] + first["loss/ramps"]) / 2, 1e-6)
end

function T.test_options_that_cannot_work_are_refused()
  local function refuse(code, part, ...)
    support.refuse(units.arguments("units", units.task_file("gaps"), support.temp_path(), ...),
      code,
      part)
  end
  refuse(2, "--stride must equal --patch-len", "--stride", 8)
  refuse(1, "--patch-len 5 must divide seq_len", "--patch-len", 5)
  refuse(2, "--d-model is 16, but", "--model", run_of_all_tasks(), "--d-model", 16)
  refuse(2, "would do nothing", "--lora")
  refuse(2, "serves only language models", "--ranks", 2, "--pipeline-parallel", 2)
end

return T
