local errors = require("rille.errors")
local explain = require("rille.explain")
local json = require("rille.json")
local random = require("rille.random")

--- The file of `--env`. It returns a table of methods, whose `self` is `sample.env`. While that
--- holds only plain data, a sample can be checkpointed in mid-episode.
---@class rille.tools.Environment
---@field private path string
---@field private methods table<string, function>
---@field private meta table
local Environment = {}
Environment.__index = Environment

--- Runs the file.
---@param path string
---@return rille.tools.Environment
function Environment.load(path)
  local methods = require("rille.tools.user_file")(path)
  if type(methods) ~= "table" or type(methods.reset) ~= "function"
    or type(methods.step) ~= "function" then
    errors.fail("%s must return a table with the methods reset(row, random) and step(reply)", path)
  end
  return setmetatable({ path = path, methods = methods, meta = { __index = methods } }, Environment)
end

--- Fails over what a method gave.
---@private
function Environment:refuse(method, problem, where)
  local line = debug.getinfo(self.methods[method], "S").linedefined
  errors.fail("%s:%d: %s %s (for %s)", self.path, line, method, problem, where)
end

--- Calls a method, if the file has it.
---@private
function Environment:call(method, state, where, ...)
  if not self.methods[method] then
    return
  end
  local ok, first, second, third = xpcall(self.methods[method], explain.handler,
    setmetatable(state, self.meta), ...)
  if not ok then
    first.message = first.is_interruption and first.message
      or ("%s (for %s)"):format(first.message, where)
    error(first)
  end
  return first, second, third
end

---@private
function Environment:reset(state, row, seed, where)
  local opening = self:call("reset", state, where, row, random.stream(seed))
  if opening ~= nil and type(opening) ~= "string" then
    self:refuse("reset", ("must give text or nil, not a %s"):format(type(opening)), where)
  end
  return opening
end

--- A row's first observation, which is part of its prompt, from an episode that goes no further.
---@param row table
---@param seed integer
---@param where string
---@return string?
function Environment:opening(row, seed, where)
  local state = {}
  local opening = self:reset(state, row, seed, where)
  self:call("close", state, where)
  return opening
end

--- A sample's state, which is reset when it is first needed.
---@param sample rille.Sample
---@param group rille.Group
---@return table
function Environment:state_of(sample, group)
  if not sample.env then
    sample.env = {}
    if self:reset(sample.env, group.row, group.dialogue.seed, group.where)
      ~= group.dialogue.opening then
      self:refuse("reset", "gave a text that is not the one in the prompt; it may depend only on "
        .. "its row and its random stream, and a row with prompt_ids can take none", group.where)
    end
  end
  return setmetatable(sample.env, self.meta)
end

---@private
function Environment:add_reward(method, reward, sample, where)
  if reward ~= nil and not (math.type(reward) and reward - reward == 0) then
    self:refuse(method, ("must give a finite number or nil as the reward, not %s"):format(reward),
      where)
  end
  table.insert(sample.turn_rewards, reward or 0)
end

local function messages_of(observation)
  if type(observation) == "string" then
    return { { role = "user", content = observation } }
  end
  local is_list = json.is_array(observation) and #observation > 0
  for _, message in ipairs(is_list and observation or { false }) do
    if type(message) ~= "table" or type(message.role) ~= "string"
      or message.role == "assistant" or type(message.content) ~= "string" then
      return nil
    end
  end
  return observation
end

--- Passes a reply on, and notes its reward. Gives the observation, or nil if the episode is done.
---@param sample rille.Sample
---@param group rille.Group
---@param reply string
---@param stream rille.Stream
---@return table[]? messages
function Environment:step(sample, group, reply, stream)
  local observation, reward, is_done = self:call("step", self:state_of(sample, group), group.where,
    reply, stream)
  self:add_reward("step", reward, sample, group.where)
  if is_done or observation == nil then
    return nil
  end
  return messages_of(observation) or self:refuse("step", "must give observation, reward, done; an "
    .. "observation is text, or a list of messages with role (not assistant) and content",
    group.where)
end

--- Ends a sample's episode, however that came about.
---@param sample rille.Sample
---@param group rille.Group
function Environment:finish(sample, group)
  local state = self:state_of(sample, group)
  if self.methods.finish then
    local reward = self:call("finish", state, group.where, sample)
    self:add_reward("finish", reward, sample, group.where)
  end
  self:call("close", state, group.where)
end

return Environment
