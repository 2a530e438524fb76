-- Prints the log-probs of given completions, from the training pass.
local Prompts = require("rille.inputs.prompts")
local inputs = require("rille.inputs")
local json = require("rille.json")
local rille = require("rille")
local sharing = require("rille.parallel.sharing")
local terminal = require("rille.terminal")
local tokens = require("rille.train.tokens")

local options = rille.command({
  name = "score",
  summary = "For rows with prompt_ids and ids, or prompt and completion: a JSON line of logprobs.",
  options = {
    inputs.model_options, inputs.data_options, inputs.prompt_options,
    {
      title = "Scoring",
      { name = "temperature", type = "number", default = 1, min = 0,
        help = "Divides the logits; 0 counts as 1, as it does for greedy samples" },
      { name = "micro_batch_tokens", type = "integer", default = 1024, min = 1,
        help = "Tokens in one pass; it changes no result" },
    },
    inputs.device_options,
  },
  on_ranks = true,
  hooks = { "model", "nn", "op", "train.forward_passes" },
  check = require("rille.engine.options").check_temperature,
})

local dataset = inputs.dataset(options)
local model = inputs.model(options, true)
local prompts = Prompts.new(dataset, model.tokenizer, options, model.network.image_processor)

local function sample_of(row)
  local sample, where = prompts:tokens(row), dataset:where(row)
  local ids = row.ids ~= json.null and row.ids
    or model.tokenizer:encode(inputs.completion(dataset, row),
      { add_special_tokens = false, after = sample.prompt_ids[#sample.prompt_ids] })
  model:check_ids(sample.prompt_ids, where .. ": the prompt")
  require("rille.engine.image_tokens").check(model, sample, where .. ": the prompt")
  model:check_ids(ids, where .. ": the completion", #sample.prompt_ids)
  return { prompt_ids = sample.prompt_ids, images = sample.images, ids = ids }
end

dataset:check(function(row) sample_of(row) end)
inputs.by_chunks(dataset, 256, "scoring", function(rows)
  local samples = {}
  for i, row in ipairs(rows) do
    samples[i] = sample_of(row)
  end
  local lists = sharing.spread(samples, function(own) return tokens.score(model, own, options) end)
  for i, logprobs in ipairs(lists) do
    local line = json.object({ prompt_ids = samples[i].prompt_ids })
    line.ids = json.array(samples[i].ids)
    line.logprobs = json.array(logprobs)
    terminal.result(json.encode(line))
  end
end)
