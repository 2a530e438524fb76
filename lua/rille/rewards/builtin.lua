local json = require("rille.json")
local numbers = require("rille.rewards.numbers")
local trim = require("rille.plain_text").trim

--- A rule that scores a sample.
---@class rille.rewards.Builtin
---@field wants? string What an answer must be, for a message.
---@field expect? fun(answer: any): any The answer as `score` takes it, or nil if it is unfit.
--- Without it, rows need no answer.
---@field score fun(sample: rille.rewards.Sample, expected: any): number|boolean

---@param answer any
---@return rille.rewards.Value?
local function expect_number(answer)
  if type(answer) == "number" then
    return numbers.only(json.encode(answer))
  elseif type(answer) == "string" then
    local is_marked, value = numbers.marked(answer)
    return is_marked and value or not is_marked and numbers.only(answer) or nil
  end
end

local A_NUMBER = 'a number, or a solution with "#### NUMBER"'

---@type table<string, rille.rewards.Builtin>
local builtin = {}

for name, verifier in pairs(require("rille.rewards.verifiers")) do
  builtin[name] = verifier
end

builtin["final-number"] = {
  wants = A_NUMBER,
  expect = expect_number,
  score = function(sample, expected)
    return numbers.final(sample.text) == expected
  end,
}

builtin.gsm8k = builtin["final-number"]

builtin.arithmetic = {
  wants = A_NUMBER,
  expect = expect_number,
  score = function(sample, expected)
    return sample.finish == "stop" and numbers.last(sample.text) == expected
  end,
}

builtin.exact = {
  wants = "a string, a number or a boolean",
  expect = function(answer)
    if type(answer) ~= "table" then
      return type(answer) == "string" and trim(answer) or json.encode(answer)
    end
  end,
  score = function(sample, expected)
    return trim(sample.text) == expected
  end,
}

builtin.env = {
  score = function(sample)
    if not sample.turn_rewards then
      require("rille.errors").usage("the reward env needs samples that were drawn with --env")
    end
    local sum = 0
    for _, reward in ipairs(sample.turn_rewards) do
      sum = sum + reward
    end
    return sum
  end,
}

return builtin
