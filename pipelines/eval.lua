-- Samples for each row, grades the samples, and prints the mean reward.
local engine_options = require("rille.engine.options")
local inputs = require("rille.rl.inputs")
local json = require("rille.json")
local metrics = require("rille.rl.metrics")
local rille = require("rille")
local sampling = require("rille.rl.sampling")

local options = rille.command({
  name = "eval",
  summary = "Prints a JSON line with the mean reward. A built-in task gives its held-out rows.",
  options = { inputs.model_options, inputs.data_options, inputs.prompt_options, inputs.reward_options,
    engine_options.sampling, sampling.seed_options, engine_options.batching, inputs.device_options },
  hooks = { "engine", "model", "op" },
  check = function(given) return inputs.check(given) or engine_options.check(given) end,
})

local dataset = inputs.dataset(options, "test")
local reward = inputs.reward(options, dataset, function(row) return row.prompt_ids or dataset:prompt(row) end)
local summary = metrics.summary()
sampling.each_group(inputs.model(options, true), dataset, options, function(groups)
  reward:score(groups)
  summary:add(groups)
end)
local result = summary:means()
result.rows, result.samples = #dataset, summary.samples
print(json.encode(result))
