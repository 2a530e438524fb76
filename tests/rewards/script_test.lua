local lu = require("luaunit")
local rewards = require("rille.rewards")
local support = require("tests.support")
local T = {}

-- Scores two groups, whose samples' texts are "a", "bb" and "ccc". Gives the three samples.
local function score_with(reward)
  local a, b, c = { text = "a", reward = 9 }, { text = "bb" }, { text = "ccc" }
  reward:score({
    { row = {}, where = "rows.jsonl:3", samples = { a, b } },
    { row = {}, where = "rows.jsonl:8", samples = { c } },
  })
  return a, b, c
end

local function score(source)
  -- Lua cuts a path of this length in its own messages.
  return score_with(rewards.load(support.temp_file(("x"):rep(70) .. ".lua", source)))
end

local function returning(results)
  local sample = score("\nreturn function(sample) return " .. results .. " end")
  return { sample.reward, sample.reward_parts }
end

function T.test_the_forms_of_a_result()
  lu.assertEquals(returning("#sample.text / 2"), { 0.5 })
  lu.assertEquals({ returning("true"), returning("false") }, { { 1 }, { 0 } })
  lu.assertEquals({ returning("nil"), returning('nil, "no judge"') }, { {}, {} })
  lu.assertEquals(returning("3, { right = true }"), { 3, { right = 1 } })
  lu.assertEquals(returning("{ right = 1, tidy = 0.5 }"), { 1.5, { right = 1, tidy = 0.5 } })
  lu.assertEquals(returning("{ reward = 0, length = 7 }"), { 0, { length = 7 } })
end

function T.test_a_bad_result_names_the_function_and_the_row()
  for results, cause in pairs({
    ['"1"'] = 'the reward is the string "1", not a number',
    ["0 / 0"] = "the reward is NaN; give nil for a sample that cannot be scored",
    ["-math.huge"] = "the reward is infinite; give nil for a sample that cannot be scored",
    ["{ tidy = print }"] = 'the part "tidy" is a function, not a number',
    ["{ 1, 2 }"] = "the reward is a list; name its parts, as in { correct = 1 }",
    ['sample.text:find("a")'] = "the reward's second result is a number, not a table of parts",
  }) do
    support.raises("x.lua:2: " .. cause .. " (while scoring rows.jsonl:3)", returning, results)
  end
end

function T.test_an_error_names_its_line_and_the_row()
  for statement, cause in pairs({
    ['error("boom")'] = "boom",
    ['error("boom", 0)'] = "boom",
    ["error({ code = 1 })"] = '{"code":1}',
    ["local _ = sample.x.y"] = "attempt to index a nil value (field 'x')",
    ['require("rille.errors").fail("no judge")'] = "no judge",
  }) do
    local source =
      ("return function(sample)\nif #sample.text == 3 then\n%s end end"):format(statement)
    support.raises(("x"):rep(70) .. ".lua:3: " .. cause .. " (while scoring rows.jsonl:8)", score,
      source)
  end
  support.raises("stack overflow", score, "local function f() return 1 + f() end return f")
end

function T.test_a_batch_returns_rewards_or_sets_them()
  local a, b, c = score("return { batch = function() return { { nil, 2 }, { { x = 3 } } } end }")
  lu.assertEquals({ a.reward, b.reward, c.reward, c.reward_parts }, { nil, 2, 3, { x = 3 } })
  a, b, c = score([[return { batch = function(groups)
    groups[1].samples[2].reward, groups[2].samples[1].reward = true, 4
    groups[2].samples[1].reward_parts = { rank = 1 }
  end }]])
  lu.assertEquals({ a.reward, b.reward, c.reward, c.reward_parts }, { nil, 1, 4, { rank = 1 } })
end

function T.test_a_batch_of_the_wrong_shape_is_refused()
  for _, results in ipairs({ "{ 1, 2, 3 }", "{ { 1, 2 } }", "{ { 1, 2, 3 }, { 4 } }", "5" }) do
    support.raises("x.lua:1: batch must set each sample.reward, or return a list", score,
      "return { batch = function() return " .. results .. " end }")
  end
  support.raises("x.lua:1: boom (while scoring the batch that starts with rows.jsonl:3)", score,
    'return { batch = function() error("boom") end }')
end

function T.test_a_file_that_gives_no_reward_is_refused()
  support.raises("x.lua must end with `return function(sample)", score, "function f() end")
  support.raises("x.lua:2: unexpected symbol", score, "\nreturn )")
  support.raises("x.lua:1: boom (while loading the reward)", score, 'error("boom")')
end

function T.test_reload_swaps_only_on_success()
  local path = support.temp_file(".lua", "\u{FEFF}return function()\r\nreturn 1 end")
  local reward = rewards.load(path)
  support.write(reward.path, "return function(")
  support.raises("cannot load the reward " .. path, reward.reload, reward)
  lu.assertEquals(score_with(reward).reward, 1)
  support.write(path, "return function() return 2 end")
  reward:reload()
  lu.assertEquals(score_with(reward).reward, 2)
end

return T
