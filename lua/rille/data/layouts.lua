local columns = require("rille.data.columns")
local contains = require("rille.tables").contains
local errors = require("rille.errors")
local json = require("rille.json")
local messages = require("rille.data.messages")
local tokens = require("rille.data.tokens")

--- Finds the prompt, answer or conversation in a row, whose columns tell its layout: plain (verl's
--- too), Alpaca, or chat (ShareGPT's too).
---@class rille.data.layouts
local M = {}

--- Has one of four forms: `messages`; `prompt` and `completion`; `text`; `ids` and `labels`.
---@class rille.data.Conversation
---@field messages? table[]
---@field prompt_messages? integer How many of `messages` are only context. The assistant's later
--- ones are to be learnt.
---@field tools? table[]
---@field prompt? string
---@field completion? string
---@field text? string Learnt whole, with no template.
---@field ids? integer[]
---@field labels? integer[] As in `rille.data.Tokens`, like the next.
---@field lengths? integer[]

local PROMPT_KEYS = { "prompt", "question", "problem" }
local CHAT_KEYS = { "messages", "conversations", "conversation" }
local OTHER_KEYS = { "instruction", "chosen", "completion", "text" }
local COMPLETION_KEYS = { "completion", "response", "output", "solution", "answer" }

--- Tells whether a name, in lower case, is that of a column which some layout begins with.
---@param name string
---@return boolean
function M.is_known_column(name)
  return contains(PROMPT_KEYS, name) or contains(CHAT_KEYS, name) or contains(OTHER_KEYS, name)
end

local function optional_text(row, where, name)
  local value, key = columns.find(row, { name })
  return key and columns.text(value, where, key) or ""
end

--- Puts the row's `system` column, if it has one, before a prompt that has no system message.
---@param prompt string|table[]
---@param row table
---@param where string
---@return string|table[]
function M.with_system(prompt, row, where)
  local system = optional_text(row, where, "system")
  if system == "" or type(prompt) == "table" and prompt[1].role == "system" then
    return prompt
  end
  return messages.join({ messages.new("system", system) }, messages.as_list(prompt, "user"))
end

--- The messages of Alpaca's `history`, a list of [user, assistant] pairs.
---@param history any
---@param where string
---@return table[]
function M.history(history, where)
  local list = json.array()
  history = history ~= "" and history or list
  for _, turn in ipairs(json.is_array(history) and history or { {} }) do
    if not (json.is_array(turn) and #turn == 2 and type(turn[1]) == "string"
        and type(turn[2]) == "string") then
      errors.fail("%s: the history must be a list of [user, assistant] pairs of strings", where)
    end
    list[#list + 1] = messages.new("user", turn[1])
    list[#list + 1] = messages.new("assistant", turn[2])
  end
  return list
end

--- Alpaca's user turn: the instruction, and below it the input.
---@param instruction string
---@param input string
---@return string
function M.user_turn(instruction, input)
  return instruction .. (instruction ~= "" and input ~= "" and "\n" or "") .. input
end

local function alpaca_prompt(row, where)
  -- Dolly calls the input "context".
  local input = optional_text(row, where, columns.find(row, { "input" }) and "input" or "context")
  local text = M.user_turn(optional_text(row, where, "instruction"), input)
  local history = M.history(columns.find(row, { "history" }), where)
  return M.with_system(#history == 0 and text
    or messages.join(history, { messages.new("user", text) }), row, where)
end

local function plain_prompt(row, options)
  if options.prompt_key then
    return columns.follow(row, options.prompt_key)
  end
  return columns.find(row, PROMPT_KEYS)
end

--- All messages of a row in a chat layout.
local function chat(row, where)
  local value, key = columns.find(row, CHAT_KEYS)
  if not key then
    return nil
  elseif type(value) == "string" then
    errors.fail('%s: "%s" must be a list of messages, not a string', where, key)
  end
  return M.with_system(messages.read(value, where, key), row, where) --[[@as table[] ]]
end

--- A row's prompt, if it has one.
---@param row table
---@param where string
---@param options rille.data.Options
---@param is_whole? boolean Keeps a chat's last reply.
---@return (string|table[])?
function M.find_prompt(row, where, options, is_whole)
  local prompt, key = plain_prompt(row, options)
  if key then
    return messages.read(prompt, where, key)
  elseif options.prompt_key then
    columns.missing(row, where, { options.prompt_key }, "--prompt-key")
  elseif columns.find(row, { "instruction" }) then
    return alpaca_prompt(row, where)
  end
  local list = chat(row, where)
  if list and not is_whole and #list > 1 and list[#list].role == "assistant" then
    list[#list] = nil
  end
  return list
end

--- A row's prompt. That of a chat is all but the assistant's last message.
---@param row table
---@param where string
---@param options rille.data.Options
---@return string|table[]
function M.prompt(row, where, options)
  local prompt = M.find_prompt(row, where, options)
  if not prompt and columns.find(row, { "chosen" }) then
    prompt = require("rille.data.preferences").pair(row, where, options).prompt
  end
  if not prompt and row.input_ids then
    errors.fail("%s holds a whole sequence of tokens, as rille sft takes it, and no prompt", where)
  elseif not prompt then
    columns.missing(row, where, PROMPT_KEYS, "--prompt-key")
  end
  return prompt --[[@as string|table[] ]]
end

local function named_answer(row, where, name)
  local answer, key = columns.follow(row, name)
  if not key then
    columns.missing(row, where, { name })
  end
  return answer, key
end

--- What a reward compares a completion with, if the row has it.
---@param row table
---@param where string
---@param options rille.data.Options
---@return any
function M.answer(row, where, options)
  if options.answer_key then
    return (named_answer(row, where, options.answer_key))
  end
  local answer, key = columns.find(row, { "answer" })
  if not key then
    answer, key = columns.follow(row, "reward_model.ground_truth")
  end
  if key or plain_prompt(row, options) then
    return answer
  elseif columns.find(row, { "instruction" }) then
    return (columns.find(row, { "output", "response" }))
  end
  local list = chat(row, where)
  return list and list[#list].role == "assistant" and list[#list].content or nil
end

--- The tools that go with a row's prompt. Beside a plain prompt, only a list counts.
---@param row table
---@param where string
---@param options rille.data.Options
---@return table[]?
function M.tools(row, where, options)
  if plain_prompt(row, options) then
    return json.is_array(row.tools) and row.tools or nil
  end
  return messages.tools(columns.find(row, { "tools" }), where)
end

local function with_replies(list, prompt_messages, row, where)
  for index = prompt_messages + 1, #list do
    if list[index].role == "assistant" then
      local tools = messages.tools(columns.find(row, { "tools" }), where)
      return { messages = list, prompt_messages = prompt_messages, tools = tools }
    end
  end
  errors.fail("%s: the conversation has no message of the assistant to learn", where)
end

local function completed(prompt, row, where, options)
  local completion, key = columns.find(row, COMPLETION_KEYS)
  if options.answer_key then
    completion, key = named_answer(row, where, options.answer_key)
  elseif not key then
    columns.missing(row, where, COMPLETION_KEYS, "--answer-key")
  end
  ---@cast key string
  completion = type(completion) == "table" and messages.read(completion, where, key)
    or columns.text(completion, where, key)
  prompt = M.with_system(prompt, row, where)
  if type(prompt) == "string" and type(completion) == "string"
    and not messages.tools(columns.find(row, { "tools" }), where) then
    return { prompt = prompt, completion = completion }
  end
  prompt = messages.as_list(prompt, "user")
  local is_alpaca = not plain_prompt(row, options) -- whose history is learnt too
  return with_replies(messages.join(prompt, messages.as_list(completion, "assistant")),
    is_alpaca and 0 or #prompt, row, where)
end

--- What supervised training learns from a row.
---@param row table
---@param where string
---@param options rille.data.Options
---@return rille.data.Conversation
function M.conversation(row, where, options)
  if not (options.prompt_key or options.answer_key) then
    local tokenized = tokens.read(row, where, "")
    local list = not tokenized and chat(row, where)
    if tokenized or list then
      return tokenized --[[@as rille.data.Conversation]] or with_replies(list, 0, row, where)
    end
  end
  local prompt = M.find_prompt(row, where, options)
  if prompt then
    return completed(prompt, row, where, options)
  end
  local text, key = columns.find(row, { "text" })
  if not key then
    columns.missing(row, where, { "messages", "conversations", "prompt", "instruction", "text" },
      "--prompt-key")
  end
  return { text = columns.text(text, where, key --[[@as string]]) }
end

return M
