-- Whole GRPO steps, each side in a process of its own, beside TRL.
local measure = require("tests.bench.measure")
local prompts = require("tests.bench.prompts")
local support = require("tests.support")

local GROUP_SIZE = 8
local WORKLOADS = {
  { name = "reason", prompts = { 64, 96 }, new_tokens = 96,
    variants = { {}, { "--no-reuse-rollout" }, { "--mixed-precision" },
      { "--quantized-rollout" } } },
  { name = "answer", prompts = { 224, 288 }, new_tokens = 16,
    variants = { {}, { "--no-reuse-rollout" } } },
}

-- The operations of a forward pass in the layers and in the head, and the number of weights.
local function arithmetic(config, workload)
  local width, layers = config.hidden_size, config.num_hidden_layers
  local key_width = width * config.num_key_value_heads // config.num_attention_heads
  local weights = layers * width * (2 * width + 2 * key_width + 3 * config.intermediate_size)
  local own, body, head = workload.new_tokens - 1, 0, 0
  for _, prompt in ipairs(workload.prompts) do
    local seen = prompt * (prompt + 1) / 2 + GROUP_SIZE * own * (prompt + (own + 1) / 2)
    body = body + 2 * weights * (prompt + GROUP_SIZE * own) + 4 * seen * width * layers
    head = head + 2 * config.vocab_size * width * GROUP_SIZE * workload.new_tokens
  end
  return { body = body, head = head, weights = weights + config.vocab_size * width }
end

-- The medians over the steps after the first. A run with further flags takes only three.
local function run_rille(options, workload, data, ...)
  local lines = measure.json_lines({ support.executable, "grpo", "--model", measure.MODEL, "--data",
    data,
    "--no-shuffle", "--no-chat-template", "--reward", "tests/bench/checksum.lua",
    "--prompts-per-step", #workload.prompts, "--group-size", GROUP_SIZE,
    "--min-new-tokens", workload.new_tokens, "--max-new-tokens", workload.new_tokens,
    "--steps", ... and 3 or options.steps, "--threads", options.threads, "--out",
    support.temp_path(),
    "--feature", "tests/bench/report_step.lua", ... })
  local result = { peak_memory = lines[#lines].peak_memory }
  for _, stage in ipairs({ "step", "rollout", "train", "update" }) do
    result[stage] = measure.typical(#lines - 1, function(i)
      return lines[i + 1][stage .. "_seconds"]
    end)
  end
  result.reuses = lines[#lines].logprob_gap == rille.json.null
  assert(lines[1].logprob_gap == 0 or ... == "--quantized-rollout", "logprob_gap is not 0")
  return result
end

local function run_trl(options, workload, data)
  local result = measure.json_lines({ options.python, "tests/peers/bench_trl.py", workload.name,
    data,
    options.peer_steps, "--threads", options.threads })[1]
  result.step = measure.median({ table.unpack(result.step_seconds, 2) })
  return result
end

local function gibibytes(result)
  return result and ("%.2f GiB"):format(result.peak_memory / 2 ^ 30)
end

local function add_rows(tables, machine, label, work, peak, own, trl)
  table.insert(tables.steps, { label, ("%.1f s"):format(own.step),
    trl and ("%.1f s"):format(trl.step), measure.times(trl and trl.step / own.step),
    gibibytes(own), gibibytes(trl) })
  local function stage(name, least, suffix)
    return ("%.2f s, %s%s"):format(own[name], measure.percent(least / own[name]), suffix or "")
  end
  -- The backward pass is twice a forward one, and computes the logits again.
  local forward = work.body + work.head
  local train = (own.reuses and 2 or 3) * forward + work.head
  table.insert(tables.stages, { label, ("%.0f"):format(peak / 1e9),
    ("%.2f"):format((forward + train) / 1e12), stage("step", (forward + train) / peak),
    stage("rollout", forward / peak), stage("train", train / peak),
    stage("update", 8 * 4 * work.weights / machine.bandwidth, " m") })
end

local function compare(options, machine, workload, tables)
  local folder = require("rille.hub").resolve(measure.MODEL)
  local tokenizer = require("rille.text.tokenizer").load(folder)
  local steps = math.max(options.steps, options.peer_steps)
  local data = support.temp_file(".jsonl", prompts.lines(tokenizer, workload.prompts, steps))
  local work = arithmetic(rille.json.read(folder .. "/config.json"), workload)
  local trl = options.python and select(2,
    measure.between_peaks("TRL on " .. workload.name, run_trl, options, workload, data))
  for _, flags in ipairs(workload.variants) do
    local label = ("`%s`"):format(table.concat({ workload.name, table.unpack(flags) }, " "))
    local peak, own = measure.between_peaks("rille on " .. label, run_rille, options, workload,
      data, table.unpack(flags))
    add_rows(tables, machine, label, work, peak, own, trl)
  end
  return trl and trl.launch_seconds
end

return function(options, machine)
  local tables, peer_launch = { steps = {}, stages = {} }, nil
  for _, workload in ipairs(WORKLOADS) do
    local launch = compare(options, machine, workload, tables)
    peer_launch = launch and math.min(peer_launch or launch, launch)
  end
  measure.print_table("A GRPO step",
    { "Workload", "rille", "TRL", "Ratio", "rille's memory", "TRL's" }, tables.steps)
  measure.print_table("Stages, as a share of the FMA peak or (m) of the read bandwidth",
    { "Workload", "Peak, GFLOP/s", "TFLOP", "Step", "Sampling", "Training", "AdamW" },
      tables.stages)
  local function launch(...)
    local arguments = { ... }
    return measure.typical(5, function() return measure.seconds(support.succeed, arguments) end)
  end
  local first_token = launch("generate", "--model", measure.MODEL, "--prompt", "Hello",
    "--max-new-tokens", 1,
    "--threads", options.threads)
  measure.print_table("Launch", { "Until", "rille", "TRL, to its first step", "Ratio" }, {
    { "the first sampled token", ("%.2f s"):format(first_token), peer_launch
      and ("%.1f s"):format(peer_launch),
      measure.times(peer_launch and peer_launch / first_token) },
    { "`rille -e return` ends", ("%.0f ms"):format(1000 * launch("-e", "return")) },
  })
end
