-- Samples completions of one prompt, or of each row of a data set.
local ImageReader = require("rille.images")
local Prompts = require("rille.inputs.prompts")
local engine_options = require("rille.engine.options")
local inputs = require("rille.inputs")
local json = require("rille.json")
local rille = require("rille")
local sampling = require("rille.rl.sampling")
local sharing = require("rille.parallel.sharing")
local terminal = require("rille.terminal")

local PRINTED = { "prompt_ids", "ids", "text", "logprobs", "finish", "mask", "messages",
  "tool_rounds", "tool_error", "turn_rewards" }

local options = rille.command({
  name = "generate",
  summary = "Prints the completion of --prompt, or a JSON line for each sample of --data's rows.",
  options = {
    inputs.model_options,
    {
      title = "Input",
      { name = "prompt", metavar = "TEXT", help = "One prompt" },
      { name = "image", type = "list", metavar = "FILE", help = "An image that goes with it" },
      { name = "data", metavar = "FILE", help = "Or the rows of a file or a built-in task" },
      table.unpack(inputs.data_options, 2),
    },
    inputs.prompt_options, engine_options.sampling, sampling.seed_options, engine_options.batching,
    inputs.device_options,
  },
  on_ranks = true,
  hooks = { "engine", "model", "nn", "op" },
  check = function(given)
    if (given.prompt == nil) == (given.data == nil) then
      return "give either --prompt or --data"
    elseif given.prompt and (given.limit or given.prompt_key) then
      return "--limit and --prompt-key go with --data, not with --prompt"
    elseif given.data and (given.image or {})[1] then
      return "--image goes with --prompt; rows give theirs in a column, image or images"
    end
    return engine_options.check(given)
  end,
})

if options.prompt then
  local model = inputs.model(options, true)
  local row = { prompt = options.prompt, images = (options.image or {})[1] and options.image }
  local processor = model.network.image_processor
  if row.images and not processor then
    rille.errors.usage("--image: %s reads only text", options.model)
  end
  local reader = ImageReader.new(model.tokenizer, processor, options)
  local text, images = reader:mark(options.prompt, row, "--prompt")
  local ids = Prompts.encoder(options, model.tokenizer)(text, "--prompt", nil, row)
  local prompt = reader.place({ prompt_ids = ids, row = row, where = "--prompt" }, images,
    "--prompt")
  local on_terminal = require("rille.host.system").is_terminal(1)
  local groups = sharing.sample({ prompt }, {}, function(own)
    return model:generate(own, engine_options.from(options))
  end)
  for i, sample in ipairs(groups[1].samples) do
    if options.group_size > 1 then
      print(("--- sample %d ---"):format(i))
    end
    print(on_terminal and terminal.plain_lines(sample.text) or sample.text)
  end
  return
end

local dataset = inputs.dataset(options)
local model = inputs.model(options, true)
local prompts = Prompts.new(dataset, model.tokenizer, options, model.network.image_processor)
prompts:check(model)
sampling.each_group(model, prompts, options, function(groups)
  for _, group in ipairs(groups) do
    for _, sample in ipairs(group.samples) do
      local line = json.object()
      for _, name in ipairs(PRINTED) do
        line[name] = sample[name]
      end
      line.images = ImageReader.paths(sample.images)
      terminal.result(json.encode(line))
    end
  end
end)
