local json = require("rille.json")
local lu = require("luaunit")
local show = require("rille.repl.show")
local T = {}

function T.test_small_values()
  lu.assertEquals(show.results(nil, 0.1 + 0.2, 2.0, 1 / 0, 0 / 0, "a\27[2J\nb"),
    "nil\t0.30000000000000004\t2.0\tinf\tnan\ta\\x1b[2J\nb\n")
  lu.assertEquals(show.value({ 1, "a\n\"", { json.null }, x = {}, ["a b"] = true, [5] = 5 }),
    '{ 1, "a\\n\\"", { null }, [5] = 5, ["a b"] = true, x = {} }')
  lu.assertEquals(show.value(json.decode('{"z": 1, "a": 2}')), "{ z = 1, a = 2 }")
end

function T.test_a_table_that_does_not_fit_gets_lines()
  local long = ("x"):rep(50)
  lu.assertEquals(show.value({ a = long, b = { long, long } }),
    ('{\n  a = "X",\n  b = {\n    "X",\n    "X",\n  },\n}'):gsub("X", long))
end

function T.test_cycles_and_size_are_bounded()
  local cycle, wide = {}, {}
  cycle.self = cycle
  lu.assertEquals(show.value(cycle), "{ self = <cycle> }")
  for i = 1, 100000 do
    wide[i] = i
  end
  lu.assertStrContains(show.value(wide), "200, ... 99800 more,")
  for _ = 1, 30 do
    wide = { wide, wide, wide, wide, wide, wide, wide, wide, wide, wide }
  end
  lu.assertTrue(#show.value(wide) < 20000)
end

function T.test_a_tensor_is_whole_by_itself_and_short_in_a_table()
  local matrix = rille.tensor({ { 1.5, 2 }, { 3, 4 } })
  lu.assertEquals(show.value(matrix), tostring(matrix))
  lu.assertEquals(show.value({ matrix }), "{ Tensor [2, 2] f32 }")
end

return T
