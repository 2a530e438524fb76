-- Writes a checkpoint's model as a Hugging Face folder.
local checkpoints = require("rille.storage.checkpoints")
local cleanup = require("rille.cleanup")
local fs = require("rille.fs")
local inputs = require("rille.inputs")
local peft = require("rille.models.peft")
local rille = require("rille")
local terminal = require("rille.terminal")

local options = rille.command({
  name = "export",
  summary = "Writes a folder that transformers loads, with the source's config and tokenizer.",
  options = { {
    title = "Export",
    { name = "checkpoint", positional = true, required = true, metavar = "CHECKPOINT",
      help = "A checkpoint, a run (for its newest checkpoint) or a model's folder" },
    { name = "out", required = true, metavar = "FOLDER", help = "A new or empty folder" },
    { name = "model", metavar = "NAME", help = "An adapter's base, if not the one that it names" },
    { name = "merge", type = "boolean", default = true,
      help = "Adds a LoRA adapter to the weights; --no-merge writes the adapter alone" },
    inputs.device_option,
    table.unpack(inputs.export_options),
  } },
  hooks = {},
})

local source, out = options.checkpoint, options.out
if not fs.is_folder(source) then
  rille.errors.fail("%s: there is no such folder", source)
elseif fs.exists(out) and (not fs.is_folder(out) or #fs.list(out) > 0) then
  rille.errors.usage("--out %s already holds something; choose a new folder", out)
end
if not fs.exists(source .. "/config.json") and not peft.holds_adapter(source) then
  local saved = checkpoints.list(source)
  if #saved == 0 and not fs.is_folder(source .. "/policy") then
    rille.errors.fail("%s is not a checkpoint, a run with one, or a model's folder", source)
  end
  source = checkpoints.read(saved[#saved] or source).path .. "/policy"
end
inputs.use_device(options)
local model = rille.load(options.model or source,
  { frozen = true, head = "stored", adapter = options.model and source })
if not (options.merge or model.adapter) then
  rille.errors.usage("--no-merge needs an adapter, and %s is a whole model", source)
end
local _ <close> = cleanup(function(problem) -- or the next try would be refused
  for _, name in ipairs(problem and fs.is_folder(out) and fs.list(out) or {}) do
    fs.remove_tree(out .. "/" .. name)
  end
end)
model:save(out, { dtype = options.export_dtype, merge = options.merge })
terminal.note(("exported %s to %s"):format(source, out))
