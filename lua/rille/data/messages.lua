local errors = require("rille.errors")
local json = require("rille.json")
local tables = require("rille.tables")
local trim = require("rille.plain_text").trim

--- Messages and tools as chat templates take them, from OpenAI's form or ShareGPT's.
---@class rille.data.messages
local M = {}

local SHAREGPT_ROLES = {
  system = "system", human = "user", user = "user", gpt = "assistant", assistant = "assistant",
  function_call = "assistant", observation = "tool", tool = "tool",
}

local IS_USUAL_ROLE = { system = true, user = true, assistant = true, tool = true }

--- A message, with its keys in the usual order.
---@param role string
---@param content string
---@return table
function M.new(role, content)
  local message = json.object({ role = role })
  message.content = content
  return message
end

--- One list with the messages of several.
---@param ... table[]
---@return table[]
function M.join(...)
  local joined = json.array()
  for _, list in ipairs({ ... }) do
    tables.append(joined, list)
  end
  return joined
end

--- A function's schema or call, in the envelope that templates look for.
local function as_function(described)
  if not json.is_object(described) or described["function"] then
    return described
  end
  local wrapped = json.object({ type = "function" })
  wrapped["function"] = described
  return wrapped
end

local function call_message(text, place)
  local calls, message = json.decode(text, place), M.new("assistant", "")
  message.tool_calls = json.array()
  for index, call in ipairs(json.is_array(calls) and calls or { calls }) do
    if not json.is_object(call) or type(call.name) ~= "string" then
      errors.fail('%s is a function_call with no "name"', place)
    end
    message.tool_calls[index] = as_function(call)
  end
  return message
end

local function from_sharegpt(turn, place)
  local from = trim(turn.from):lower()
  if not SHAREGPT_ROLES[from] then
    errors.fail('%s is from "%s", not from system, human, gpt, function_call or observation', place,
      turn.from)
  elseif type(turn.value) ~= "string" then
    errors.fail('%s has no string under "value"', place)
  end
  return from == "function_call" and call_message(turn.value, place)
    or M.new(SHAREGPT_ROLES[from], turn.value)
end

local function read_message(message, place)
  if not json.is_object(message) then
    errors.fail('%s is not an object with "role" and "content"', place)
  elseif type(message.role) ~= "string" then
    return type(message.from) == "string" and message.value and from_sharegpt(message, place)
      or errors.fail('%s has no string under "role"', place)
  end
  local has_content = type(message.content) == "string" or json.is_array(message.content)
  if not has_content and not json.is_array(message.tool_calls) then
    errors.fail('%s has no string under "content"', place)
  end
  local role = IS_USUAL_ROLE[message.role] and message.role or trim(message.role):lower()
  message.role = IS_USUAL_ROLE[role] and role or message.role -- templates compare it as it stands
  return message
end

--- Checks a column's text or list of messages, and gives ShareGPT's turns as messages.
---@param value any
---@param where string
---@param key string The column that held it.
---@return string|table[]
function M.read(value, where, key)
  if type(value) == "string" then
    return value
  elseif not json.is_array(value) or #value == 0 then
    errors.fail('%s: "%s" must be a string or a list of one or more messages', where, key)
  end
  local list = json.array()
  for index, message in ipairs(value) do
    list[index] = read_message(message, ('%s: message %d of "%s"'):format(where, index, key))
  end
  return list
end

--- Gives text as a list of one message, and a list as it is.
---@param value string|table[]
---@param role string Who says the text.
---@return table[]
function M.as_list(value, role)
  return type(value) == "string" and json.array({ M.new(role, value) }) or value --[[@as table[] ]]
end

--- The schemas in a column of tools: a list, or its JSON text. Absent if there are none.
---@param value any
---@param where string
---@return table[]?
function M.tools(value, where)
  if value == nil or value == "" then
    return nil
  end
  local is_text = type(value) == "string"
  local tools = is_text and json.decode(value, where .. ': "tools"') or value
  if not json.is_array(tools) then
    errors.fail('%s: "tools" must be a list of schemas', where)
  end
  for index, tool in ipairs(is_text and tools or {}) do
    tools[index] = as_function(tool)
  end
  return #tools > 0 and tools or nil
end

return M
