local hooks = require("rille.hooks")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local word = hooks.declare("test.word", "Gives a word", function()
  return "o"
end)
local before

function T.setUp()
  before = hooks.snapshot()
end

function T.tearDown()
  hooks.restore(before)
end

local function wrap(owner, mark)
  hooks.apply(owner, function(patcher)
    patcher:wrap("test.word", function(inner)
      return ("%s(%s)"):format(mark or owner, inner())
    end)
  end)
end

local function replace(owner, options)
  hooks.apply(owner, function(patcher)
    patcher:replace("test.word", function()
      return owner
    end, options)
  end)
end

function T.test_the_replacement_is_innermost_and_undo_is_by_owner()
  wrap("A")
  replace("r")
  wrap("B")
  lu.assertEquals({ word(), hooks.call("test.word") }, { "B(A(r))", "B(A(r))" })
  wrap("A", "A2")
  lu.assertEquals(word(), "B(A2(r))")
  hooks.undo("r")
  hooks.undo("B")
  lu.assertEquals(word(), "A2(o)")
end

function T.test_a_conflict_names_both_owners_and_changes_nothing()
  replace("first")
  local _, problem = pcall(hooks.apply, "second", function(patcher)
    patcher:wrap("test.word", error)
    patcher:replace("test.word", function() end)
  end)
  lu.assertStrMatches(tostring(problem),
    "first %(.*hooks_test.lua:%d+%) and second %(.*test.word.*")
  lu.assertEquals(word(), "first")
end

function T.test_force_wins_in_either_order_and_the_loser_is_recorded()
  replace("forced", { force = true })
  replace("plain")
  lu.assertEquals({ word(), hooks.describe("test.word").overridden[1].owner },
    { "forced", "plain" })
  hooks.undo("forced")
  lu.assertEquals(word(), "plain")
  replace("forced", { force = true })
  lu.assertEquals(word(), "forced")
end

function T.test_an_unknown_hook_suggests_the_near_one_and_applies_nothing()
  support.raises("no hook test.wrod; did you mean test.word?", hooks.apply, "x", function(patcher)
    patcher:replace("test.word", error)
    patcher:wrap("test.wrod", error)
  end)
  lu.assertEquals(word(), "o")
end

function T.test_a_hook_can_yield_passes_nils_and_counts_calls()
  local echo = hooks.declare("test.echo", "Yields", function(...)
    return coroutine.yield(...)
  end)
  local resume = coroutine.wrap(echo)
  lu.assertEquals(table.pack(resume(1, nil)), { 1, n = 2 })
  require("rille.host.system").sleep(0.002)
  lu.assertEquals(table.pack(resume(nil, 2, nil)), { [2] = 2, n = 3 })
  lu.assertEquals(hooks.describe("test.echo").calls, 1)
  lu.assertTrue(hooks.describe("test.echo").seconds >= 0.002)
end

function T.test_a_field_is_swapped_only_while_patched()
  local holder = { abs = math.abs }
  hooks.declare_field("test.abs", "Absolute value", holder, "abs")
  lu.assertIs(holder.abs, math.abs)
  hooks.apply("double", function(patcher)
    patcher:wrap("test.abs", function(inner, x)
      return 2 * inner(x)
    end)
  end)
  lu.assertEquals(holder.abs(-3), 6)
  hooks.undo("double")
  lu.assertIs(holder.abs, math.abs)
end

return T
