-- Ten times the prompts, the group size or the completion length, against the arithmetic that
-- takes. The model is small and random, so that any cost which is not arithmetic stands out.
local Config = require("rille.models.config")
local llama = require("rille.models.families.llama")
local measure = require("tests.bench.measure")
local support = require("tests.support")

local WIDTH, INNER, LAYERS, VOCABULARY, PROMPT = 256, 768, 4, 4096, 32
local BASE = { prompts = 2, group = 8, length = 48 }

local function make_model()
  local source = require("rille.hub").resolve(measure.MODEL)
  local folder, entries = support.temp_path(), {}
  local config = { model_type = "llama", hidden_size = WIDTH, intermediate_size = INNER,
    vocab_size = VOCABULARY,
    num_hidden_layers = LAYERS, num_attention_heads = 4, tie_word_embeddings = true,
    eos_token_id = 2 }
  local network = llama(Config.new(config, "config.json"))
  for i, weight in ipairs(rille.nn.parameters(network)) do
    entries[i] = { name = weight.name, tensor = rille.randn(weight.shape) * 0.05 }
  end
  rille.safetensors.write(folder .. "/model.safetensors", entries)
  support.write(folder .. "/config.json", rille.json.encode(config))
  support.write(folder .. "/tokenizer.json", support.read(source .. "/tokenizer.json"))
  return folder
end

local function operations(size)
  local weights, own = LAYERS * WIDTH * (4 * WIDTH + 3 * INNER), size.length - 1
  local seen = PROMPT * (PROMPT + 1) / 2 + size.group * own * (PROMPT + (own + 1) / 2)
  return size.prompts * (2 * weights * (PROMPT + size.group * own) + 4 * seen * WIDTH * LAYERS
    + 2 * VOCABULARY * WIDTH * size.group * size.length)
end

local function run(options, model, data, size)
  local lines = measure.json_lines({ "taskset", "-c", options.processors or "0-1023",
    support.executable, "grpo", "--model", model, "--data", data,
    "--reward", "tests/bench/checksum.lua", "--prompts-per-step", size.prompts, "--group-size",
    size.group,
    "--min-new-tokens", size.length, "--max-new-tokens", size.length, "--steps", 4, "--threads",
    options.threads,
    "--out", support.temp_path(), "--feature", "tests/bench/report_step.lua" })
  return measure.typical(3, function(i) return lines[i + 1].step_seconds end), lines[4].peak_memory
end

return function(options)
  local model, lines, rows = make_model(), {}, {}
  for i = 1, 100 do
    local ids = (rille.rand(PROMPT) * VOCABULARY):to("i32")
    lines[i] = rille.json.encode({ prompt_ids = ids:to_list() })
  end
  local data = support.temp_file(".jsonl", table.concat(lines, "\n"))
  local seconds, memory = run(options, model, data, BASE)
  for _, key in ipairs({ "prompts", "group", "length" }) do
    local size = setmetatable({ [key] = 10 * BASE[key] }, { __index = BASE })
    local more_seconds, more_memory = run(options, model, data, size)
    rows[#rows + 1] = { key, measure.times(operations(size) / operations(BASE)),
      measure.times(more_seconds / seconds), measure.times(more_memory / memory) }
  end
  measure.print_table("Ten times the work", { "Ten times the", "Arithmetic", "Time",
    "Peak memory" }, rows)
  local one = run({ threads = 1, processors = "0" }, model, data, BASE)
  local crowded = run({ threads = 4, processors = "0" }, model, data, BASE)
  print(("\nFour threads on one processor take %s the time of one.")
    :format(measure.times(crowded / one)))
end
