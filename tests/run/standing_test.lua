local Standing = require("rille.run.standing")
local lu = require("luaunit")
local random = require("rille.random")
local tables = require("rille.tables")
local T = {}

-- For each option, how all stood once it had got its last value.
local function views_of(layers)
  local values, views = {}, {}
  for _, layer in ipairs(layers) do
    values = tables.merged(values, layer)
    for name in pairs(layer) do
      views[name] = values
    end
  end
  return views
end

function T.test_few_layers_stand_for_the_whole_history()
  local stream, standing, history = random.stream(1), Standing.new(), {}
  for line = 1, 150 do
    history[line] = {}
    for _ = 1, stream:integer(0, 2) do
      history[line]["option " .. stream:integer(1, 6)] = line
    end
    standing = standing:after({ action = "set" }, history[line])
    lu.assertEquals(views_of(standing.layers), views_of(history))
    lu.assertTrue(#standing.layers <= 6)
  end
end

function T.test_a_feature_keeps_its_place_and_its_last_two_texts()
  local standing, changes = Standing.new(), {}
  for line, name in ipairs({ "a", "b", "a", "a" }) do
    changes[line] = { action = "reload", name = name, source = "text " .. line }
    standing = standing:after(changes[line], {})
  end
  lu.assertEquals(standing.features,
    { { newest = changes[4], before = changes[3] }, { newest = changes[2] } })
end

return T
