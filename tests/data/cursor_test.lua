local cursor = require("rille.data.cursor")
local data = require("rille.data")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function rows(count)
  return data.open("arithmetic", { limit = count })
end

function T.test_unshuffled_rows_wrap_round()
  lu.assertEquals(cursor.new(rows(3), { shuffle = false }):take(7), { 1, 2, 3, 1, 2, 3, 1 })
end

function T.test_each_epoch_has_every_row_in_an_order_of_its_own()
  local place = cursor.new(rows(10), { seed = 1 })
  local first, second = place:take(10), place:take(10)
  lu.assertItemsEquals(first, { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 })
  lu.assertItemsEquals(second, first)
  lu.assertNotEquals(second, first)
  lu.assertEquals(cursor.new(rows(10), { seed = 1 }):take(10), first)
  lu.assertNotEquals(cursor.new(rows(10), { seed = 2 }):take(10), first)
end

function T.test_a_resumed_cursor_gives_the_same_rows()
  for _, taken in ipairs({ 0, 6, 10, 13 }) do
    local straight, resumed = cursor.new(rows(10)), cursor.new(rows(10))
    straight:take(taken)
    resumed:take(3)
    resumed:load_state(json.decode(json.encode(straight:state())))
    lu.assertEquals(resumed:take(25), straight:take(25))
  end
end

function T.test_changed_data_is_refused_unless_allowed()
  local old, new = cursor.new(rows(10)), cursor.new(rows(4), { shuffle = false })
  old:take(7)
  support.raises("arithmetic has changed since the checkpoint (10 rows then, 4 now)",
    new.load_state, new, old:state())
  new:load_state(old:state(), { allow_changed_data = true })
  lu.assertEquals({ new:take(2), new.epoch }, { { 1, 2 }, 2 })
end

function T.test_a_damaged_state_is_refused()
  local place = cursor.new(rows(4))
  support.raises("is damaged", place.load_state, place, { epoch = 1, position = -1 })
end

return T
