local Environment = require("rille.tools.environment")
local Task = require("rille.tools.task")
local Template = require("rille.tools.template")
local Toolbox = require("rille.tools.toolbox")
local find_calls = require("rille.tools.hermes")
local json = require("rille.json")
local random = require("rille.random")
local tables = require("rille.tables")

---@class rille.Sample
---@field messages? table[] With tools or an environment: its replies, and what answered them.
---@field tool_error? string The last call that failed.
---@field env? table Its environment's state.

---@class rille.Group
---@field dialogue { seed: integer, opening?: string } With tools or an environment.

--- Takes samples through their turns with a command's tools and environment. All that it knows of a
--- sample is kept in the sample and its group, so that they can be paused and checkpointed.
---@class rille.tools.Dialogues
---@field private config table<string, any>
---@field private toolbox? rille.tools.Toolbox
---@field private environment? rille.tools.Environment
---@field private templates table<rille.Tokenizer, rille.tools.Template>
---@field private openings table<table, string|false> By row.
local Dialogues = {}
Dialogues.__index = Dialogues

--- Loads nothing until the first prompt.
---@param config table<string, any>
---@return rille.tools.Dialogues
function Dialogues.new(config)
  local weak = { __mode = "k" }
  return setmetatable({ config = config, templates = setmetatable({}, weak),
    openings = setmetatable({}, weak) }, Dialogues)
end

--- Loads the tools and the environment, and checks the template.
---@private
function Dialogues:prepare(tokenizer)
  local config = self.config
  if not (self.toolbox or self.environment) then
    local list = require("rille.tools.sources")(config)
    self.environment = config.env and Environment.load(config.env)
    self.toolbox = #list > 0 and Toolbox.new(list, config) or nil
  end
  self.templates[tokenizer] = self.templates[tokenizer]
    or Template.new(tokenizer, config, self.toolbox and self.toolbox.schemas)
  return self.templates[tokenizer]
end

---@private
function Dialogues:seed_of(row)
  return random.stream(self.config.seed or 0, "env", json.encode(row, { sort_keys = true })).key
end

local function with_opening(prompt, opening)
  local function after(text)
    return text == "" and opening or text .. "\n\n" .. opening
  end
  if type(prompt) == "string" then
    return after(prompt)
  end
  local messages, last = { table.unpack(prompt) }, prompt[#prompt]
  local is_users = json.is_object(last) and last.role == "user" and type(last.content) == "string"
  local content = after(is_users and last.content or "")
  messages[#prompt + (is_users and 0 or 1)] = { role = "user", content = content }
  return messages
end

--- Puts the tools and the environment's first observation into a row's prompt.
---@param source rille.PromptSource
---@return rille.PromptSource
function Dialogues:open(source)
  self:prepare(source.tokenizer)
  local row = source.row --[[@as table]]
  local opening = self.environment
    and self.environment:opening(row, self:seed_of(row), source.where)
  self.openings[row] = opening or false
  source.prompt = opening and with_opening(source.prompt, opening) or source.prompt
  source.options.tools = self.toolbox and self.toolbox.schemas or source.options.tools
  return source
end

--- Makes a new group's samples dialogues.
---@param group rille.Group
---@param model rille.Model
function Dialogues:begin(group, model)
  self:prepare(model.tokenizer)
  local seed, opening = self:seed_of(group.row), self.openings[group.row]
  if opening == nil and self.environment and group.row.prompt_ids == nil then
    -- Another process made the prompt.
    opening = self.environment:opening(group.row, seed, group.where) or false
  end
  group.dialogue = { seed = seed, opening = opening or nil }
  group.max_total_tokens = self.config.max_total_tokens
  for _, sample in ipairs(group.samples) do
    sample.messages, sample.tool_rounds, sample.turn_rewards = {}, 0, self.environment and {}
  end
end

--- The ids that were drawn since anything was last added.
local function last_reply(sample, leaves_out)
  local first = sample.mask and #sample.ids + 1 or 1
  while sample.mask and sample.mask[first - 1] == 1 do
    first = first - 1
  end
  return table.move(sample.ids, first, #sample.ids - leaves_out, 1, {})
end

--- Notes a sample's last reply among its messages. Gives it without special tokens, and with them.
local function note_reply(sample, tokenizer, at_stop_token)
  local ids = last_reply(sample, at_stop_token and 1 or 0)
  local reply = tokenizer:decode(ids, { skip_special = true })
  table.insert(sample.messages, { role = "assistant", content = reply })
  return reply, tokenizer:decode(ids)
end

--- A turn whose answer `action` gives, when it has done waiting.
---@return rille.PendingTurn
local function pending(action)
  local task = Task.new(action)
  return {
    poll = function()
      local is_done = task:poll()
      return is_done, task.problem and error(task.problem) or task.result
    end,
    close = function() task:close() end,
  }
end

--- Answers a reply: the tools do if it calls any, and otherwise the environment. Nil if neither has
--- anything to do.
---@param sample rille.Sample
---@param turn rille.Turn
---@return rille.PendingTurn?
function Dialogues:answer(sample, turn)
  local config, group, tokenizer = self.config, turn.group, turn.model.tokenizer
  local template, environment = self:prepare(tokenizer), self.environment
  local reply, whole = note_reply(sample, tokenizer, turn.at_stop_token)
  local has_round = sample.tool_rounds < config.max_tool_rounds
  local calls = self.toolbox and has_round and find_calls(whole, config.max_parallel_calls) or {}
  if #calls == 0 and not environment then
    return nil
  end
  return pending(function()
    local stream = random.stream(turn.key, "turn", #sample.ids)
    local state, messages = environment and environment:state_of(sample, group), nil
    if #calls > 0 then
      local context = { sample = sample, row = group.row, env = state, random = stream }
      messages = self.toolbox:run(calls, context, group.where)
    elseif environment then
      messages = environment:step(sample, group, reply, stream)
    end
    if messages and has_round then
      tables.append(sample.messages, messages)
      local stop_id = turn.at_stop_token and sample.ids[#sample.ids] or nil
      return template:ids_after_reply(messages, stop_id)
    end
  end)
end

--- Completes a sample that has ended.
---@param sample rille.Sample
---@param group rille.Group
---@param model rille.Model
function Dialogues:finish(sample, group, model)
  local messages, replies = assert(sample.messages), 0
  for _, message in ipairs(messages) do
    replies = replies + (message.role == "assistant" and 1 or 0)
  end
  if replies <= sample.tool_rounds then -- the last was cut off
    note_reply(sample, model.tokenizer, false)
  end
  while messages[#messages].role ~= "assistant" do -- an answer that did not fit
    table.remove(messages)
  end
  if self.environment then
    self.environment:finish(sample, group)
  end
end

return Dialogues
