local columns = require("rille.data.columns")
local errors = require("rille.errors")
local json = require("rille.json")
local layouts = require("rille.data.layouts")
local messages = require("rille.data.messages")
local terminal = require("rille.terminal")
local tokens = require("rille.data.tokens")

--- Rows with a chosen and a rejected reply.
---@class rille.data.preferences
local M = {}

--- All three are strings, or all are lists of messages. With `is_tokenized` there is no prompt, and
--- each of the two is a whole sequence.
---@class rille.data.Pair
---@field prompt? string|table[]
---@field chosen string|table[]|rille.data.Tokens
---@field rejected string|table[]|rille.data.Tokens
---@field tools? table[]
---@field is_tokenized? boolean
---@field is_transcript? boolean The prompt is the start that two texts share, so it takes no
--- template. It may be empty.

--- By the options of a data set.
local has_warned = setmetatable({}, { __mode = "k" })

local function reply(row, where, name)
  local value, key = columns.find(row, { name })
  if not key then
    columns.missing(row, where, { name })
  end
  ---@cast key string
  if type(value) ~= "table" then
    return columns.text(value, where, key)
  end
  return messages.read(json.is_object(value) and { value } or value, where, key)
end

--- Splits two transcripts where they part: between characters, and before a space, which belongs
--- to the next word's token.
local function split_texts(chosen, rejected)
  local at = 1
  while at < math.min(#chosen, #rejected) and chosen:byte(at) == rejected:byte(at) do
    at = at + 1
  end
  at = utf8.offset(chosen, 0, at)
  at = at > 1 and chosen:sub(at - 1, at - 1) == " " and at - 1 or at
  return { prompt = chosen:sub(1, at - 1), chosen = chosen:sub(at), rejected = rejected:sub(at),
    is_transcript = true }
end

--- Splits two conversations after the messages that they share.
local function split_messages(chosen, rejected, where)
  local shared = 0
  while shared + 1 < math.min(#chosen, #rejected)
    and json.encode(chosen[shared + 1]) == json.encode(rejected[shared + 1]) do
    shared = shared + 1
  end
  if shared == 0 or chosen[shared + 1].role ~= "assistant"
    or rejected[shared + 1].role ~= "assistant" then
    errors.fail('%s: "chosen" and "rejected" must be replies to the same prompt', where)
  end
  return table.move(chosen, 1, shared, 1, json.array()),
    table.move(chosen, shared + 1, #chosen, 1, json.array()),
    table.move(rejected, shared + 1, #rejected, 1, json.array())
end

--- A row's prompt and its two replies. Replies that hold the prompt are split where they part.
---@param row table
---@param where string
---@param options rille.data.Options
---@return rille.data.Pair
function M.pair(row, where, options)
  local tokenized = tokens.read(row, where, "chosen_")
  if tokenized then
    local other = tokens.read(row, where, "rejected_")
      or columns.missing(row, where, { "rejected_input_ids" })
    return { is_tokenized = true, chosen = tokenized, rejected = other }
  end
  local chosen, rejected = reply(row, where, "chosen"), reply(row, where, "rejected")
  local are_texts = type(chosen) == "string" and type(rejected) == "string"
  local holds_prompt = type(chosen) == "table" and chosen[1].role ~= "assistant"
  local prompt = not holds_prompt and layouts.find_prompt(row, where, options, true)
  if not prompt and are_texts then
    local pair = split_texts(chosen, rejected)
    if pair.prompt == "" and not has_warned[options] then
      has_warned[options] = true
      terminal.warn(where .. ': the row has no prompt, and "chosen" and "rejected" share no start; '
        .. "if the prompt is in another column, name it with --prompt-key")
    end
    return pair
  elseif not prompt then
    prompt, chosen, rejected = split_messages(messages.as_list(chosen, "assistant"),
      messages.as_list(rejected, "assistant"), where)
  end
  prompt = layouts.with_system(prompt, row, where)
  local tools = messages.tools(columns.find(row, { "tools" }), where)
  if are_texts and type(prompt) == "string" and not tools then
    return { prompt = prompt, chosen = chosen, rejected = rejected }
  end
  return { prompt = messages.as_list(prompt, "user"), tools = tools,
    chosen = messages.as_list(chosen, "assistant"),
    rejected = messages.as_list(rejected, "assistant") }
end

return M
