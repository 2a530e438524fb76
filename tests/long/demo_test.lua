local fs = require("rille.fs")
local lu = require("luaunit")
local real_model = require("tests.support.real_model")
local support = require("tests.support")
local T = {}

for seed = 1, 3 do
  T["test_the_held_out_reward_passes_0_75_with_seed_" .. seed] = function()
    local out = support.temp_path()
    local text = support.succeed({ "demo", "--model", real_model(), "--seed", seed, "--out", out })
    fs.remove_tree(out)
    local before, after = text:match("([%d.]+) before, ([%d.]+) after")
    print(("seed %d: %s before, %s after"):format(seed, before, after))
    lu.assertTrue(tonumber(before) < 0.3 and tonumber(after) > 0.75, text)
  end
end

return T
