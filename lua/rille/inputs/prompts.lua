local ImageReader = require("rille.images")
local engine_hooks = require("rille.engine.hooks")
local image_tokens = require("rille.engine.image_tokens")
local json = require("rille.json")
local template_file = require("rille.text.template_file")
local terminal = require("rille.terminal")

--- The prompts of a data set's rows, as token ids.
---@class rille.Prompts
---@field dataset rille.Dataset
---@field private options table<string, any>
---@field private encode function
---@field private reader rille.ImageReader
---@field private reads_images boolean
---@field private images table<table, rille.Image[]|false> By row, once its prompt has been read.
---@field private has_warned? boolean
local Prompts = {}
Prompts.__index = Prompts

local function template_args(options)
  return next(options.template_args or {}) and options.template_args or nil
end

--- The function that turns a prompt into token ids as a command's options say.
---@param options table<string, any>
---@param tokenizer rille.Tokenizer
---@return fun(prompt: string|table[], where: string, tools?: table[], row?: table): integer[]
function Prompts.encoder(options, tokenizer)
  local file = options.chat_template
  local source = file and template_file(file)
  return function(prompt, where, tools, row)
    local shape = {
      system_prompt = options.system_prompt, chat_template = source, template_name = file or nil,
      template_args = template_args(options), tools = tools,
    }
    return engine_hooks.prompt({ tokenizer = tokenizer, prompt = prompt, options = shape,
      row = row, where = where })
  end
end

--- The prompts of a data set, as a command's options shape them. The data set loses the rows that
--- are past `max_prompt_tokens`.
---@param dataset rille.Dataset
---@param tokenizer rille.Tokenizer
---@param options table<string, any>
---@param processor? rille.ImageProcessor The model's, if it reads images.
---@return rille.Prompts
function Prompts.new(dataset, tokenizer, options, processor)
  local self = setmetatable({
    dataset = dataset, options = options, encode = Prompts.encoder(options, tokenizer),
    reader = ImageReader.new(tokenizer, processor, options), reads_images = processor ~= nil,
    images = setmetatable({}, { __mode = "k" }),
  }, Prompts)
  dataset:use_tokenizer(tokenizer)
  local limit = options.max_prompt_tokens
  if limit then
    dataset:drop(("their prompts are longer than --max-prompt-tokens %d"):format(limit),
      function(row) return #self:ids(row) > limit end)
  end
  return self
end

--- A row's own `prompt_ids`, which beat its text unless `--prompt-key` names that.
---@private
function Prompts:given_ids(row)
  local options = self.options
  if row.prompt_ids == nil or row.prompt_ids == json.null or options.prompt_key then
    return nil
  end
  local shapes_text = options.system_prompt or options.chat_template or template_args(options)
  if shapes_text and not self.has_warned then
    self.has_warned = true
    terminal.warn(("%s: a row's prompt_ids are taken as they are, with no template or system "
      .. "prompt"):format(self.dataset:where(row)))
  end
  return row.prompt_ids
end

--- A row's prompt as token ids.
---@param row table
---@return integer[]
function Prompts:ids(row)
  local dataset, ids = self.dataset, self:given_ids(row)
  local where = dataset:where(row)
  local prompt, images = self.reader:mark(ids and "" or dataset:prompt(row), row, where)
  self.images[row] = images or false
  ids = ids or self.encode(prompt, where, dataset:tools(row), row)
  return ImageReader.place({ prompt_ids = ids }, images, where).prompt_ids
end

--- A row's `prompt_ids`, and its `images` if it has any.
---@param row table
---@param ids? integer[] In place of the row's own.
---@return { prompt_ids: integer[], images?: rille.Image[] }
function Prompts:tokens(row, ids)
  local own = (not ids or self.reads_images and self.images[row] == nil) and self:ids(row)
  return ImageReader.place({ prompt_ids = ids or own }, self.images[row] or nil,
    self.dataset:where(row))
end

--- A row as `model:generate` takes it, so that its samples can be scored by a reward.
---@param row table
---@param ids? integer[] In place of the row's own.
---@return rille.Prompt
function Prompts:of(row, ids)
  local prompt = self:tokens(row, ids) --[[@as table]]
  prompt.row, prompt.where, prompt.answer = row, self.dataset:where(row), self.dataset:answer(row)
  return prompt
end

local function size_of(value)
  return type(value) == "string" and #value or value and #json.encode(value) or 0
end

--- Finds a row that cannot be used, before any work is done. A token has at least one byte, so
--- without images only the first prompt and those long enough to overflow the context need to be
--- tokenized.
---@param model rille.Model
---@param reward? rille.Reward Must be able to use each row's answer.
function Prompts:check(model, reward)
  local dataset, first_length = self.dataset, nil
  dataset:check(function(row, where)
    local given = self:given_ids(row)
    if given or self.reads_images or not first_length
      or size_of(dataset:prompt(row)) + size_of(row.tools) + first_length >= model.context then
      local prompt = self:tokens(row)
      model:check_ids(prompt.prompt_ids, where .. ": the prompt")
      image_tokens.check(model, prompt, where .. ": the prompt")
      first_length = first_length or not given and #prompt.prompt_ids
    end
    local answer = dataset:answer(row)
    if reward then
      reward:check_answer(answer, row, where)
    end
  end)
end

return Prompts
