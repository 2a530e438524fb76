-- One prompt of 128 tokens, then 32 new tokens for each of 1 or 16 samples, beside llama.cpp.
local hooks = require("rille.hooks")
local measure = require("tests.bench.measure")
local now = require("rille.host.system").now
local prompts = require("tests.bench.prompts")

local NEW_TOKENS, REPEATS = 32, 3

-- Each is compared with the better of llama.cpp's precisions that take the same bytes a weight.
local PRECISIONS = {
  { name = "f32", peers = { "f32" } },
  { name = "bf16", peers = { "f16", "bf16" }, feature = "features/memory/mixed_precision.lua" },
  { name = "int8", peers = { "q8_0" }, feature = "features/rollout/quantized_rollout.lua" },
}
local COLUMNS = { "prefill", "decode_1", "decode_16" }

-- Tokens a second in the first pass, which feeds the prompt, and in all that follow.
local function rates(model, ids, samples)
  local ends = {}
  hooks.apply("stopwatch", function(patcher)
    patcher:wrap("engine.sample", function(inner, ...)
      local drawn = inner(...)
      ends[#ends + 1] = now()
      return drawn
    end, { keeps_tensors = false })
  end)
  local started, tokens = now(), NEW_TOKENS + 1
  model:generate({ ids }, { group_size = samples, min_new_tokens = tokens,
    max_new_tokens = tokens })
  local finished = now()
  hooks.undo("stopwatch")
  return #ids / (ends[1] - started), samples * NEW_TOKENS / (finished - ends[1])
end

local function note(results, name, rates_by_column)
  results[name] = results[name] or { prefill = {}, decode_1 = {}, decode_16 = {} }
  for _, column in ipairs(COLUMNS) do
    table.insert(results[name][column], rates_by_column[column])
  end
end

local function measure_rille(model, precision, results)
  local ids = model.tokenizer:encode(prompts.text(model.tokenizer, 128, 1))
  hooks.apply("precision", function(patcher)
    return precision.feature and dofile(precision.feature).patch(patcher, { quantize_head = true })
  end)
  model:generate({ ids }, { max_new_tokens = 1 }) -- makes the narrow weights
  local prefill, decode_1 = rates(model, ids, 1)
  note(results, precision.name,
    { prefill = prefill, decode_1 = decode_1, decode_16 = select(2, rates(model, ids, 16)) })
  hooks.undo("precision")
end

-- The two sides take turns, since the bandwidth of a shared machine changes from minute to minute.
local function measure_both(options)
  local model = rille.load(measure.MODEL, { frozen = true })
  local own, peer = {}, options.llama_cpp and {}
  for _ = 1, REPEATS do
    for _, precision in ipairs(PRECISIONS) do
      measure_rille(model, precision, own)
      for _, line in ipairs(peer and measure.json_lines({ options.python,
        "tests/peers/bench_llama_cpp.py", options.llama_cpp, "--threads", options.threads,
        "--precisions", table.unpack(precision.peers) }) or {}) do
        note(peer, line.precision, line)
      end
    end
  end
  return { own, peer }
end

local function best_of(results, names, column)
  local best
  for _, name in ipairs(results and names or {}) do
    best = math.max(best or 0, measure.median(results[name][column]))
  end
  return best
end

return function(options)
  local _, sides = measure.between_peaks("sampling", measure_both, options)
  local own, peer = sides[1], sides[2]
  local rows = {}
  for _, precision in ipairs(PRECISIONS) do
    local row = { precision.name }
    for _, column in ipairs(COLUMNS) do
      local ours, theirs = best_of(own, { precision.name }, column), best_of(peer, precision.peers,
        column)
      row[#row + 1] = ("%.0f"):format(ours)
        .. (theirs and (" against %.0f: %s"):format(theirs, measure.times(ours / theirs)) or "")
    end
    local best = best_of(peer, { "f32", "f16", "bf16", "q8_0" }, "decode_16")
    row[#row + 1] = measure.times(best and best_of(own, { precision.name }, "decode_16") / best)
    rows[#rows + 1] = row
  end
  measure.print_table("Sampling, in tokens a second, against llama.cpp at the same bytes a weight",
    { "Weights", "Prefill", "Decode, 1 sample", "Decode, 16 samples",
      "16 samples, against its best" }, rows)
end
