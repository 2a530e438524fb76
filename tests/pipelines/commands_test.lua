-- tokenize, generate, score, grade, eval, export and demo, as a user runs them.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local MODEL = training.folder()
local ROWS = training.data({ { prompt = "What is 2 + 3?" }, { question = "Hi" },
  { prompt = "Hi" } })

local function output(command, data, ...)
  return training.output({ command, "--model", MODEL, "--data", data, ... })
end

local function prompt_text(...)
  local ids = output("tokenize", ...)[1].prompt_ids
  return require("rille.text.tokenizer").load(MODEL):decode(ids)
end

function T.test_tokenize_matches_transformers_and_heeds_the_prompt_flags()
  lu.assertEquals(output("tokenize", ROWS)[1].prompt_ids,
    json.read(MODEL .. "/reference.json").steps[1].groups[1].prompt_ids)
  lu.assertEquals(#output("tokenize", ROWS, "--limit", 2), 2)
  lu.assertEquals(prompt_text(ROWS, "--no-chat-template"), "What is 2 + 3?")
  lu.assertStrContains(prompt_text(ROWS, "--system-prompt", "Be brief."), "system\nBe brief.")
  lu.assertEquals(prompt_text(ROWS, "--template-args", "mark=!", "--chat-template",
    support.temp_file(".jinja", "{{ messages[0].content }}{{ mark }}")), "What is 2 + 3?!")
end

function T.test_a_template_file_may_have_a_bom_and_crlf()
  local file = support.temp_file(".jinja", "\xef\xbb\xbfQ:\r\n{{ messages[0].content }}\r\n")
  lu.assertEquals(prompt_text(ROWS, "--chat-template", file), "Q:\nWhat is 2 + 3?")
end

function T.test_a_rows_own_ids_win_unless_a_column_is_named()
  local data = training.data({ { prompt_ids = { 7, 8 }, prompt = "Hi" } })
  local stdout, log = support.succeed({ "tokenize", "--model", MODEL, "--data", data,
    "--system-prompt", "x" })
  lu.assertEquals(json.decode(stdout).prompt_ids, { 7, 8 })
  lu.assertStrContains(log, "prompt_ids are taken as they are")
  lu.assertEquals(prompt_text(data, "--prompt-key", "prompt", "--no-chat-template"), "Hi")
end

function T.test_generate_and_score_agree_to_the_bit()
  for _, family in ipairs(training.FAMILIES) do
    for _, temperature in ipairs({ 0, 0.7 }) do
      local flags = { "--model", training.folder(family), "--temperature", temperature }
      local samples = output("generate", ROWS, "--group-size", 3, "--max-new-tokens", 20,
        "--top-p", 0.9, "--threads", 2, table.unpack(flags))
      local scored = output("score", training.data(samples), "--micro-batch-tokens", 64,
        "--threads", 1, table.unpack(flags))
      lu.assertEquals({ #samples, #scored }, { 9, 9 })
      for i, sample in ipairs(samples) do
        lu.assertEquals(scored[i].logprobs, sample.logprobs)
      end
    end
  end
end

function T.test_generate_gives_a_row_the_same_samples_alone_and_repeated_rows_others()
  local flags = { "--group-size", 2, "--max-new-tokens", 8 }
  local all = output("generate", ROWS, table.unpack(flags))
  lu.assertEquals(json.keys(all[1]), { "prompt_ids", "ids", "text", "logprobs", "finish" })
  lu.assertEquals(output("generate", ROWS, "--max-batch", 1, table.unpack(flags)), all)
  lu.assertEquals(output("generate", training.data({ { prompt = "Hi" } }), table.unpack(flags)),
    { all[3], all[4] })
  lu.assertNotEquals(all[5].ids, all[3].ids)
  lu.assertNotEquals(output("generate", ROWS, "--seed", 1, table.unpack(flags))[1], all[1])
  lu.assertEquals((support.succeed({ "generate", "--model", MODEL, "--prompt", "Hi",
    "--max-new-tokens", 8 })), all[3].text .. "\n")
end

function T.test_generate_takes_either_a_prompt_or_data()
  support.refuse({ "generate", "--model", MODEL }, 2, "either --prompt or --data")
  support.refuse({ "generate", "--model", MODEL, "--prompt", "a", "--limit", 1 }, 2, "--limit")
end

function T.test_score_takes_text_and_prints_nothing_if_a_row_is_bad()
  local rows = { { prompt = "Hi", Completion = "a+b", ids = json.null },
    { prompt = "Hi", completion = "" } }
  local stdout = support.succeed({ "score", "--model", MODEL, "--data", training.data(rows) })
  lu.assertEquals(#json.decode(stdout:match("[^\n]+")).logprobs, 3)
  lu.assertStrContains(stdout, '"ids":[],"logprobs":[]')
  rows[3] = { prompt = "Hi", ids = { 5, 271 } }
  local result = support.rille({ "score", "--model", MODEL, "--data", training.data(rows) })
  lu.assertEquals({ result.code, result.stdout }, { 1, "" })
  lu.assertStrContains(result.stderr, ".jsonl:3: the completion holds 271")
end

function T.test_grade_prints_rewards_parts_and_null()
  local data = training.data({ { completion = "So 5.", answer = 5 },
    { Completion = "6", answer = 5 }, { completion = "5", answer = 5, finish = "length" } })
  lu.assertEquals(training.output({ "grade", "--data", data, "--reward", "arithmetic" }),
    { { reward = 1 }, { reward = 0 }, { reward = 0 } })
  local reward = support.temp_file(".lua", 'return function(s) return s.text == "6" and '
    .. "{ a = 1, b = 2 } or nil end")
  lu.assertEquals(training.output({ "grade", "--data", data, "--reward", reward, "--limit", 2 }),
    { { reward = json.null }, { reward = 3, reward_parts = { a = 1, b = 2 } } })
  support.refuse({ "grade", "--data", ROWS, "--reward", "exact" }, 1, ':1: no column "completion"')
  support.refuse({ "grade", "--data", data }, 2, "--reward is required")
end

function T.test_eval_is_the_mean_over_what_generate_gives_for_the_held_out_rows()
  local flags, sum = { "--group-size", 2, "--max-new-tokens", 5 }, 0
  for _, sample in ipairs(output("generate", "arithmetic:test", table.unpack(flags))) do
    sum = sum + dofile(training.REWARD)(sample)
  end
  local result = output("eval", "arithmetic", "--reward", training.REWARD, table.unpack(flags))[1]
  lu.assertEquals({ result.rows, result.samples }, { 16, 32 })
  lu.assertAlmostEquals(result.reward, sum / 32, 1e-12)
end

function T.test_export_takes_a_run_or_a_checkpoint()
  local function export(source, ...)
    local out = support.temp_path()
    support.succeed({ "export", source, "--out", out, ... })
    return fs.read(out .. "/model.safetensors")
  end
  local run = training.train("--save-every", 1, "--export-dtype", "bf16")
  lu.assertTrue(export(run, "--export-dtype", "bf16") == training.result(run))
  lu.assertTrue(export(run .. "/checkpoints/step-000001")
    == training.result(training.train("--steps", 1)))
  support.refuse({ "generate", "--model", run, "--prompt", "Hi" }, 1, run .. "/model")
  support.refuse({ "export", run, "--out", run }, 2, "already holds something")
  support.refuse({ "export", "tests", "--out", support.temp_path() }, 1, "is not a checkpoint")
end

function T.test_the_demo_runs_twice_in_one_folder()
  local folder = support.temp_path()
  fs.make_folder(folder)
  local command = support.command({ "demo", "--model", fs.absolute(MODEL), "--steps", 1 })
  for count = 1, 2 do
    local pipe <close> = io.popen(("cd %s && %s 2>&1"):format(folder, command))
    local text = pipe:read("a")
    lu.assertStrContains(text, "over 128 replies to 16 questions: 0.00 before, 0.00 after")
    lu.assertStrContains(text, ("rille generate --model runs/grpo-%d/model"):format(count))
  end
end

return T
