local advantage = require("rille.rl.advantage")
local lu = require("luaunit")
local T = {}

local function advantages(count, rewards)
  local samples = {}
  for i = 1, count do
    samples[i] = { reward = rewards[i] }
  end
  return advantage.group_normalised({ { samples = samples } })
end

function T.test_pitfall_10_groups_with_no_spread()
  lu.assertEquals(advantages(8, { 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35 }),
    { 0, 0, 0, 0, 0, 0, 0, 0 })
  lu.assertAlmostEquals(advantages(4, { 1, 0, 0, 0 }), { 1.4997, -0.4999, -0.4999, -0.4999 }, 1e-6)
end

function T.test_an_unscored_sample_gets_0_and_does_not_count()
  lu.assertAlmostEquals(advantages(5, { 1, 0, nil, 0, 0 }),
    { 1.4997, -0.4999, 0, -0.4999, -0.4999 }, 1e-6)
  lu.assertEquals(advantages(2, { nil, 1 }), { 0, 0 })
  lu.assertEquals(advantages(2, {}), { 0, 0 })
end

return T
