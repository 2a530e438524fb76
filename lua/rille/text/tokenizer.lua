local added_tokens = require("rille.text.added_tokens")
local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.tokenizer")
local json = require("rille.json")
local tables = require("rille.tables")
local tokenizer_config = require("rille.text.tokenizer_config")
local tokenizer_file = require("rille.text.tokenizer_file")
local unicode = require("rille.unicode")

--- BPE tokenizers from Hugging Face model folders: byte-level, or in the style of SentencePiece.
---@class rille.text.tokenizer
local M = {}

---@class rille.Tokenizer
---@field folder string
---@field size integer The highest id + 1.
---@field eos_id? integer
---@field chat_template? string The source of the default template.
---@field config rille.TokenizerConfig
---@field private file rille.TokenizerFile
---@field added_by_id table<integer, rille.AddedToken>
---@field private append_ids fun(text: string, ids: integer[], place: string)
local Tokenizer = {}
Tokenizer.__index = Tokenizer

--- Chains the stages: cut out added tokens, normalise, cut out the normalised ones, run BPE.
---@param file rille.TokenizerFile
---@return fun(text: string, ids: integer[], place: string)
local function chain_stages(file)
  local raw, normalized = {}, {}
  for _, token in ipairs(file.added) do
    local by_content = token.normalized and normalized or raw
    by_content[token.content] = token
  end
  local raw_finder, normalized_finder = added_tokens.finder(raw), added_tokens.finder(normalized)
  local function encode_plain(text, ids, place)
    text = file:mark_spaces(text, place)
    if #text > host.max_text_bytes then
      file:fail("it makes a text too long, of %d bytes", #text)
    end
    local _, problem = file.bpe:encode(text, ids)
    if problem then
      file:fail("%s", problem)
    end
  end
  local function encode_normalized(text, ids, place)
    normalized_finder:split(file:normalize(text, place == "inside"), ids, encode_plain, place)
  end
  return function(text, ids, place)
    raw_finder:split(text, ids, encode_normalized, place)
  end
end

--- Loads the tokenizer and chat templates of a model folder.
---@param folder string
---@return rille.Tokenizer
function M.load(folder)
  if not fs.exists(folder .. "/tokenizer.json") and fs.exists(folder .. "/tiktoken.model") then
    errors.fail("%s has a tiktoken.model, but rille reads only tokenizer.json; docs/deepseek.md "
      .. "shows how to convert it", folder)
  end
  local file = tokenizer_file.read(folder .. "/tokenizer.json")
  local config = tokenizer_config.read(folder)
  -- Some folders list their last added tokens in tokenizer_config.json alone.
  while config.added_tokens[tostring(file.size)] do
    file:add_token(config.added_tokens[tostring(file.size)], file.size)
  end
  local self = setmetatable({
    folder = folder,
    size = file.size,
    chat_template = config.templates.default and config.templates.default.source,
    config = config,
    file = file,
    added_by_id = {},
    append_ids = chain_stages(file),
  }, Tokenizer)
  for _, token in ipairs(file.added) do
    self.added_by_id[token.id] = token
  end
  local eos = config.special_tokens.eos_token
  if eos then
    self.eos_id = file.added_ids[eos]
      or file.bpe:id(eos)
      or errors.fail("%s: the eos_token %s is not in tokenizer.json", folder, eos)
  end
  return self
end

---@class rille.EncodeOptions
---@field add_special_tokens? boolean False leaves out the post-processor's tokens.
---@field after? integer The text follows this token, or -1 for any plain one. So it gets a leading
--- space only where it would in the whole text.

--- Turns text into token ids. Added tokens in the text, special ones too, become their own ids.
---@param text string
---@param options? rille.EncodeOptions
---@return integer[]
function Tokenizer:encode(text, options)
  if type(text) ~= "string" then
    errors.fail("only a string can be tokenized, not a %s", type(text))
  elseif #text > host.max_text_bytes // 4 then -- leaves room for normalising to lengthen it
    errors.fail("a text of %d bytes is over the limit of %d", #text, host.max_text_bytes // 4)
  end
  local _, fault = utf8.len(text)
  if fault then
    errors.fail("the text to tokenize is not valid UTF-8 at byte %d", fault)
  end
  local is_bare = options and options.add_special_tokens == false
  local before, after = is_bare and {} or self.file.before, is_bare and {} or self.file.after
  local ids = tables.append({}, before)
  local previous = options and options.after
  local added = self.added_by_id[previous]
  if added and added.rstrip then
    text = text:sub(unicode.skip_forwards(text, 1, unicode.is_space))
  end
  self.append_ids(text, ids, added and "later" or previous and "inside" or "first")
  return tables.append(ids, after)
end

---@private
---@return string?
function Tokenizer:spelling(id)
  if not math.type(id) or not math.tointeger(id) or id < 0 then
    errors.fail("%s is not a token id", json.encode(id))
  end
  local added = self.added_by_id[id]
  return added and added.content or self.file.bpe:spelling(id)
end

--- The bytes of one token, which may be part of a character. Empty for an id that has no token.
---@param id integer
---@return string
function Tokenizer:token_bytes(id)
  return self.file:unspell(self:spelling(id) or "")
end

--- The id of the one token that is exactly `text`, if there is one.
---@param text string
---@return integer?
function Tokenizer:token_id(text)
  return self.file.added_ids[text] or self.file:id_of(text)
end

--- Turns token ids into valid UTF-8, with U+FFFD for bytes that make no character.
---@param ids integer[]
---@param options? { skip_special?: boolean }
---@return string
function Tokenizer:decode(ids, options)
  local parts, skips_special = {}, options and options.skip_special
  local is_byte_level = self.file.is_byte_level
  for _, id in ipairs(ids) do
    local added = skips_special and self.added_by_id[id]
    local spelling = not (added and added.special) and self:spelling(id) or nil
    parts[#parts + 1] = spelling and is_byte_level and host.unspell(spelling) or spelling
  end
  for _, step in ipairs(self.file.decoders) do
    parts = step(parts)
  end
  return unicode.repair(table.concat(parts))
end

--- The text of a conversation, by the model's chat template or a given one.
---@param messages table[] Each has a `role`, and usually `content`.
---@param options? rille.ChatOptions
---@return string
function Tokenizer:render_chat(messages, options)
  return require("rille.text.chat").render(self, messages, options or {})
end

---@class rille.PromptOptions
---@field system_prompt? string Goes first, unless the messages begin with a system message.
---@field chat_template? false|string False for none, or Jinja source in place of the model's.
---@field template_name? string Names that source in failures. Alone, it picks one of the model's.
---@field template_args? table<string, any>
---@field tools? table[]

---@param role string
---@param content any
---@return table
local function message_of(role, content)
  local message = json.object({ role = role })
  message.content = content
  return message
end

--- Fails if the prompt or an option needs a chat template.
---@param prompt string|table[]
---@param options rille.PromptOptions
---@param reason string Why none is in use.
local function check_needs_no_template(prompt, options, reason)
  local need = type(prompt) ~= "string" and "a list of messages"
    or options.system_prompt and "a system prompt"
    or options.template_args and next(options.template_args) and "a template argument"
    or options.tools and "a list of tools"
    or options.template_name and "a template name"
  if need then
    errors.fail("%s needs a chat template, but %s", need, reason)
  end
end

--- The ids from which the model continues. With a chat template, a string is one user message, and
--- the ids end with the start of the assistant's turn.
---@param prompt string|table[] Text, or messages.
---@param options? rille.PromptOptions
---@return integer[]
function Tokenizer:encode_prompt(prompt, options)
  options = options or {}
  if type(prompt) ~= "string" and not (json.is_array(prompt) and #prompt > 0) then
    errors.fail("a prompt must be a string, or a list of one or more messages")
  end
  local template = options.chat_template
  if template == false or not (template or next(self.config.templates)) then
    local reason = template == false and "that is switched off" or self.folder .. " has none"
    check_needs_no_template(prompt, options, reason)
    return self:encode(prompt --[[@as string]])
  end
  local messages = type(prompt) == "table" and prompt or { message_of("user", prompt) }
  local has_system = json.is_object(messages[1]) and messages[1].role == "system"
  if options.system_prompt and not has_system then
    local system = message_of("system", options.system_prompt)
    messages = tables.append({ system }, messages)
  end
  local text = self:render_chat(messages, {
    add_generation_prompt = true,
    tools = options.tools,
    template = template or nil,
    template_name = options.template_name,
    args = options.template_args,
  })
  if text == "" then
    errors.fail("%s: the chat template writes no text", options.template_name or self.folder)
  end
  -- A template writes its own BOS token, so the post-processor must not add another.
  return self:encode(text, { add_special_tokens = false })
end

return M
