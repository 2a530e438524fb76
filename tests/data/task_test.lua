local data = require("rille.data")
local lu = require("luaunit")
local rewards = require("rille.rewards")
local support = require("tests.support")
local task = require("rille.data.task")
local T = {}

function T.test_arithmetic_holds_out_16_of_the_81_sums()
  local train, test = data.open("arithmetic"), data.open("arithmetic:test")
  lu.assertEquals({ #train, #test, train.default_reward }, { 65, 16, "arithmetic" })
  for _, split in ipairs({ train, test }) do
    split:check(function(row)
      local a, b = split:prompt(row):match("^What is ([1-9]) %+ ([1-9])%?$")
      lu.assertEquals(split:answer(row), a + b)
    end)
  end
end

function T.test_no_prompt_repeats_and_the_right_answer_earns_the_tasks_reward()
  for _, name in ipairs(task.names()) do
    local seen = {}
    for _, split in ipairs({ "train", "test" }) do
      local dataset = data.open(name, { split = split })
      local reward = rewards.load(dataset.default_reward)
      dataset:check(function(row, where)
        lu.assertNil(seen[row.prompt], where)
        seen[row.prompt] = true
        local right = load("return " .. row.prompt:match("^What is (.*)%?$"))()
        local sample = { text = tostring(right), finish = "stop", answer = row.answer }
        reward:score({ { row = row, where = where, samples = { sample } } })
        lu.assertEquals(sample.reward, 1, where)
      end)
    end
  end
end

function T.test_an_unknown_split_is_refused()
  support.raises('the splits train and test, not "dev"', data.open, "arithmetic:dev")
end

return T
