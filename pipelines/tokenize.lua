-- Prints the token ids of each row's prompt, as training would see them.
local Prompts = require("rille.inputs.prompts")
local hub = require("rille.hub")
local inputs = require("rille.inputs")
local json = require("rille.json")
local loading = require("rille.models.loading")
local rille = require("rille")
local terminal = require("rille.terminal")

local options = rille.command({
  name = "tokenize",
  summary = "Prints a JSON line with prompt_ids for each row.",
  options = { inputs.model_options, inputs.data_options, inputs.prompt_options },
  hooks = {},
})

local dataset = inputs.dataset(options)
local name, adapter = loading.find_adapter(options.model, options.adapter, options.offline)
local folder = hub.resolve(name, { offline = options.offline, weights = false })
local tokenizer = require("rille.text.tokenizer").load(loading.tokenizer_folder(folder, adapter))
local prompts = Prompts.new(dataset, tokenizer, options,
  require("rille.models.image_processor").in_folder(folder))
for index = 1, #dataset do
  terminal.result(json.encode({ prompt_ids = prompts:ids(dataset:row(index)) }))
end
