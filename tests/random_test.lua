local lu = require("luaunit")
local random = require("rille.random")
local T = {}

function T.test_keys_name_the_stream()
  lu.assertEquals(random.stream(1, "a", 2):bits(), random.stream(1, "a", 2.0):bits())
  local seen = {}
  local names = { { 1 }, { 2 }, { 1, 2 }, { 2, 1 }, { 1, "ab" }, { 1, "a", "b" }, { 1, 97 } }
  for _, keys in ipairs(names) do
    local draw = random.stream(table.unpack(keys)):bits()
    lu.assertNil(seen[draw])
    seen[draw] = true
  end
  lu.assertErrorMsgContains("integer or a string", random.stream, 0.5)
end

function T.test_a_restored_stream_repeats_its_draws()
  local stream, other = random.stream(3), random.stream(4)
  stream:normal()
  other:load_state(stream:state())
  lu.assertEquals(other:shuffle({ 1, 2, 3, 4, 5 }), stream:shuffle({ 1, 2, 3, 4, 5 }))
end

function T.test_moments()
  local stream, count = random.stream(5), 20000
  local uniform, squares, faces = 0, 0, { 0, 0, 0 }
  for _ = 1, count do
    uniform, squares = uniform + stream:uniform(), squares + stream:normal() ^ 2
    local face = stream:integer(1, 3)
    faces[face] = faces[face] + 1 / count
  end
  lu.assertAlmostEquals(uniform / count, 0.5, 0.01)
  lu.assertAlmostEquals(squares / count, 1, 0.04)
  lu.assertAlmostEquals(faces, { 1 / 3, 1 / 3, 1 / 3 }, 0.015)
end

return T
