-- Samples for each row, grades the samples, and prints the mean reward and pass@k.
local Prompts = require("rille.inputs.prompts")
local engine_options = require("rille.engine.options")
local grading = require("rille.rl.grading")
local inputs = require("rille.inputs")
local json = require("rille.json")
local reward_options = require("rille.rewards.options")
local rewards = require("rille.rewards")
local rille = require("rille")
local sampling = require("rille.rl.sampling")

local options = rille.command({
  name = "eval",
  summary = "Prints a JSON line with mean@k and pass@k. A built-in task gives its held-out rows.",
  options = {
    inputs.model_options, inputs.data_options, inputs.prompt_options, inputs.length_options,
    reward_options.group, engine_options.sampling, grading.options, sampling.seed_options,
    engine_options.batching, inputs.device_options,
  },
  on_ranks = true,
  hooks = { "engine", "model", "nn", "op" },
  check = function(values)
    return engine_options.check(values) or grading.check(values, values.group_size, "--group-size")
  end,
})

local dataset = inputs.dataset(options, "test")
local reward = rewards.for_command(options, dataset)
local model = inputs.model(options, true)
local prompts = Prompts.new(dataset, model.tokenizer, options, model.network.image_processor)
prompts:check(model, reward)

local result = grading.measure(model, prompts, options, function(groups) reward:score(groups) end)
print(json.encode(result))
