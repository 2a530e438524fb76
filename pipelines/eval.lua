-- Samples for each row, grades the samples, and prints the mean reward.
local Prompts = require("rille.rl.prompts")
local engine_options = require("rille.engine.options")
local inputs = require("rille.rl.inputs")
local json = require("rille.json")
local metrics = require("rille.rl.metrics")
local rille = require("rille")
local sampling = require("rille.rl.sampling")

local options = rille.command({
  name = "eval",
  summary = "Prints a JSON line with the mean reward. A built-in task gives its held-out rows.",
  options = {
    inputs.model_options, inputs.data_options, inputs.prompt_options, inputs.reward_options,
    engine_options.sampling, sampling.seed_options, engine_options.batching, inputs.device_options,
  },
  hooks = { "engine", "model", "op" },
  check = engine_options.check,
})

local dataset = inputs.dataset(options, "test")
local reward = inputs.reward(options, dataset)
local model = inputs.model(options, true)
local prompts = Prompts.new(dataset, model.tokenizer, options)
prompts:check(model, reward)

local summary = metrics.summary()
sampling.each_group(model, prompts, options, function(groups)
  reward:score(groups)
  summary:add(groups)
end)
local result = summary:means()
result.rows = #dataset
result.samples = summary.samples
print(json.encode(result))
