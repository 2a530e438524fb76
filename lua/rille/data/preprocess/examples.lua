local columns = require("rille.data.columns")
local contains = require("rille.tables").contains
local errors = require("rille.errors")
local json = require("rille.json")
local layouts = require("rille.data.layouts")
local messages = require("rille.data.messages")
local suggest = require("rille.suggest")

--- Reads rows in the Alpaca or ShareGPT style, through a map from roles to columns.
---@class rille.data.examples
local M = {}

---@class rille.data.Example
---@field system string
---@field tools? table[]
---@field messages table[] The user's or a tool's and the assistant's in turn, up to the last reply.
---@field replies table[] The last reply; or the chosen one and the rejected one.

--- Gives a role's value in a row, or nil.
---@alias rille.data.Getter fun(role: string): any

local ROLES = { "prompt", "query", "response", "history", "system", "chosen", "rejected",
  "messages", "tools" }

--- The column of each role that is in use.
---@param defaults table<string, string> The handler's roles; "" for one that is off unless mapped.
---@param given table<string, any> `map_keys`.
---@return table<string, string>
function M.columns(defaults, given)
  local mapped = {}
  for _, role in ipairs(json.keys(given)) do
    local is_off = given[role] == "" or given[role] == json.null
    if not contains(ROLES, role) then
      errors.usage("--map-keys: there is no role %s%s", role, suggest(role, ROLES))
    elseif not defaults[role] and not is_off then
      errors.usage("--map-keys: this handler does not read %s, only %s", role,
        table.concat(json.keys(defaults), ", "))
    end
  end
  for role, default in pairs(defaults) do
    local name = given[role] == nil and default or given[role]
    mapped[role] = name ~= "" and name ~= json.null and tostring(name) or nil
  end
  return mapped
end

local function text_of(get, role, where)
  return get(role) ~= nil and columns.text(get(role), where, role) or ""
end

local function alpaca_prompt(get, where, prompt)
  local user = layouts.user_turn(prompt, text_of(get, "query", where))
  return {
    system = text_of(get, "system", where),
    messages = messages.join(layouts.history(get("history"), where),
      { messages.new("user", user) }),
  }
end

local function with_replies(example, ...)
  example.replies = {}
  for index, text in ipairs({ ... }) do
    if text == "" then
      return nil, "they have no response"
    end
    example.replies[index] = messages.new("assistant", text)
  end
  if example.messages[#example.messages].content == "" then
    return nil, "they have no prompt"
  end
  return example
end

--- Each reader gives an example, or nil and why the row is left out.
---@type table<string, fun(get: rille.data.Getter, where: string): rille.data.Example?, string?>
M.readers = {}

function M.readers.alpaca(get, where)
  return with_replies(alpaca_prompt(get, where, text_of(get, "prompt", where)),
    text_of(get, "response", where))
end

--- A system message may come before the one question.
function M.readers.verl(get, where)
  local list = messages.as_list(messages.read(get("prompt"), where, "prompt"), "user")
  local system = #list > 1 and list[1].role == "system" and table.remove(list, 1).content
  if #list > 1 or not json.is_object(get("response")) then
    errors.fail("%s: the prompt must be one message, and the response hold ground_truth", where)
  end
  local example = alpaca_prompt(get, where, columns.text(list[1].content, where, "content"))
  example.system = system and columns.text(system, where, "content") or example.system
  local truth = columns.find(get("response"), { "ground_truth" }) or ""
  return with_replies(example, type(truth) == "string" and truth or json.encode(truth))
end

function M.readers.alpaca_pair(get, where)
  local function reply(role, place)
    local value = json.is_array(get(role)) and get(role)[place] or get(role)
    return columns.text(value or "", where, role)
  end
  return with_replies(alpaca_prompt(get, where, text_of(get, "prompt", where)),
    reply("chosen", 1), reply("rejected", 2))
end

local function sharegpt(get, where, replies)
  local function read(role, value)
    return messages.as_list(messages.read(value, where, role), "assistant")
  end
  local list = read("messages", get("messages"))
  local system = list[1].role == "system" and table.remove(list, 1).content
  for index, role in ipairs(replies) do
    replies[index] = read(role, json.is_object(get(role)) and { get(role) } or get(role))[1]
  end
  replies[1] = replies[1] or table.remove(list)
  for index, message in ipairs(messages.join(list, replies)) do
    local is_reply = index % 2 == 0 or index > #list
    if #list % 2 == 0 or message.role == "system" or (message.role == "assistant") ~= is_reply then
      return nil, "the user and the assistant do not take turns in them"
    end
    message.content = columns.text(message.content ~= json.null and message.content or "", where,
      "content")
  end
  return replies[1] and { system = system or text_of(get, "system", where), messages = list,
    replies = replies, tools = messages.tools(get("tools"), where) }, "they have no response"
end

function M.readers.sharegpt(get, where)
  return sharegpt(get, where, {})
end

function M.readers.sharegpt_pair(get, where)
  return sharegpt(get, where, { "chosen", "rejected" })
end

return M
