local Tracked = require("rille.storage.tracked")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function sample()
  return { off = false, seen = { [7] = 1, [9.5] = false, ["7"] = 2 }, bytes = "\xff\0",
    third = 1 / 3,
    limit = -math.huge, list = { 1, 2.0, {} }, ["$number"] = "inf" }
end

function T.test_a_state_comes_back_exactly_and_into_the_same_tables()
  local tracked, data = Tracked.new(), sample()
  local seen = data.seen
  tracked:add("data", data)
  local text = json.encode(tracked:snapshot())
  data.extra, data.off, seen[7], seen[8] = 1, true, nil, 1
  tracked:load_states(json.decode(text), {})
  lu.assertEquals(data, sample())
  lu.assertIs(data.seen, seen)
  lu.assertEquals(math.type(data.list[2]), "float")
end

function T.test_what_cannot_be_stored_is_named()
  local tracked, data = Tracked.new(), { inner = { action = print } }
  tracked:add("data", data)
  support.raises("data.inner.action is a function", tracked.snapshot, tracked)
  data.inner = data
  support.raises("holds itself", tracked.snapshot, tracked)
  support.raises("restore and version", tracked.add, tracked, "half", { save = print })
  support.raises("a name has", tracked.add, tracked, "../up", {})
end

function T.test_states_are_the_same_only_to_the_bit()
  local values = { 0, 0.0, -0.0, 1, 1.0, "1", false, json.null, {}, { 1 }, { 1, 2 }, { a = { 1 } } }
  for i, a in ipairs(values) do
    for j, b in ipairs(values) do
      lu.assertEquals(Tracked.is_same({ a }, { Tracked.copy(b, "b") }), i == j)
    end
  end
end

return T
