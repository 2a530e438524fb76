local ImageReader = require("rille.images")
local errors = require("rille.errors")
local json = require("rille.json")
local tables = require("rille.tables")
local template_file = require("rille.text.template_file")
local terminal = require("rille.terminal")
local unpack_tokens = require("rille.data.tokens").unpack

--- Turns conversations and preference pairs into samples. Each reply is learnt after exactly the
--- ids from which the model would have to sample it.
---@class rille.Encoder
---@field private tokenizer rille.Tokenizer
---@field private prompting rille.PromptOptions
---@field private reader rille.ImageReader
---@field private eos_id? integer
---@field private has_warned? boolean
local Encoder = {}
Encoder.__index = Encoder

local BARE = { add_special_tokens = false }

local function following(ids)
  return { add_special_tokens = false, after = ids[#ids] }
end
local LOSES_CALLS = "the chat template does not write their tool calls; give --chat-template one "
  .. "that does"

--- An encoder for a model, as a command's options shape prompts.
---@param model rille.Model
---@param options table<string, any>
---@return rille.Encoder
function Encoder.new(model, options)
  local file = options.chat_template
  return setmetatable({
    tokenizer = model.tokenizer, eos_id = model.tokenizer.eos_id or model.stop_ids[1],
    reader = ImageReader.new(model.tokenizer, model.network.image_processor, options),
    prompting = {
      system_prompt = options.system_prompt, template_args = options.template_args,
      chat_template = file and template_file(file), template_name = file or nil,
    },
  }, Encoder)
end

local function slice(list, first, last)
  return table.move(list, first, last or #list, 1, json.array())
end

---@return table[]
local function joined(list, more)
  return tables.append(slice(list, 1), more)
end

local function shared_length(list, other)
  local length = 0
  while list[length + 1] and list[length + 1] == other[length + 1] do
    length = length + 1
  end
  return length
end

--- Nothing predicts a sequence's first token, so that is always part of the prompt.
---@param tokens rille.data.Tokens
---@return rille.Sample
local function from_labels(tokens)
  local ids, labels, first, mask = tokens.ids, tokens.labels, 2, {}
  while labels[first] and labels[first] < 0 do
    first = first + 1
  end
  for at = first, #ids do
    mask[#mask + 1] = labels[at] < 0 and 0 or 1
  end
  return { prompt_ids = slice(ids, 1, first - 1), ids = slice(ids, first), mask = mask }
end

--- A completion with no template. It ends with one EOS token.
---@private
---@return rille.Sample
function Encoder:plain(prompt_ids, completion, is_whole_text)
  local ids = self.tokenizer:encode(completion, is_whole_text and BARE or following(prompt_ids))
  ids[#ids + 1] = ids[#ids] ~= self.eos_id and self.eos_id or nil
  return #prompt_ids > 0 and { prompt_ids = prompt_ids, ids = ids }
    or { prompt_ids = slice(ids, 1, 1), ids = slice(ids, 2) }
end

--- The last of some messages, as a completion of those before it. Nil if its tool calls are lost.
---@private
---@return rille.Sample?
function Encoder:turn(messages, tools)
  local tokenizer, how = self.tokenizer, self.prompting
  local function render(count)
    return tokenizer:render_chat(slice(messages, 1, count), {
      add_generation_prompt = count < #messages, tools = tools, args = how.template_args,
      template = how.chat_template or nil, template_name = how.template_name,
    })
  end
  local prompt, whole = render(#messages - 1), render(#messages)
  local sample = { prompt_ids = tokenizer:encode(prompt, BARE) }
  if whole:sub(1, #prompt) == prompt then
    sample.ids = tokenizer:encode(whole:sub(#prompt + 1), following(sample.prompt_ids))
  else
    local ids = tokenizer:encode(whole, BARE)
    local shared = shared_length(sample.prompt_ids, ids)
    if not self.has_warned then
      self.has_warned = true
      terminal.warn("the chat template writes a prompt differently once a reply follows it, so "
        .. "replies are learnt from where the two texts part")
    end
    sample = { prompt_ids = slice(ids, 1, shared), ids = slice(ids, shared + 1) }
  end
  local calls = messages[#messages].tool_calls
  local call = json.is_array(calls) and json.is_object(calls[1]) and calls[1] or {}
  local name = (json.is_object(call["function"]) and call["function"] or call).name
  local is_lost = type(name) == "string" and not tokenizer:decode(sample.ids):find(name, 1, true)
  return not is_lost and sample or nil
end

--- Continues a sample with a later turn, if that turn's prompt begins with all of the sample.
---@return boolean is_continued
local function continue_with(sample, turn)
  local before = joined(sample.prompt_ids, sample.ids)
  if shared_length(before, turn.prompt_ids) < #before then
    return false
  end
  local between, known = slice(turn.prompt_ids, #before + 1), #sample.ids
  sample.ids, sample.mask = joined(sample.ids, joined(between, turn.ids)), sample.mask or {}
  for at = #sample.mask + 1, #sample.ids do
    sample.mask[at] = at > known and at <= known + #between and 0 or 1
  end
  return true
end

--- The assistant's turns after the first `context` messages. They make one sample, unless the
--- template rewrites history, as Qwen3's does: then each that it parts from the last begins anew.
---@private
---@return rille.Sample[]? samples
---@return string? why_not
function Encoder:turns(messages, context, tools)
  local system, samples = self.prompting.system_prompt, {}
  if self.prompting.chat_template == false then
    errors.fail("a list of messages needs a chat template, but that is switched off")
  elseif system and messages[1].role ~= "system" then
    messages, context = joined({ { role = "system", content = system } }, messages), context + 1
  end
  for at = math.max(context, 1) + 1, #messages do
    if messages[at].role == "assistant" then
      local turn = self:turn(slice(messages, 1, at), tools)
      if not turn then
        return nil, LOSES_CALLS
      elseif #samples == 0 or not continue_with(samples[#samples], turn) then
        samples[#samples + 1] = turn
      end
    end
  end
  return #samples > 0 and samples or errors.fail("no reply of the assistant follows a prompt")
end

--- The samples of a reply. A text takes the chat template if there is one, as in sampling.
---@private
---@param prompt string|table[]
---@param reply string|table[]
---@return rille.Sample[]? samples
---@return string? why_not
function Encoder:reply(prompt, reply, tools)
  if type(prompt) == "string" then
    local template = self.prompting.chat_template
    if not template and (template == false or not next(self.tokenizer.config.templates)) then
      return { self:plain(self.tokenizer:encode_prompt(prompt, self.prompting), reply) }
    end
    prompt = { { role = "user", content = prompt } }
    reply = { { role = "assistant", content = reply } }
  end
  return self:turns(joined(prompt, reply), #prompt, tools)
end

--- The samples that `encode` makes of a row's prompt or messages, with the row's images in them.
---@private
function Encoder:with_images(prompt, row, where, encode)
  local marked, images = self.reader:mark(prompt or "", row or {}, where)
  local ok, samples, why_not = pcall(encode, marked)
  if not ok then
    errors.fail("%s: %s", where, samples)
  end
  for i, sample in ipairs(samples or {}) do
    ImageReader.place(sample, images, where, i < #samples)
  end
  return samples, why_not
end

--- What is to be learnt of a conversation.
---@param given rille.data.Conversation
---@param where string
---@param row? table Holds its images.
---@return rille.Sample[]? samples
---@return string? why_not Why rows like it must be left out.
function Encoder:conversation(given, where, row)
  return self:with_images(given.messages or given.prompt, row, where, function(prompt)
    if given.ids then
      local samples = {}
      for i, part in ipairs(unpack_tokens(given)) do
        samples[i] = from_labels(part)
      end
      return samples
    elseif given.text then
      return { self:plain(self.tokenizer:encode(""), given.text, true) }
    elseif given.messages then
      return self:turns(prompt, given.prompt_messages or 0, given.tools)
    end
    return self:reply(prompt, given.completion, given.tools)
  end)
end

--- A pair's two samples: the chosen reply, then the rejected one.
---@param given rille.data.Pair
---@param where string
---@param row? table Holds its images.
---@return rille.Sample[]? samples
---@return string? why_not Why rows like it must be left out.
function Encoder:pair(given, where, row)
  return self:with_images(given.prompt, row, where, function(prompt)
    local pair = {}
    for i, reply in ipairs({ given.chosen, given.rejected } --[[@as any[] ]]) do
      if given.is_tokenized then
        pair[i] = from_labels(reply)
      elseif given.is_transcript then
        pair[i] = self:plain(self.tokenizer:encode(prompt), reply)
      else
        local samples, why_not = self:reply(prompt, self.reader:plain(reply), given.tools)
        if not samples or #samples > 1 then
          return nil, why_not or "a reply has several turns, which the chat template rewrites"
        end
        pair[i] = samples[1]
      end
    end
    return pair
  end)
end

return Encoder
