-- Rows, samples and rewards at the edges. A trainer takes them, or refuses them before any step.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local CONTEXT = 512
local SAMPLING = { { "grpo", "--kl-coef=1" }, { "ppo", "--kl-coef=1" }, { "grpo", "--ranks=2" } }
local OFFLINE = { { "sft" }, { "dpo" }, { "dpo", "--ranks=2" } }

local function row(prompt, reply)
  return { prompt = prompt, completion = reply or "b", chosen = reply or "b", rejected = "c" }
end

local function arguments(trainer, out, ...)
  if trainer[1] == "sft" or trainer[1] == "dpo" then
    return { trainer[1], "--model", training.folder(), "--steps=2", "--threads=1", "--out", out,
      trainer[2] or "--ranks=1", ... }
  end
  return training.arguments_of(trainer[1], out, trainer[2], ...)
end

-- Each trainer takes two steps with a finite loss, and what it wrote can be read again.
local function assert_train(trainers, ...)
  local outs = {}
  for i, trainer in ipairs(trainers) do
    outs[i] = support.temp_path()
    support.succeed(arguments(trainer, outs[i], "--tensorboard", ...))
    if trainer[2] ~= "--ranks=2" then
      support.succeed({ trainer[1], "--resume", "--out", outs[i] })
    end
    support.succeed({ "report", outs[i] })
    local losses = runs.lines(outs[i] .. "/metrics.jsonl", "loss")
    lu.assertEquals({ #losses, type(losses[1]), type(losses[2]) }, { 2, "number", "number" })
  end
  return outs
end

local function assert_refuse(trainers, message, ...)
  for _, trainer in ipairs(trainers) do
    local out = support.temp_path()
    support.refuse(arguments(trainer, out, ...), 1, message)
    lu.assertFalse(fs.exists(out .. "/metrics.jsonl"))
  end
end

local function lengths(out)
  local list = {}
  for i, ids in ipairs(runs.lines(out .. "/samples.jsonl", "ids")) do
    list[i] = #ids
  end
  return { math.min(table.unpack(list)), math.max(table.unpack(list)) }
end

function T.test_samples_that_stop_at_once()
  local model = training.variant("llama", function(config, folder)
    config.eos_token_id = {}
    for id = 0, config.vocab_size - 1 do
      config.eos_token_id[id + 1] = id
    end
    fs.write(folder .. "/generation_config.json", json.encode(config))
  end)
  for _, out in ipairs(assert_train(SAMPLING, "--model", model)) do
    lu.assertEquals(lengths(out), { 1, 1 })
  end
  assert_train(OFFLINE, "--data", training.data({ row("a", ""), row("b", "") }))
end

function T.test_invalid_utf8_in_data_is_named()
  local data = support.temp_file(".jsonl",
    (json.encode(row("a")) .. "\n"):rep(20) .. json.encode(row("?")):gsub("%?", "\xff"))
  assert_refuse(SAMPLING, data .. ":21", "--data", data, "--no-shuffle")
  assert_refuse(OFFLINE, data .. ":21", "--data", data, "--no-shuffle")
end

function T.test_invalid_utf8_in_samples_and_in_a_rewards_result()
  local reward = support.temp_file(".lua", [[return function(sample)
    sample.text = sample.text .. "\xff\0"
    return sample.ids[1] % 2, { ["\xfe"] = 1, ["\xff"] = 2, ["a\0b"] = 3 }
  end]])
  for _, out in ipairs(assert_train(SAMPLING, "--reward", reward)) do
    local sample = runs.lines(out .. "/samples.jsonl")[1]
    lu.assertStrContains(sample.text, "\u{FFFD}\0")
    lu.assertEquals(#json.keys(sample.reward_parts), 3)
  end
end

function T.test_a_reward_that_fails_with_invalid_utf8_keeps_the_steps_before()
  local reward = support.temp_file(".lua",
    'return function(sample) return rille.current_run().step == 2 and "\\xff" or sample.ids[1] end')
  for _, trainer in ipairs(SAMPLING) do
    local out = support.temp_path()
    support.refuse(arguments(trainer, out, "--reward", reward), 1, "not a number")
    lu.assertEquals(runs.checkpoints(out), { 1 })
  end
end

function T.test_prompts_that_fill_the_context()
  local function data(length)
    return training.data({ row("a"), row(("\1"):rep(length)) })
  end
  for _, out in ipairs(assert_train(SAMPLING, "--no-chat-template", "--data", data(CONTEXT - 1))) do
    lu.assertEquals(lengths(out), { 1, 6 })
  end
  assert_refuse(SAMPLING, ":2: the prompt has 512 tokens", "--no-chat-template", "--data",
    data(CONTEXT))
  assert_train(OFFLINE, "--no-chat-template", "--data", training.data({ row("a"),
    row(("\1"):rep(CONTEXT - 1)), row(("\1"):rep(CONTEXT)) }))
end

function T.test_fewer_rows_than_a_batch_or_than_ranks()
  local data = training.data({ row("a") })
  assert_train(SAMPLING, "--data", data, "--prompts-per-step=5", "--mini-batch-size=8")
  assert_train(OFFLINE, "--data", data)
end

function T.test_a_corrupt_row_far_into_the_data_is_named()
  local line = json.encode(row("a")) .. "\n"
  local data = support.temp_file(".jsonl", line:rep(9999) .. line:sub(1, 20) .. "\n" .. line)
  assert_refuse({ SAMPLING[1], SAMPLING[3], OFFLINE[1] }, data .. ":10000", "--data", data)
end

function T.test_data_that_is_damaged_in_mid_run_keeps_the_steps_before()
  for _, trainer in ipairs({ SAMPLING[2], SAMPLING[3], OFFLINE[1] }) do
    local data = support.temp_file(".jsonl", (json.encode(row("a")) .. "\n"):rep(500))
    local out, cutter = support.temp_path(), runs.feature("cutter", runs.before("run.between",
      ("if run.step == 1 then rille.fs.truncate(%q, 0) end"):format(data)))
    support.refuse(arguments(trainer, out, "--data", data, "--feature", cutter), 1, "cut short")
    lu.assertEquals(runs.checkpoints(out), { 1 })
  end
end

return T
