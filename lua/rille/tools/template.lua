local errors = require("rille.errors")
local json = require("rille.json")
local tables = require("rille.tables")
local unicode = require("rille.unicode")

--- What a chat template writes between two replies of the model, as token ids.
---
--- The real conversation is never rendered again: a template may rewrite earlier turns, and text
--- need not encode to the ids that were drawn. The new messages are rendered after a stand-in
--- reply, and only what follows that is taken.
---@class rille.tools.Template
---@field private tokenizer rille.Tokenizer
---@field private options? rille.ChatOptions Absent if there is no template.
---@field private name string
---@field private specials string[]
local Template = {}
Template.__index = Template

local REPLY = "rille-stand-in-reply"
--- A noncharacter. Put inside a special token's text, it marks where to encode the parts apart.
local SPLIT = "\u{FDD0}"

--- The template that a command's options choose.
---@param tokenizer rille.Tokenizer
---@param config table<string, any>
---@param schemas? table[] The tools that prompts list.
---@return rille.tools.Template
function Template.new(tokenizer, config, schemas)
  local file = config.chat_template
  local self = setmetatable({ tokenizer = tokenizer, specials = {} }, Template)
  self.name = file or ("the chat template of %s"):format(config.model or tokenizer.folder)
  if file or file == nil and next(tokenizer.config.templates) then
    self.options = { add_generation_prompt = true, tools = schemas, args = config.template_args,
      template = file and require("rille.text.template_file")(file), template_name = file }
  end
  for _, id in ipairs(json.keys(tokenizer.added_by_id)) do
    local token = tokenizer.added_by_id[id]
    self.specials[#self.specials + 1] = token.special and token.content or nil
  end
  if schemas then
    self:check_tools(schemas[1]["function"].name, config.system_prompt)
  end
  return self
end

--- Refuses a template with which the model would never learn of the tools, or of their results.
---@private
function Template:check_tools(name, system_prompt)
  local advice = "give --chat-template FILE with one that does, such as Qwen2.5's"
  if not self.options then
    errors.usage("--tools needs a chat template that lists tools, and none is in use; %s", advice)
  end
  local messages = { { role = "user", content = "?" } }
  if system_prompt then
    table.insert(messages, 1, { role = "system", content = system_prompt })
  end
  local prompt = self.tokenizer:render_chat(messages, self.options)
  local without = setmetatable({ tools = false }, { __index = self.options })
  if not prompt:find(name, 1, true) or prompt == self.tokenizer:render_chat(messages, without) then
    errors.usage("--tools: %s does not list tools; %s", self.name, advice)
  elseif not prompt:find("<tool_call>", 1, true) then
    errors.usage("--tools: %s does not ask for calls in <tool_call> tags, the Hermes format; %s",
      self.name, advice)
  elseif not self:text_after_reply({ { role = "tool", content = "rille-result" } })
    :find("rille-result", 1, true) then
    errors.usage("--tools: %s does not write the results of tools; %s", self.name, advice)
  end
end

--- Keeps a result as text, even where it spells a special token such as the end of a turn.
---@private
function Template:disarmed(text)
  text = unicode.repair(text):gsub(SPLIT, "\u{FFFD}")
  for _, special in ipairs(self.specials) do
    if text:find(special, 1, true) then
      local second = utf8.offset(special, 2)
      local parted = special:sub(1, second - 1) .. SPLIT .. special:sub(second)
      text = text:gsub(special:gsub("%p", "%%%0"), function() return parted end)
    end
  end
  return text
end

---@private
function Template:text_after_reply(messages)
  local all = { { role = "user", content = "?" }, { role = "assistant", content = REPLY } }
  local contents = {}
  for i, message in ipairs(messages) do
    contents[i] = self:disarmed(message.content)
    all[i + 2] = { role = message.role, name = message.name, content = contents[i] }
  end
  if not self.options then
    return table.concat(contents)
  end
  local text = self.tokenizer:render_chat(all, self.options)
  local _, last = text:find(REPLY, 1, true)
  if not last then
    errors.fail("%s does not write the assistant's earlier replies", self.name)
  end
  return text:sub(last + 1)
end

--- The ids that end the model's reply, hold some messages, and begin its next reply.
---@param messages { role: string, content: string, name?: string }[]
---@param stop_id? integer The stop token that the model drew, which is not written twice.
---@return integer[]
function Template:ids_after_reply(messages, stop_id)
  local text, ids = self:text_after_reply(messages), {}
  if stop_id and self.options then
    local first, last = text:find(self.tokenizer:token_bytes(stop_id), 1, true)
    text = first and not text:sub(1, first - 1):find("%S") and text:sub(last + 1) or text
  end
  for part in (text .. SPLIT):gmatch("(.-)" .. SPLIT) do
    local more = self.tokenizer:encode(part,
      { add_special_tokens = false, after = ids[#ids] or stop_id or -1 })
    tables.append(ids, more)
  end
  if #ids == 0 then
    errors.fail("with no chat template, an observation cannot be empty")
  end
  return ids
end

return Template
