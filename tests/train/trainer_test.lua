local fs = require("rille.fs")
local json = require("rille.json")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

-- Rows that serve every trainer.
local ROWS = {}
for i = 1, 5 do
  ROWS[i] = { prompt = ("?"):rep(i), completion = "yes", chosen = "yes", rejected = ("no"):rep(i) }
end
local DATA = training.data(ROWS)

local function arguments(command, out, ...)
  return { command, "--model", training.folder(), "--data", DATA, "--batch-size", 2, "--lr", 3e-3,
    "--threads", 1, "--out", out, ... }
end

local function train(command, ...)
  local out = support.temp_path()
  local _, stderr = support.succeed(arguments(command, out, ...))
  return out, runs.lines(out .. "/metrics.jsonl"), stderr
end

for _, command in ipairs({ "sft", "dpo", "reward-model" }) do
  for _, flag in ipairs({ "--no-lora", "--lora" }) do
    T[("test_%s_learns_and_resumes_exactly_%s"):format(command, flag):gsub("%-+", "_")] = function()
      local out, metrics = train(command, flag, "--epochs", 2, "--eval-data", DATA, "--eval-every",
        2, "--keep-best", "--best-metric", "loss")
      lu.assertEquals(#metrics, 6)
      lu.assertTrue(metrics[6]["eval/loss"] < metrics[1]["eval_start/loss"])
      lu.assertEquals(json.read(out .. "/best/best.json").step, 6)
      local stopper = training.patch([[hooks:wrap("run.step_end", function(_, metrics)
        return metrics.step == 2 and "stop" or nil end)]])
      local resumed = train(command, flag, "--epochs", 2, "--feature", stopper)
      lu.assertEquals(#runs.lines(resumed .. "/metrics.jsonl"), 2)
      support.succeed({ command, "--resume", "--out", resumed })
      local file = flag == "--lora" and "/model/adapter_model.safetensors"
        or "/model/model.safetensors"
      lu.assertTrue(fs.read(resumed .. file) == fs.read(out .. file))
    end
  end

  T["test_the_recipe_runs_" .. command:gsub("%-", "_")] = function()
    local out = support.temp_path()
    support.succeed({ "run", ("configs/%s.yaml"):format(command),
      table.unpack(arguments(command, out, "--steps", 1), 2) })
    lu.assertEquals(#runs.lines(out .. "/metrics.jsonl"), 1)
  end
end

function T.test_an_epoch_takes_each_row_once_and_a_resumed_run_can_take_more()
  local out = train("sft")
  lu.assertAlmostEquals(runs.lines(out .. "/metrics.jsonl", "epoch"),
    { 0.4, 0.8, 1, 1.4, 1.8, 2, 2.4, 2.8, 3 }, 1e-9)
  lu.assertStrContains(fs.read(out .. "/config.yaml"), "\nsteps: 9\n")
  support.succeed({ "sft", "--resume", "--out", out, "--epochs", 4 })
  lu.assertEquals(#runs.lines(out .. "/metrics.jsonl"), 12)
end

function T.test_the_held_out_loss_is_the_mean_over_tokens_whatever_the_batches()
  local data = training.data({ { text = "ab" }, { text = "a much longer row" }, { text = "xyz" } })
  local _, whole = train("sft", "--data", data, "--steps", 1, "--batch-size", 3)
  local _, parts = train("sft", "--steps", 1, "--eval-data", data)
  lu.assertAlmostEquals(parts[1]["eval_start/loss"], whole[1].loss, 1e-5)
end

function T.test_long_rows_are_counted_and_reported()
  local flags = { "--no-chat-template", "--steps", 1, "--batch-size", 5, "--max-length" }
  local _, metrics, stderr = train("dpo", table.unpack(table.move({ 5 }, 1, 1, 7, flags)))
  lu.assertStrContains(stderr, "1 of 5 rows are left out: their prompts alone fill --max-length 5")
  lu.assertStrMatches(stderr, ".*3 of 4 rows of %S+ are cut to %-%-max%-length 5.*")
  lu.assertStrContains(stderr, "4 rows; 1 step makes 1 epoch\n")
  lu.assertEquals({ metrics[1].truncated, metrics[1].accuracy }, { 0.75, 0 })
  lu.assertAlmostEquals(metrics[1].loss, math.log(2), 1e-6)
  lu.assertStrContains(select(3, train("reward-model", table.unpack(flags))),
    "4 of 5 rows are left out: they are longer than --max-length 5")
end

function T.test_indexed_data_trains_as_its_source_does_and_packed_rows_learn_the_same_tokens()
  local rows = {}
  for i, row in ipairs(ROWS) do
    rows[i] = { instruction = row.prompt, input = "", output = "yes", chosen = "yes",
      rejected = row.rejected }
  end
  local function indexed(kind, ...)
    local prefix = support.temp_path()
    support.succeed({ "preprocess", "--input", training.data(rows), "--tokenizer-name-or-path",
      training.folder(), "--output-prefix", prefix, "--handler-name",
      ("AlpacaStyle%sHandler"):format(kind), ... })
    return prefix
  end
  local function step(command, data, ...)
    return select(2, train(command, "--data", data, "--steps", 1, "--batch-size", 5, ...))[1]
  end
  local source = step("sft", DATA, "--no-chat-template")
  lu.assertEquals(step("sft", indexed("Instruction")).grad_norm, source.grad_norm)
  lu.assertEquals(step("sft", indexed("Instruction", "--pack", "--seq-length", 24)).tokens,
    source.tokens)
  lu.assertEquals(step("dpo", indexed("Pairwise")).grad_norm,
    step("dpo", DATA, "--no-chat-template").grad_norm)
end

function T.test_the_result_has_the_template_that_it_was_trained_with()
  local template = support.temp_file(".jinja",
    "\u{FEFF}{% for m in messages %}{{ m.content }};{% endfor %}")
  for _, flag in ipairs({ "--no-lora", "--lora" }) do
    local model = rille.load(train("sft", flag, "--steps", 1, "--chat-template", template)
      .. "/model")
    lu.assertEquals(model.tokenizer:decode(model.tokenizer:encode_prompt("a")), "a;")
    lu.assertEquals(model.tokenizer.chat_template, support.read(template):sub(4))
  end
end

function T.test_a_feature_patches_the_loss_and_is_blamed_for_its_shape()
  local doubled = training.patch([[
    hooks:wrap("dpo.loss", function(inner, batch) return 2 * inner(batch) end)]])
  lu.assertAlmostEquals(select(2, train("dpo", "--steps", 1, "--feature", doubled))[1].loss,
    2 * math.log(2), 1e-6)
  local summed = training.patch([[
    hooks:wrap("sft.loss", function(inner, batch) return inner(batch):sum() end)]])
  support.refuse(arguments("sft", support.temp_path(), "--feature", summed), 1,
    "the hook sft.loss must give a tensor with a value for each of the")
end

function T.test_the_loss_can_be_changed_in_a_live_run()
  local job <close> = live.paused_job(arguments("dpo", "unused", "--steps", 3, "--lr", 0))
  job:ask('set("loss_type", "hinge") resume()')
  job:succeed()
  lu.assertEquals(runs.lines(job.out .. "/metrics.jsonl")[3].loss, 1)
end

function T.test_wrong_usage_and_bad_rows_are_refused()
  local function refuse(command, code, part, ...)
    support.refuse(arguments(command, support.temp_path(), ...), code, part)
  end
  refuse("dpo", 2, "--label-smoothing goes only with", "--loss-type", "ipo", "--label-smoothing",
    0.1)
  refuse("dpo", 2, "--loss-weights has 2 numbers", "--loss-weights", 1, "--loss-weights", 2)
  refuse("sft", 2, "this command does none", "--quantized-rollout")
  refuse("sft", 2, "this command does none", "--prefix-cache")
  refuse("dpo", 1, ":2: ", "--data", training.data({ ROWS[1], { prompt = "a", chosen = "b" } }))
  refuse("sft", 1, "holds 9999, which is no token id", "--data",
    training.data({ { input_ids = { 5, 9999 } } }))
end

function T.test_a_packed_row_trains_as_its_samples_do_apart()
  local function first_step(rows)
    return select(2, train("sft", "--steps", 1, "--data", training.data(rows)))[1]
  end
  local apart = first_step({ { input_ids = { 5, 6, 7 }, labels = { -100, 6, 7 } },
    { input_ids = { 8, 9 } } })
  local packed = first_step({ { input_ids = { 5, 6, 7, 8, 9, 0 },
    labels = { -100, 6, 7, 8, 9, -100 }, seq_lengths = { 3, 2 } } })
  lu.assertAlmostEquals({ packed.loss, packed.grad_norm }, { apart.loss, apart.grad_norm }, 1e-5)
end

return T
