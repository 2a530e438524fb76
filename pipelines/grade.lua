-- Prints the reward of given completions, with no model.
local errors = require("rille.errors")
local inputs = require("rille.inputs")
local json = require("rille.json")
local reward_options = require("rille.rewards.options")
local rewards = require("rille.rewards")
local rille = require("rille")
local terminal = require("rille.terminal")

local options = rille.command({
  name = "grade",
  summary = "For rows with completion and answer: a JSON line with reward, null if it is unscored.",
  options = {
    reward_options.group, inputs.data_options,
    { title = "Reward models and local judges",
      { name = "offline", type = "boolean", help = "Uses only models in the cache" },
      table.unpack(inputs.device_options) },
  },
  hooks = {},
})

local dataset = inputs.dataset(options)
local reward = rewards.for_command(options, dataset)

local function group_of(row)
  local where = dataset:where(row)
  local sample = { text = inputs.completion(dataset, row), answer = dataset:answer(row), row = row }
  for _, name in ipairs({ "finish", "ids", "prompt_ids", "logprobs", "mask", "tool_rounds" }) do
    sample[name] = row[name] ~= json.null and row[name] or nil
  end
  sample.finish = sample.finish or "stop"
  if sample.finish ~= "stop" and sample.finish ~= "length" then
    errors.fail('%s: finish must be "stop" or "length", not %s', where, json.encode(sample.finish))
  end
  reward:check_answer(sample.answer, row, where)
  return { row = row, where = where, prompt_ids = sample.prompt_ids, samples = { sample } }
end

dataset:check(function(row) group_of(row) end)
inputs.by_chunks(dataset, 256, "grading", function(rows)
  local groups = {}
  for i, row in ipairs(rows) do
    groups[i] = group_of(row)
  end
  reward:score(groups)
  for _, group in ipairs(groups) do
    local sample = group.samples[1]
    local line = { reward = sample.reward or json.null, reward_parts = sample.reward_parts }
    terminal.result(json.encode(line))
  end
end)
