local data = require("rille.data")
local device = require("rille.device")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- What most commands take: a model, data, prompts and a reward. Each comes with its options.
---@class rille.rl.inputs
local M = {}

---@type rille.OptionGroup
M.model_options = {
  title = "Model",
  { name = "model", required = true, metavar = "NAME",
    help = "A folder, or a name on the Hugging Face hub such as owner/name" },
  { name = "offline", type = "boolean", per_launch = true, help = "Uses only models in the cache" },
}

---@type rille.OptionGroup
M.device_options = {
  title = "Device",
  { name = "device", default = "cpu", metavar = "NAME", help = "See rille devices" },
  { name = "threads", type = "integer", min = 1, max = 1024, per_launch = true,
    help = "By default, as many as the processors that this process may use" },
}

---@type rille.OptionGroup
M.data_options = {
  title = "Data",
  { name = "data", metavar = "FILE", help = "A JSON Lines or JSON file, or a built-in task" },
  { name = "limit", type = "integer", min = 1, help = "Uses only the first N rows" },
  { name = "prompt_key", metavar = "COLUMN", help = "If not prompt, question or problem" },
}

---@type rille.OptionGroup
M.prompt_options = {
  title = "Prompts",
  { name = "system_prompt", metavar = "TEXT", help = "Goes before prompts that have none" },
  { name = "chat_template", metavar = "FILE", can_be_off = true,
    help = "A Jinja file in place of the model's template; --no-chat-template takes text as it is" },
  { name = "template_args", type = "map", help = "For the template, such as enable_thinking=false" },
}

---@type rille.OptionGroup
M.reward_options = {
  title = "Reward",
  { name = "reward", metavar = "NAME", help = "A built-in reward or a Lua file; a task has its own" },
  { name = "answer_key", metavar = "COLUMN", help = "The column of answers, if not answer" },
}

--- Refuses a command line without `--data`.
---@param options table<string, any>
---@return string? problem
function M.check(options)
  return not options.data and "--data is required: a file, or a task such as arithmetic" or nil
end

--- Chooses the device and loads `--model`.
---@param options table<string, any>
---@param frozen? boolean
---@return rille.Model
function M.model(options, frozen)
  local ok, problem = pcall(device.use, options.device)
  if not ok then
    errors.usage("--device: %s", problem)
  end
  device.threads(options.threads)
  return require("rille.models").load(options.model, { offline = options.offline, frozen = frozen })
end

--- Opens `--data`.
---@param options table<string, any>
---@param split? string Of a built-in task whose name gives none.
---@return rille.Dataset
function M.dataset(options, split)
  return data.open(options.data, { limit = options.limit, prompt_key = options.prompt_key,
    answer_key = options.answer_key, split = split })
end

--- Loads `--reward`, or the task's own, and checks that it can use every row's answer.
---@param options table<string, any>
---@param dataset rille.Dataset
---@param check_row? fun(row: table) A further check of each row.
---@return rille.Reward
function M.reward(options, dataset, check_row)
  local rewards = require("rille.rewards")
  local reward = rewards.load(options.reward or dataset.default_reward
    or errors.usage("--reward is required: a Lua file, or one of %s", table.concat(rewards.names(), ", ")))
  dataset:check(function(row, where)
    reward:check_answer(dataset:answer(row), row, where)
    return check_row and check_row(row)
  end)
  return reward
end

--- The function that turns a prompt into token ids as the options say.
---@param options table<string, any>
---@param tokenizer rille.Tokenizer
---@return fun(prompt: string|table[], where?: string, tools?: table[]): integer[]
function M.encoder(options, tokenizer)
  local file = options.chat_template
  local source = file and fs.read(file)
  local args = options.template_args and next(options.template_args) and options.template_args
  return function(prompt, where, tools)
    local ok, result = pcall(tokenizer.encode_prompt, tokenizer, prompt, {
      system_prompt = options.system_prompt, chat_template = source, template_name = file or nil,
      template_args = args or nil, tools = tools })
    return ok and result or errors.fail("%s%s", where and where .. ": " or "", result)
  end
end

--- A row's prompt as token ids: its `prompt_ids`, if it has them.
---@param dataset rille.Dataset
---@param row table
---@param encode function From `encoder`.
---@return integer[]
function M.prompt_ids(dataset, row, encode)
  if row.prompt_ids ~= nil then
    return row.prompt_ids
  end
  return encode(dataset:prompt(row), dataset:where(row), json.is_array(row.tools) and row.tools or nil)
end

--- Goes through a data set some rows at a time, and shows progress.
---@param dataset rille.Dataset
---@param size integer
---@param label string
---@param action fun(rows: table[])
function M.by_chunks(dataset, size, label, action)
  local progress <close> = require("rille.run.terminal").progress({ label = label, total = #dataset, unit = "rows" })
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
