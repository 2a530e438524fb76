local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local QWEN = training.folder("qwen2") -- stored in bf16

local function train(...)
  return training.train("--model", QWEN, "--lora", "--lr", 1e-2, "--lr-schedule", "constant", ...)
end

local function adapter_of(out)
  return fs.read(out .. "/model/adapter_model.safetensors")
end

function T.test_grpo_trains_and_stores_only_the_adapter_and_resumes()
  local out, metrics = train("--steps", 3, "--kl-coef", 0.1, "--no-reuse-rollout")
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "logprob_gap"), { 0, 0, 0 })
  lu.assertEquals(metrics[1].kl, 0)
  lu.assertTrue(metrics[3].kl > 0)
  local stored = fs.list(out .. "/checkpoints/step-000003/policy")
  lu.assertTableContains(stored, "adapter_model.safetensors")
  lu.assertNotTableContains(stored, "model.safetensors")
  local resumed = train("--steps", 1, "--kl-coef", 0.1, "--no-reuse-rollout")
  support.succeed({ "grpo", "--resume", "--out", resumed, "--steps", 3 })
  lu.assertTrue(adapter_of(resumed) == adapter_of(out))
  lu.assertTrue(adapter_of(train("--steps", 3, "--kl-coef", 0.1, "--lora-base-dtype", "f32",
    "--lora-targets", "all-linear")) == adapter_of(out))
end

function T.test_tokenize_takes_the_template_of_an_adapter_as_the_other_commands_do()
  local adapter, data = support.temp_path(), support.temp_file(".jsonl", '{"prompt": "What?"}')
  rille.load(QWEN, { adapter = { rank = 1, alpha = 1 } }):save(adapter)
  fs.write(adapter .. "/chat_template.jinja", "So: {{ messages[0].content }}")
  local function ids_of(...)
    return json.decode(support.succeed({ "tokenize", "--data", data, ... }), "output").prompt_ids
  end
  local wanted = require("rille.text.tokenizer").load(QWEN):encode("So: What?")
  lu.assertEquals(ids_of("--model", QWEN, "--adapter", adapter), wanted)
  lu.assertEquals(ids_of("--model", adapter), wanted)
  os.remove(adapter .. "/tokenizer.json")
  lu.assertEquals(ids_of("--model", adapter), ids_of("--model", QWEN))
end

function T.test_ppo_adapts_its_critic_too()
  local out = support.temp_path()
  support.succeed({ "ppo", table.unpack(training.arguments(out, "--lora"), 2) })
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "logprob_gap"), { 0, 0 })
  local critic = rille.load(out .. "/critic", { head = "score", frozen = true })
  lu.assertEquals(#critic:parameters(), #rille.load(out .. "/model"):parameters() + 1)
  lu.assertTrue(critic:parameters()[2]:abs():max():item() > 0)
  for _, flags in ipairs({ { "--adapter", out .. "/model" },
    { "--lora", "--lora-rank", 2, "--critic-model", out .. "/critic" } }) do
    local further = support.temp_path()
    support.succeed({ "ppo",
      table.unpack(training.arguments(further, "--steps", 1, table.unpack(flags)), 2) })
    lu.assertEquals(json.read(further .. "/critic/adapter_config.json").r, 8)
  end
end

function T.test_the_rollout_features_work_with_it()
  local plain = adapter_of(train("--steps", 3, "--no-reuse-rollout"))
  local out, metrics = train("--steps", 3, "--reuse-rollout", "--prefix-cache")
  lu.assertEquals(metrics[3].logprob_gap, json.null)
  lu.assertTrue(adapter_of(out) == plain)
  for _, dtype in ipairs({ "f32", "bf16" }) do
    metrics = select(2, train("--mixed-precision", "--activation-dtype", dtype,
      "--no-reuse-rollout"))
    lu.assertEquals(metrics[2].logprob_gap, 0)
  end
  local gap = select(2, train("--quantized-rollout"))[2].logprob_gap
  lu.assertTrue(gap > 0 and gap < 0.5, gap)
end

function T.test_an_adapter_is_scored_exported_and_trained_further()
  local out, merged = train("--lora-targets", "q_proj,v_proj", "--lora-rank", 2),
    support.temp_path()
  local data = training.data({ { prompt = "Hi", completion = "there" } })
  local function logprobs(...)
    return training.output({ "score", "--data", data, "--model", ... })[1].logprobs
  end
  local adapted = logprobs(out .. "/model")
  lu.assertNotEquals(adapted, logprobs(QWEN))
  lu.assertEquals(logprobs(QWEN, "--adapter", out .. "/model"), adapted)
  support.succeed({ "export", out, "--out", merged })
  lu.assertTrue(fs.exists(merged .. "/model.safetensors"))
  lu.assertAlmostEquals(logprobs(merged), adapted, 1e-4)
  lu.assertEquals(json.read(out .. "/model/adapter_config.json").target_modules,
    { "q_proj", "v_proj" })
  local further, metrics = training.train("--model", out .. "/model", "--kl-coef", 0.1)
  lu.assertEquals(metrics[1].kl, 0)
  lu.assertTrue(metrics[2].kl > 0)
  lu.assertEquals(json.read(further .. "/model/adapter_config.json").r, 2)
  support.refuse(training.arguments(support.temp_path(), "--model", out .. "/model", "--lora"), 2,
    "is an adapter already")
end

function T.test_options_that_would_do_nothing_are_refused()
  local function refuse(part, ...)
    support.refuse(training.arguments(support.temp_path(), ...), 2, part)
  end
  refuse("--lora is not given", "--lora-rank", 4)
  refuse("cannot adapt lm_head; the model's layers have", "--lora", "--lora-targets", "lm_head")
  support.refuse({ "generate", "--model", QWEN, "--prompt", "Hi", "--lora" }, 2, "trains nothing")
end

return T
