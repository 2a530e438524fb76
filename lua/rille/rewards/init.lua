local builtin = require("rille.rewards.builtin")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local Script = require("rille.rewards.script")

--- Rewards: built-in checkers, and functions in Lua files.
---@class rille.rewards
local M = {}

---@class rille.rewards.Sample
---@field text string The completion, decoded.
---@field ids? integer[]
---@field finish? "stop"|"length"
---@field answer? any
---@field row? table
---@field prompt_ids? integer[]
---@field logprobs? number[]
---@field reward? number Absent if the sample cannot be scored.
---@field reward_parts? table<string, number>

--- The samples of one row.
---@class rille.rewards.Group
---@field row table
---@field where string The row's place, for messages.
---@field prompt_ids? integer[]
---@field samples rille.rewards.Sample[]

---@class rille.Reward
---@field name string The name or path, as it was given.
---@field path? string The Lua file, unless the reward is built in.
---@field script? rille.rewards.Script What the file gave.
---@field package loaded? rille.rewards.Script The script without any edit.
---@field package edited table<table, rille.rewards.Script>
local Reward = {}
Reward.__index = Reward

--- Fails if this reward cannot use a row's answer, so that rows can be checked before training.
---@param answer any
---@param row table
---@param where string
---@return any expected The answer as the reward reads it.
function Reward:check_answer(answer, row, where)
  if self.script then
    return answer
  elseif answer == nil or answer == json.null then
    require("rille.data.columns").missing(row, where, { "answer" }, "--answer-key")
  end
  local checker = builtin[self.name]
  return checker.expect(answer)
    or errors.fail("%s: the reward %s needs an answer that is %s, not %s", where, self.name,
      checker.wants, require("rille.run.terminal").shorten(json.encode(answer), 60))
end

--- Sets `reward` and `reward_parts` in every sample.
---@param groups rille.rewards.Group[]
function Reward:score(groups)
  for _, group in ipairs(groups) do
    for _, sample in ipairs(group.samples) do
      sample.reward, sample.reward_parts = nil, nil
      if not self.script then
        local expected = self:check_answer(sample.answer, group.row, group.where)
        sample.reward = builtin[self.name].matches(sample, expected) and 1 or 0
      end
    end
  end
  if self.script then
    self.script:score(groups)
  end
end

--- Reads the reward's file again. If that fails, the reward stays as it was.
function Reward:reload()
  if not self.path then
    errors.fail("the reward %s is built in, so it has no file to reload", self.name)
  end
  self.loaded = Script.load(self.path)
  self.script = self.loaded
end

--- Scores with another text of the file, or without `edit` as it did before any. Each edit's text
--- is run once. If that fails, the reward stays as it was.
---@param edit? { source: string }
function Reward:use(edit)
  if edit then
    self.edited[edit] = self.edited[edit] or Script.load(self.path, edit.source)
  end
  self.script = edit and self.edited[edit] or self.loaded
end

--- The names of the built-in rewards, sorted.
---@return string[]
function M.names()
  return json.keys(builtin)
end

--- Loads a built-in reward or a Lua file.
---@param name string
---@return rille.Reward
function M.load(name)
  if builtin[name] then
    return setmetatable({ name = name }, Reward)
  elseif not fs.exists(name) then
    local refuse = name:find("[./]") and errors.fail or errors.usage
    refuse("%s: no such reward; give a Lua file or one of %s", name, table.concat(M.names(), ", "))
  end
  local reward = setmetatable({ name = name, path = name, edited = {} }, Reward)
  reward:reload()
  return reward
end

return M
