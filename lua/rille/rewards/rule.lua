--- The grader for a built-in reward.
local builtin = require("rille.rewards.builtin")
local errors = require("rille.errors")
local json = require("rille.json")

---@class rille.rewards.Rule: rille.rewards.Grader
---@field private name string
local Rule = {}
Rule.__index = Rule

function Rule:check(answer, row, where)
  local rule = builtin[self.name]
  if not rule.expect then
    return answer
  elseif answer == nil or answer == json.null then
    require("rille.data.columns").missing(row, where, { "answer" }, "--answer-key")
  end
  return rule.expect(answer)
    or errors.fail("%s: the reward %s needs an answer that is %s, not %s", where, self.name,
      rule.wants, require("rille.terminal").shorten(json.encode(answer), 60))
end

function Rule:score(groups)
  for _, group in ipairs(groups) do
    for _, sample in ipairs(group.samples) do
      local expected = self:check(sample.answer, group.row, group.where)
      local score = builtin[self.name].score(sample, expected)
      sample.reward = math.type(score) and score --[[@as number]] or score and 1 or 0
    end
  end
end

---@param name string
---@return rille.rewards.Grader
return function(name)
  return setmetatable({ name = name }, Rule)
end
