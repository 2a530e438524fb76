local errors = require("rille.errors")
local jinja = require("rille.text.jinja")
local json = require("rille.json")

--- Chooses a model's chat template, and gives it what transformers would.
---@class rille.text.chat
local M = {}

---@class rille.ChatOptions
---@field add_generation_prompt? boolean Ends with the start of the assistant's turn.
---@field tools? table[] JSON schemas of functions.
---@field template? string Jinja source, in place of the model's.
---@field template_name? string Names `template` in failures. Alone, it picks one of the model's.
---@field args? table<string, any> More variables, such as `enable_thinking`.

--- The template last used, which is nearly always the next one too.
---@type { template?: rille.TemplateSource, render?: fun(variables: table): string }
local latest = {}

---@param template rille.TemplateSource
---@return fun(variables: table): string
local function renderer_of(template)
  local known = latest.template
  if not known or known.source ~= template.source or known.origin ~= template.origin then
    latest = { template = template, render = jinja.compile(template.source, template.origin) }
  end
  return latest.render
end

---@param tokenizer rille.Tokenizer
---@param options rille.ChatOptions
---@return rille.TemplateSource
local function choose_template(tokenizer, options)
  if options.template then
    return { source = options.template, origin = options.template_name or "chat template" }
  end
  local templates = tokenizer.config.templates
  if not next(templates) then
    errors.fail("%s has no chat template, which a list of messages needs", tokenizer.folder)
  end
  local usual = options.tools and templates.tool_use and "tool_use" or "default"
  local name = options.template_name or usual
  local names = table.concat(json.keys(templates), ", ")
  return templates[name]
    or errors.fail("%s has no chat template named %s, only %s", tokenizer.folder, name, names)
end

--- Copies a message as transformers prepares it: without its null fields, and with its reasoning
--- under both of the names that templates read.
---@param message any
---@param position integer
---@return table
local function prepare_message(message, position)
  if not json.is_object(message) or type(message.role) ~= "string" then
    errors.fail('message %d must be an object with a string "role"', position)
  end
  local fields = json.object()
  for _, key in ipairs(json.keys(message)) do
    if message[key] ~= json.null then
      fields[key] = message[key]
    end
  end
  -- Many templates would print nothing for it, and so hide a misnamed field.
  if fields.content == nil and fields.role ~= "assistant" and not fields.tools then
    errors.fail('message %d has no "content"', position)
  end
  local reasoning = fields.reasoning_content or fields.thinking or fields.reasoning
  if reasoning then
    fields.thinking, fields.reasoning_content = fields.thinking or reasoning, reasoning
  end
  return fields
end

--- The text of a conversation.
---@param tokenizer rille.Tokenizer
---@param messages table[]
---@param options rille.ChatOptions
---@return string
function M.render(tokenizer, messages, options)
  local render = renderer_of(choose_template(tokenizer, options))
  if not json.is_array(messages) or #messages == 0 then
    errors.fail("a chat must be a list of one or more messages")
  elseif options.tools and not json.is_array(options.tools) then
    errors.fail("tools must be a list")
  end
  ---@type table<string, any>
  local variables = { documents = json.null }
  for name, token in pairs(tokenizer.config.special_tokens) do
    variables[name] = token
  end
  for name, value in pairs(options.args or {}) do
    variables[name] = value
  end
  local prepared = {}
  for i, message in ipairs(messages) do
    prepared[i] = prepare_message(message, i)
  end
  for _, name in ipairs({ "messages", "tools", "add_generation_prompt" }) do
    if variables[name] ~= nil then
      errors.fail("a template argument cannot be named %s", name)
    end
  end
  variables.messages, variables.tools = prepared, options.tools or json.null
  variables.add_generation_prompt = options.add_generation_prompt or false
  return render(variables)
end

return M
