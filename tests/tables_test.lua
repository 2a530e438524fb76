local lu = require("luaunit")
local tables = require("rille.tables")
local T = {}

function T.test_contains_compares_whole_entries()
  lu.assertTrue(tables.contains({ "a", "b" }, "b"))
  lu.assertFalse(tables.contains({ "a", "b" }, "a b"))
  lu.assertFalse(tables.contains({}, nil))
end

function T.test_set_of()
  lu.assertEquals(tables.set_of({ "a", 2, "a" }), { a = true, [2] = true })
end

function T.test_append_extends_the_first_list_itself()
  local list = { 1 }
  lu.assertIs(tables.append(list, { 2, 3 }), list)
  lu.assertEquals(list, { 1, 2, 3 })
end

function T.test_repeated()
  lu.assertEquals({ tables.repeated(false, 2), tables.repeated(1, 0) }, { { false, false }, {} })
end

function T.test_merged_prefers_the_later_table_and_changes_neither()
  local first = { a = 1, b = true }
  lu.assertEquals(tables.merged(first, { b = false, c = 3 }), { a = 1, b = false, c = 3 })
  lu.assertEquals(first, { a = 1, b = true })
end

return T
