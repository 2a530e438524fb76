local data = require("rille.data")
local device = require("rille.device")
local errors = require("rille.errors")
local tables = require("rille.tables")
local terminal = require("rille.terminal")

--- What most commands take: a model, a device, data and prompts. Each comes with its options.
---@class rille.inputs
local M = {}

---@type rille.OptionGroup
M.model_options = {
  title = "Model",
  { name = "model", required = true, metavar = "NAME",
    help = "A folder, or a name on the Hugging Face hub such as owner/name",
    known_as = { trl = "model_name_or_path", verl = "actor_rollout_ref.model.path" } },
  { name = "adapter", metavar = "NAME",
    help = "A LoRA adapter to put on it; an adapter that names its base can also be --model",
    known_as = { verl = "actor_rollout_ref.model.lora_adapter_path" } },
  { name = "offline", type = "boolean", per_launch = true,
    help = "Uses only what is in the cache" },
}

M.device_option = { name = "device", default = "cpu", metavar = "NAME",
  help = "Where the model runs: cpu, cuda or cuda:N; rille devices lists them",
  known_as = { verl = "trainer.device" } }

---@type rille.OptionGroup
M.device_options = {
  title = "Device",
  M.device_option,
  { name = "deterministic", type = "boolean",
    help = "On a GPU, gives the same bits in any batch and run, more slowly; the CPU always does",
    known_as = { trl = "full_determinism", mindspeed = "megatron_training.npu_deterministic" } },
  { name = "blocking_launches", type = "boolean", per_launch = true,
    help = "On a GPU, waits after each op, so that an error names its line; the CPU always does" },
  { name = "threads", type = "integer", min = 1, max = 1024, per_launch = true,
    help = "By default, as many as the processors that this process may use" },
}

---@type rille.OptionGroup
M.data_options = {
  title = "Data",
  { name = "data", required = true, metavar = "NAME",
    help = "A file, a folder, indexed data, a data set on the hub or a built-in task",
    known_as = { trl = "train_dataset", verl = "data.train_files" } },
  { name = "limit", type = "integer", min = 1, help = "Uses only the first N rows",
    known_as = { verl = "data.train_max_samples" } },
  { name = "prompt_key", metavar = "COLUMN",
    help = "The column of prompts, if not prompt, question or problem",
    known_as = { verl = "data.prompt_key" } },
}

---@type rille.OptionGroup
M.prompt_options = {
  title = "Prompts",
  { name = "system_prompt", metavar = "TEXT", help = "Goes before prompts that have none" },
  { name = "chat_template", metavar = "FILE", can_be_off = true,
    help = "A Jinja file, or JSON that holds one, in place of the model's template; with none, "
      .. "text is taken as it is",
    known_as = { trl = "chat_template_path" } },
  { name = "template_args", type = "map",
    help = "For the template, such as enable_thinking=false",
    known_as = { trl = "chat_template_kwargs", verl = "data.apply_chat_template_kwargs" } },
  { name = "min_pixels", type = "integer", min = 1, max = 1 << 26,
    help = "Enlarges images to this area; by default, the model's own limit" },
  { name = "max_pixels", type = "integer", min = 1, max = 1 << 26,
    help = "Shrinks images to this area; by default, the model's own limit" },
}

---@type rille.OptionGroup
M.length_options = {
  title = "Long prompts",
  { name = "max_prompt_tokens", type = "integer", min = 1,
    help = "Leaves out rows whose prompts are longer, and says how many",
    known_as = { verl = "data.max_prompt_length", mindspeed = "rl_config.max_prompt_length" } },
}

---@type rille.OptionGroup
M.export_options = {
  title = "Export",
  { name = "export_dtype", default = "f32", choices = { "f32", "bf16", "f16" },
    help = "Of the exported weights: f32 keeps every bit, bf16 rounds small updates away" },
}

--- Makes `--device` the current one.
---@param options table<string, any>
function M.use_device(options)
  local ok, problem = pcall(device.use, options.device)
  if not ok then
    errors.usage("--device: %s", problem)
  end
end

--- Makes `--device` the current one, and sets it up as the other options of devices say.
---@param options table<string, any>
function M.prepare_device(options)
  M.use_device(options)
  device.threads(options.threads)
  device.deterministic(options.deterministic)
  device.blocking(options.blocking_launches)
end

--- Chooses the device and loads `--model`.
---@param options table<string, any>
---@param frozen? boolean
---@param name? string In place of `--model`.
---@param more? rille.LoadOptions Further options of `rille.load`. `--adapter` goes only with
--- `--model`.
---@return rille.Model
function M.model(options, frozen, name, more)
  M.prepare_device(options)
  local how = { offline = options.offline, frozen = frozen, divided = true }
  how.adapter = not name and options.adapter or nil
  return require("rille.models").load(name or options.model, tables.merged(how, more))
end

--- Opens `--data`.
---@param options table<string, any>
---@param split? string If the name gives none.
---@return rille.Dataset
function M.dataset(options, split)
  return data.open(options.data, { limit = options.limit, prompt_key = options.prompt_key,
    answer_key = options.answer_key, split = split, offline = options.offline })
end

--- A row's completion, as text.
---@param dataset rille.Dataset
---@param row table
---@return string
function M.completion(dataset, row)
  local text = dataset:column(row, "completion")
  if type(text) ~= "string" then
    errors.fail("%s: completion must be a string", dataset:where(row))
  end
  return text
end

--- Goes through a data set some rows at a time, and shows progress.
---@param dataset rille.Dataset
---@param size integer
---@param label string
---@param action fun(rows: table[])
function M.by_chunks(dataset, size, label, action)
  local progress <close> = terminal.progress({ label = label, total = #dataset, unit = "rows" })
  for first = 1, #dataset, size do
    progress:update(first - 1)
    local rows = {}
    for index = first, math.min(first + size - 1, #dataset) do
      rows[#rows + 1] = dataset:row(index)
    end
    action(rows)
  end
end

return M
