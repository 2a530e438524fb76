local Config = require("rille.models.config")
local json = require("rille.json")
local lu = require("luaunit")
local rope = require("rille.models.rope")
local support = require("tests.support")
local T = {}

local function read(text)
  return rope.read(Config.new(json.decode(text), "config.json"), 32)
end

function T.test_every_scaling_matches_transformers()
  local cases = json.read("tests/fixtures/models/rope.json")
  lu.assertTrue(#cases > 20)
  for _, case in ipairs(cases) do
    local found = rope.read(Config.new(case.config, case.name), case.config.head_dim or 32)
    lu.assertEquals(#found.frequencies, #case.inverse_frequencies, case.name)
    for i, expected in ipairs(case.inverse_frequencies) do
      lu.assertAlmostEquals(found.frequencies[i] / expected, 1, 1e-6, case.name)
    end
    lu.assertAlmostEquals(found.scale, case.attention_factor, 1e-12, case.name)
  end
end

function T.test_pitfall_9_each_setting_is_honoured_or_refused_by_name()
  local yarn = '{"rope_scaling": {"rope_type": "yarn", "factor": 64%s}}'
  lu.assertAlmostEquals(read(yarn:format("")).scale, 1.4159, 1e-4)
  lu.assertEquals(read(yarn:format(', "attention_factor": 1.0')).scale, 1)
  lu.assertEquals(read('{"rope_parameters": {"rope_theta": 500000}}').frequencies[9], 500000 ^ -0.5)
  support.raises("rope_scaling.long_factor", read, yarn:format(', "long_factor": [1]'))
  support.raises('rope_scaling.type is "dynamic"', read, '{"rope_scaling": {"type": "dynamic"}}')
  support.raises("partial_rotary_factor", read, '{"partial_rotary_factor": 0.5}')
  support.raises("rope_scaling.factor is missing", read, '{"rope_scaling": {"type": "linear"}}')
end

return T
