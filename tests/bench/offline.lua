-- An SFT step and a DPO step on real rows, each side in a process of its own, beside TRL.
local Encoder = require("rille.inputs.encoder")
local measure = require("tests.bench.measure")
local support = require("tests.support")
local training = require("tests.support.training")

local DATA = os.getenv("RILLE_TEST_DATA") or "../shared/data"
local LONGEST = 512

local function message(role, content)
  return { { role = role, content = content } }
end

-- `rewrite` gives a row in TRL's layout, which rille reads too, and `read` names how to encode it.
local WORKLOADS = {
  { trainer = "sft", file = "instructions/alpaca_style.json", batch = 8, read = "conversation",
    short = { prompt = message("user", "Hi"), completion = message("assistant", "Hello") },
    rewrite = function(given)
      return { prompt = message("user", given.prompt or given.messages[1].content),
        completion = message("assistant", given.completion or given.messages[2].content) }
    end },
  { trainer = "dpo", file = "preferences/pairs.json", batch = 3, read = "pair",
    short = { prompt = message("user", "Hi"), chosen = message("assistant", "Hello"),
      rejected = message("assistant", "No") },
    rewrite = function(given)
      return { prompt = given.prompt, chosen = given.chosen, rejected = given.rejected }
    end },
}

-- A first step of short rows, which is not timed; then the file's first rows that are not too long.
local function rows_of(workload, encoder)
  local dataset, rows, index = rille.data.open(DATA .. "/" .. workload.file), {}, 0
  for i = 1, workload.batch do
    rows[i] = workload.short
  end
  while #rows < 2 * workload.batch do
    index = index + 1
    local given, fits = dataset[workload.read](dataset, dataset:row(index)), true
    for _, sample in ipairs(encoder[workload.read](encoder, given, workload.file)) do
      fits = fits and #sample.prompt_ids + #sample.ids <= LONGEST
    end
    rows[#rows + 1] = fits and workload.rewrite(given) or nil
  end
  return training.data(rows)
end

local function run_rille(options, workload, data, ...)
  return measure.json_lines({ support.executable, workload.trainer, "--model", measure.MODEL,
    "--data", data, "--no-shuffle", "--batch-size", workload.batch, "--epochs", 1, "--threads",
    options.threads, "--out", support.temp_path(), "--feature", "tests/bench/report_step.lua",
    ... })[2]
end

local function run_trl(options, workload, data)
  local result = measure.json_lines({ options.python, "tests/peers/bench_trl_offline.py",
    workload.trainer, data, workload.batch, "--threads", options.threads })[1]
  return { step_seconds = result.step_seconds[2], loss = result.losses[2],
    peak_memory = result.peak_memory }
end

local function cell(format, result, field, unit)
  return result and format:format(result[field] / (unit or 1))
end

local function table_row(label, own, trl)
  return { ("`%s`"):format(label), own.tokens, cell("%.1f s", own, "step_seconds"),
    cell("%.1f s", trl, "step_seconds"), measure.times(trl and trl.step_seconds / own.step_seconds),
    cell("%.2f GiB", own, "peak_memory", 2 ^ 30), cell("%.2f GiB", trl, "peak_memory", 2 ^ 30),
    cell("%.4f", own, "loss"), cell("%.4f", trl, "loss") }
end

return function(options)
  if not rille.fs.is_folder(DATA) then
    return print(("\nSFT and DPO are skipped: %s is absent; set RILLE_TEST_DATA."):format(DATA))
  end
  local folder = require("rille.hub").resolve(measure.MODEL)
  local tokenizer = require("rille.text.tokenizer").load(folder)
  local encoder, rows = Encoder.new({ tokenizer = tokenizer, network = {} }, {}), {}
  for _, workload in ipairs(WORKLOADS) do
    local name, data = workload.trainer, rows_of(workload, encoder)
    local function timed(label, action, ...)
      return (select(2, measure.between_peaks(label, action, options, workload, data, ...)))
    end
    local trl = options.python and timed("TRL on " .. name, run_trl)
    rows[#rows + 1] = table_row(name, timed("rille on " .. name, run_rille), trl)
    rows[#rows + 1] = table_row(name .. " --lora", timed("rille with LoRA", run_rille, "--lora"))
  end
  measure.print_table("An SFT step and a DPO step", { "Trainer", "Tokens", "rille", "TRL", "Ratio",
    "rille's memory", "TRL's", "rille's loss", "TRL's" }, rows)
end
