local contains = require("rille.tables").contains
local errors = require("rille.errors")
local json = require("rille.json")
local suggest = require("rille.suggest")
local tables = require("rille.tables")

--- A prompt format made of slots, each of which is tokenized by itself.
---@class rille.data.Template
---@field eos_id integer
---@field private name string
---@field private fields table
---@field private tokenizer rille.Tokenizer
---@field private thinks boolean
local Template = {}
Template.__index = Template

---@class rille.data.Turn
---@field prompt integer[]
---@field reply integer[]

local CONTENT = { "{{content}}" }
local FIELD_TYPES = { default_system = "string", replace_eos = "boolean", efficient_eos = "boolean",
  system_in_user = "boolean", empty_thought = "string", name = "string", stop_words = "table" }
local FORMATS = { "user", "assistant", "system", "observation", "separator", "prefix", "function",
  "tools" }

local function is_slot(slot)
  return type(slot) == "string" or json.is_object(slot) and type(slot.token) == "string"
    or json.is_array(slot) and (slot[1] == "bos_token" or slot[1] == "eos_token")
end

local function check_fields(fields, where)
  for _, key in ipairs(json.keys(fields)) do
    local value, is_format = fields[key], contains(FORMATS, key:match("^format_(.*)"))
    local is_sound = type(value) == FIELD_TYPES[key]
      or is_format and json.is_object(value) and json.is_array(value.slots)
    for _, slot in ipairs(is_sound and is_format and value.slots or {}) do
      is_sound = is_sound and is_slot(slot)
    end
    if not is_sound then
      errors.fail("%s: %s is not a field of a template, or has the wrong form", where, key)
    end
  end
  return fields
end

local function read_templates(path)
  local listed, by_name = json.read(path), {}
  for _, fields in ipairs(json.is_array(listed) and listed or { json.object() }) do
    if not json.is_object(fields) or type(fields.name) ~= "string" then
      errors.fail('%s must hold a list of templates, each with a "name"', path)
    end
    by_name[fields.name] = fields
  end
  return by_name
end

--- The template that `prompt_type` names, from the file `prompt_type_path` or among rille's.
---@param options table<string, any>
---@param tokenizer rille.Tokenizer
---@return rille.data.Template
function Template.load(options, tokenizer)
  local name, path = options.prompt_type, options.prompt_type_path
  local known = path and read_templates(path) or require("rille.data.preprocess.named_templates")
  if not known[name] then
    local hint = suggest(name, json.keys(known))
    errors.usage("--prompt-type: there is no template %s%s", name,
      hint ~= "" and hint or "; choose from " .. table.concat(json.keys(known), ", "))
  end
  local fields = path and check_fields(known[name], path .. ": " .. name) or known[name]
  if options.enable_thinking and not fields.empty_thought then
    errors.usage("--enable-thinking needs a template with a think block, such as qwen3")
  end
  local self = { name = name, fields = fields, tokenizer = tokenizer }
  self.thinks = options.enable_thinking
  setmetatable(self, Template)
  self.eos_id = self:token(fields.replace_eos and (fields.stop_words or {})[1]
    or tokenizer.config.special_tokens.eos_token, "eos_token")
  return self
end

---@private
---@param text any
---@param role string Names the token if there is no text.
---@return integer
function Template:token(text, role)
  local id = type(text) == "string" and self.tokenizer:token_id(text)
  if not id then
    errors.fail("the template %s needs the token %s, which %s lacks", self.name, text or role,
      self.tokenizer.folder)
  end
  return id --[[@as integer]]
end

--- Tokenizes text with no template and no special token added.
---@param text string
---@return integer[]
function Template:bare(text)
  return self.tokenizer:encode(text, { add_special_tokens = false })
end

local function filled(slot, content)
  return (slot:gsub("{{content}}", function() return content end))
end

--- Appends the tokens of some slots.
---@private
function Template:append(ids, slots, content)
  for _, slot in ipairs(slots) do
    local tokens = type(slot) == "string" and self:bare(filled(slot, content))
      or slot[1] == "eos_token" and { self.eos_id }
      or { self:token(slot.token or self.tokenizer.config.special_tokens.bos_token, "bos_token") }
    tables.append(ids, tokens)
  end
  return ids
end

---@private
function Template:slots(role, default)
  local format = self.fields["format_" .. role]
  return format and format.slots or default
end

--- A format's text, for those that go inside another.
---@private
function Template:text(role, content)
  local parts = {}
  for index, slot in ipairs(self:slots(role, CONTENT)) do
    parts[index] = type(slot) == "string" and filled(slot, content) or ""
  end
  return table.concat(parts)
end

---@private
function Template:system_text(example)
  local system = example.system ~= "" and example.system or self.fields.default_system or ""
  local schemas = {}
  for index, tool in ipairs(example.tools or {}) do
    schemas[index] = json.encode(tool, { spaced = true })
  end
  local tools = schemas[1] and self:text("tools", table.concat(schemas, "\n")) or ""
  return system == "" and tools:gsub("^\n+", "") or system .. tools
end

---@private
function Template:reply_text(message)
  local calls = {}
  for index, call in ipairs(json.is_array(message.tool_calls) and message.tool_calls or {}) do
    calls[index] = self:text("function", json.encode(call["function"], { spaced = true }))
  end
  return message.content .. table.concat(calls, "\n")
end

---@private
function Template:prompt_ids(message, system, is_first)
  local ids, content = self:append({}, self:slots(is_first and "prefix" or "separator", {}), ""),
    message.content
  if is_first and system ~= "" and self.fields.system_in_user then
    content = self:text("system", system) .. content
  elseif is_first and system ~= "" then
    self:append(ids, self:slots("system", CONTENT), system)
  end
  local user = self:slots("user", CONTENT)
  return self:append(ids, message.role == "tool" and self:slots("observation", user) or user,
    content)
end

--- The tokens of each exchange.
---@param example rille.data.Example
---@param last_reply table The message that answers the example's last one.
---@return rille.data.Turn[]
function Template:turns(example, last_reply)
  local fields, system, turns = self.fields, self:system_text(example), {}
  local reply_slots = self:slots("assistant",
    fields.efficient_eos and CONTENT or { CONTENT[1], { "eos_token" } })
  for at = 1, #example.messages, 2 do
    local turn = { prompt = self:prompt_ids(example.messages[at], system, at == 1), reply = {} }
    local reply = self:reply_text(example.messages[at + 1] or last_reply)
    if fields.empty_thought and not reply:find("</think>", 1, true) then
      self:append(self.thinks and turn.reply or turn.prompt, CONTENT, fields.empty_thought)
    end
    self:append(turn.reply, reply_slots, reply)
    turns[#turns + 1] = turn
  end
  if fields.efficient_eos then
    table.insert(turns[#turns].reply, self.eos_id)
  end
  return turns
end

return Template
