local lu = require("luaunit")
local ops = require("rille.tensor.ops")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function sample(logits, draws, settings)
  return ops.sample(logits, draws, settings.temperature or 1,
    settings.vocabulary or logits:size(2), settings.top_k or 0, settings.top_p or 1,
    settings.min_p or 0, settings.banned)
end

local function random_draws(stream, count)
  local draws = {}
  for i = 1, count do
    draws[i] = stream:bits()
  end
  return rille.tensor(draws, "i64")
end

-- The probability of each id + 1, with the filters as transformers applies them: by sorting.
local function probabilities(logits, settings)
  local ranked, total = {}, 0
  for i = 1, settings.vocabulary or #logits do
    ranked[i] = { id = i, weight = math.exp(logits[i] / (settings.temperature or 1)) }
  end
  table.sort(ranked, function(a, b) return a.weight > b.weight end)
  for place = 1, math.min(#ranked, settings.top_k or #ranked) do
    total = total + ranked[place].weight
  end
  local result, kept = {}, 0
  for place, token in ipairs(ranked) do
    if place > (settings.top_k or place) or kept >= (settings.top_p or 2) * total
      or token.weight < (settings.min_p or 0) * ranked[1].weight then
      break
    end
    result[token.id], kept = token.weight, kept + token.weight
  end
  for id, weight in pairs(result) do
    result[id] = weight / kept
  end
  return result
end

local function frequencies(logits, draws, settings)
  local rows, shares = rille.tensor(logits):expand(#draws, #logits), {}
  for _, id in ipairs(sample(rows, draws, settings):to_list()) do
    shares[id + 1] = (shares[id + 1] or 0) + 1 / #draws
  end
  return shares
end

-- Evenly spaced draws give each token its share to within one draw, so no luck is involved.
local SPACED = 1 << 11

local function spaced_draws()
  return rille.arange(SPACED) * (1 << 53) + (1 << 52)
end

function T.test_filters_keep_the_right_tokens_in_the_right_shares()
  local stream, randn = tensors.draws("filters")
  for case = 1, 40 do
    local _ <close> = rille.scope()
    local logits = (randn(tensors.choose(stream, { 1, 5, 17, 40, 40, 300, 530 })) * 2):to_list()
    local settings = {
      temperature = tensors.choose(stream, { 1, 0.5, 1.6 }),
      top_k = case & 1 > 0 and stream:integer(1, 20) or nil,
      top_p = case & 2 > 0 and 0.05 + 0.9 * stream:uniform() or nil,
      min_p = case & 4 > 0 and 0.3 * stream:uniform() or nil,
      vocabulary = math.max(1, #logits - case % 3),
    }
    local expected = probabilities(logits, settings)
    local shares = frequencies(logits, spaced_draws(), settings)
    for id = 1, #logits do
      local label = ("case %d, token %d"):format(case, id - 1)
      lu.assertFalse(shares[id] ~= nil and expected[id] == nil, label)
      lu.assertAlmostEquals(shares[id] or 0, expected[id] or 0, 1.01 / SPACED, label)
    end
  end
end

function T.test_random_draws_follow_the_softmax()
  local logits, count = { 0.3, -1, 2, 0, 1.1, -3 }, 20000
  local shares = frequencies(logits, random_draws(tensors.draws("softmax"), count), {})
  for id, chance in ipairs(probabilities(logits, {})) do
    lu.assertAlmostEquals(shares[id], chance, 4 * math.sqrt(chance * (1 - chance) / count))
  end
end

function T.test_output_rows_with_no_token_are_never_drawn()
  local shares = frequencies({ 0, 0, 0, 0 }, spaced_draws(), { vocabulary = 3 })
  lu.assertAlmostEquals(shares, { 1 / 3, 1 / 3, 1 / 3 }, 1 / SPACED)
end

function T.test_the_extreme_draws_stay_inside_the_filter()
  local logits = rille.tensor({ -9, 1, 2, -9 }):expand(2, 4)
  lu.assertEquals(sample(logits, rille.tensor({ 0, -1 }, "i64"), { top_k = 2 }):to_list(), { 1, 2 })
end

function T.test_greedy_takes_the_first_likeliest_token_that_is_not_banned()
  local logits = rille.tensor({ 1, 3, 3, 2, 9 }):expand(3, 5)
  local banned = rille.tensor({ { -1, -1 }, { 1, -1 }, { 2, 1 } }, "i32")
  local settings = { temperature = 0, vocabulary = 4, banned = banned }
  lu.assertEquals(sample(logits, rille.arange(3), settings):to_list(), { 1, 2, 3 })
end

function T.test_a_ban_comes_before_the_filters()
  local banned = rille.zeros(SPACED, 1, { dtype = "i32" })
  local shares = frequencies({ 9, 1, 1, 0 }, spaced_draws(), { top_k = 2, banned = banned })
  lu.assertEquals(shares, { [2] = 0.5, [3] = 0.5 })
end

function T.test_logits_that_are_not_finite_are_an_error()
  for _, row in ipairs({ { 0, 0 / 0 }, { 0 / 0, 0 }, { 0, math.huge }, { -math.huge } }) do
    for _, temperature in ipairs({ 0, 1 }) do
      support.raises("not finite", sample, rille.tensor({ row }), rille.arange(1),
        { temperature = temperature })
    end
  end
end

function T.test_a_draw_depends_on_its_own_row_alone()
  local stream, randn = tensors.draws("rows")
  for _, size in ipairs({ { 0, 9 }, { 1, 1 }, { 301, 33 }, { 9, 257 }, { 6, 5003 } }) do
    for _, settings in ipairs({ {}, { temperature = 0 }, { top_k = 30, top_p = 0.8 } }) do
      local label, logits = table.concat(size, " x "), randn(table.unpack(size))
      local draws = random_draws(stream, #logits)
      tensors.everywhere(label, function() return sample(logits, draws, settings) end)
      tensors.assert_rows_independent(label, stream, #logits, function(first, count)
        return sample(logits:narrow(1, first, count), draws:narrow(1, first, count), settings)
      end)
    end
  end
end

return T
