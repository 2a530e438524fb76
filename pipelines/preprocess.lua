-- Tokenizes a data set into indexed data, as a MindSpeed-RL datasets/*.yaml file says.
local Schema = require("rille.options.schema")
local data = require("rille.data")
local fs = require("rille.fs")
local hub = require("rille.hub")
local json = require("rille.json")
local preprocess = require("rille.data.preprocess")
local rille = require("rille")
local settings = require("rille.options.settings")
local terminal = require("rille.terminal")

local FILES = {
  title = "Files",
  { name = "config", positional = true, metavar = "FILE.yaml",
    help = "Gives any of these options; a flag beats it" },
  { name = "input", metavar = "NAME", help = "The data, in any form that --data takes elsewhere" },
  { name = "tokenizer_name_or_path", metavar = "NAME",
    help = "The folder of the model that will be trained, or its name on the hub" },
  { name = "output_prefix", metavar = "PREFIX",
    help = "Begins the files' paths, and is what trainers take as --data" },
  { name = "offline", type = "boolean", help = "Uses only what is in the cache" },
}

local ROWS = {
  title = "Rows",
  { name = "handler_name", metavar = "NAME", choices = preprocess.handler_names,
    help = "What is read of a row, and what is written" },
  { name = "map_keys", type = "map", metavar = "ROLE=COLUMN",
    help = "Where a role is found; with no column, the role is off" },
  { name = "dataset_additional_keys", type = "list", metavar = "COLUMN",
    help = "Is kept beside a prompt; labels stands for the response" },
  { name = "prompt_type", default = "empty", metavar = "NAME", help = "The template" },
  { name = "prompt_type_path", metavar = "FILE.json", help = "Templates in place of rille's" },
  { name = "enable_thinking", type = "boolean",
    help = "With qwen3, an empty think block begins the reply, and does not end the prompt" },
  { name = "seq_length", type = "integer", min = 2, max = 1 << 24,
    help = "Leaves out rows of N tokens or more" },
  { name = "pack", type = "boolean", help = "Fills rows of --seq-length with several samples" },
  { name = "append_eod", type = "boolean", help = "Adds an end-of-text token to each sequence" },
  { name = "placeholder_token", default = "ки", help = "Ends each step, for process rewards" },
  { name = "tokenizer_type", default = "HuggingFaceTokenizer", metavar = "NAME",
    choices = { "HuggingFaceTokenizer", "PretrainedFromHF" }, help = "Both mean tokenizer.json" },
  { name = "log_interval", type = "integer", default = 100, min = 1,
    help = "Rows between updates of the progress" },
  { name = "workers", type = "integer", default = 1, min = 1,
    help = "Is read for MindSpeed-RL's files; the work is done by one process" },
}

local options, command = rille.command({
  name = "preprocess",
  summary = "Writes a data set's tokens as .bin and .idx files, which every trainer reads.",
  options = { FILES, ROWS },
  hooks = {},
})
if options.config then
  local file = settings.recipe(options.config, "preprocess").layer
  options = settings.resolve(command.plan.schema, { file, table.unpack(command.layers) })
end
for _, name in ipairs({ "input", "tokenizer_name_or_path", "output_prefix", "handler_name" }) do
  if not options[name] then
    rille.errors.usage("%s is required, as a flag or in a config", Schema.flag(name))
  end
end
local out_folder = fs.parent(options.output_prefix .. "_")
if not fs.is_folder(out_folder) then
  rille.errors.usage("--output-prefix: there is no folder %s", out_folder)
elseif options.workers > 1 then
  terminal.note(("workers is %d, but rille preprocesses in one process"):format(options.workers))
end

local dataset = data.open(options.input, { offline = options.offline })
local model = hub.resolve(options.tokenizer_name_or_path,
  { offline = options.offline, weights = false })
print(json.encode(preprocess.run(dataset, require("rille.text.tokenizer").load(model), options)))
