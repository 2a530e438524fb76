-- Prints the reward of given completions, with no model.
local errors = require("rille.errors")
local inputs = require("rille.rl.inputs")
local json = require("rille.json")
local rille = require("rille")
local terminal = require("rille.run.terminal")

local options = rille.command({
  name = "grade",
  summary = "For rows with completion and answer: a JSON line with reward, which is null if unscored.",
  options = { inputs.reward_options, { title = "Data", inputs.data_options[1], inputs.data_options[2] } },
  hooks = {},
  check = inputs.check,
})

local dataset = inputs.dataset(options)
local reward = inputs.reward(options, dataset, function(row)
  if type(dataset:column(row, "completion")) ~= "string" then
    errors.fail("%s: completion must be a string", dataset:where(row))
  end
end)

inputs.by_chunks(dataset, 256, "grading", function(rows)
  local groups = {}
  for i, row in ipairs(rows) do
    local sample = { text = row.completion, finish = row.finish or "stop", ids = row.ids,
      prompt_ids = row.prompt_ids, answer = dataset:answer(row), row = row }
    groups[i] = { row = row, where = dataset:where(row), samples = { sample } }
  end
  reward:score(groups)
  terminal.status("")
  for _, group in ipairs(groups) do
    local sample = group.samples[1]
    print(json.encode({ reward = sample.reward or json.null, reward_parts = sample.reward_parts }))
  end
end)
