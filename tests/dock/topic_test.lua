local dock_module = require("rille.dock")
local fs = require("rille.fs")
local live = require("tests.support.live")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local SPEC = { prompts = 4, group_size = 2, columns = { "prompts", "responses", "scores" },
  consumers = { "rollout", "reward", "train" } }

local function rows_held(dock)
  local counts = {}
  for i, usage in ipairs(dock:usage()) do
    counts[i] = usage.rows
  end
  return counts
end

function T.test_a_consumer_gets_whole_ready_groups_once_and_no_unwritten_cell()
  local dock <close> = dock_module.serve({ shards = 3 })
  local topic = dock:add("step", SPEC)
  topic:put_prompts({ prompts = { { 1 }, { 2, 2 }, { 3 }, { 4 } } })
  lu.assertEquals(rows_held(dock), { 2, 2, 4 })
  topic:put({ responses = { "a", "filler", "c", "d" } }, { 1, -1, 3, 4 })
  lu.assertNil(topic:get("reward", { "prompts", "responses" }, 4))
  local batch = topic:get("reward", { "prompts", "responses" }, 2)
  lu.assertEquals({ batch.indexes, batch.data },
    { { 3, 4 }, { prompts = { { 2, 2 }, { 2, 2 } }, responses = { "c", "d" } } })
  lu.assertNil(topic:get("reward", { "responses" }, 2))
  lu.assertEquals(topic:get("reward", { "responses" }, 1, { groups = false }).indexes, { 1 })
  topic:put({ responses = { "again" } }, { 3 })
  lu.assertEquals(topic:get_rows("reward", { "responses" }, { 4, 3 }).data.responses,
    { "d", "again" })
  support.raises("still lack responses after 0.01 s", topic.get_rows, topic, "reward",
    { "responses" }, { 2, 5, 6, 7 }, 0.01)
  lu.assertFalse(topic:all_consumed("reward"))
  topic:get_rows("reward", { "prompts" }, { 8 })
  lu.assertTrue(topic:all_consumed("reward"))
  topic:update_metrics({ lr = 1 })
  topic:update_metrics({ time = 2 }, true)
  topic:update_metrics({ time = 3 }, true)
  lu.assertEquals(topic:get_metrics(), { lr = 1, time = { 2, 3 } })
  topic:clear()
  lu.assertEquals({ topic:get_metrics(), topic:all_consumed("reward"), rows_held(dock) },
    { {}, false, { 0, 0, 0 } })
  lu.assertEquals({ topic:reserve(5), topic:reserve(5), topic:reserve(1) },
    { { 1, 2, 3, 4, 5 }, { 6, 7, 8 }, {} })
  topic:resize(1)
  topic:extend({ columns = { "values" }, consumers = { "critic" } })
  topic:put_prompts({ values = { 0.5 } })
  lu.assertEquals(dock:topic("step"):get("critic", { "values" }, 2).data.values, { 0.5, 0.5 })
  dock:delete("step")
  lu.assertEquals(rows_held(dock), { 0, 0, 0 })
end

function T.test_wrong_calls_name_their_cause_and_change_nothing()
  local dock <close> = dock_module.serve()
  local topic, one, deep = dock:add("step", SPEC), { scores = { 1 } }, {}
  for _ = 1, 200 do
    deep = { deep }
  end
  for message, call in pairs({
    ["a topic step already"] = { dock.add, dock, "step", SPEC },
    ["no topic stop"] = { dock.topic, dock, "stop" },
    ["no topic gone"] = { dock.delete, dock, "gone" },
    ["at most 1048576 rows"] = { dock.add, dock, "huge", { prompts = 1 << 40 } },
    ["unknown field column"] = { dock.add, dock, "typo", { prompts = 1, column = {} } },
    ["a list of indexes"] = { topic.put, topic, one, {} },
    ["from 1 to 8, so it has no row 9"] = { topic.put, topic, one, { 9 } },
    ["no row 0"] = { topic.put, topic, one, { 0 } },
    ["no column score; did you mean scores?"] = { topic.put, topic, { score = { 1 } }, { 1 } },
    ["must be a list of 2"] = { topic.put, topic, one, { 1, 2 } },
    ["not a function"] = { topic.push, topic, { scores = { 1, print } } },
    ["over 150 deep"] = { topic.put, topic, { scores = { deep } }, { 1 } },
    ["no consumer nobody"] = { topic.get, topic, "nobody", {}, 2 },
    ["a count of 6 must divide its 8 rows"] = { topic.get, topic, "train", {}, 6 },
    ["multiple of the 2 in a group"] = { topic.get, topic, "train", {}, 1 },
    ["whole groups of 2"] = { topic.push, topic, one },
    ["from 1 to 64 shards"] = { dock_module.serve, { shards = 0 } },
  }) do
    support.raises(message, table.unpack(call))
  end
  lu.assertEquals({ #topic:reserve(8), rows_held(dock) }, { 8, { 0 } })
end

function T.test_tensors_keep_their_bits_and_are_padded_on_request()
  local dock <close> = dock_module.serve()
  local topic = dock:add("step", SPEC)
  local weights = rille.randn(40, 3):to("bf16")
  topic:put({ prompts = { { 5 }, rille.tensor({ 6, 7 }, "i32") }, scores = { { 0.5, 1 }, { 2.0 } },
    responses = { weights:transpose(1, 2), { image = rille.zeros(0) } } }, { 1, 2 })
  local data = topic:get("train", SPEC.columns, 2).data
  lu.assertEquals({ data.responses[1].dtype, data.responses[1]:to_table() },
    { "bf16", weights:transpose(1, 2):to_table() })
  lu.assertEquals(data.responses[2].image.shape, { 0 })
  lu.assertEquals(dock_module.pad(data.prompts, 9):to_table(), { { 5, 9 }, { 6, 7 } })
  lu.assertEquals(dock_module.pad(data.scores, 9):to_table(), { { 0.5, 1 }, { 2, 0 } })
end

function T.test_balanced_reads_even_out_the_lengths()
  local dock <close> = dock_module.serve()
  local topic, cells = dock:add("t", { prompts = 6, columns = { "x" }, consumers = { "c" } }), {}
  for i, length in ipairs({ 8, 7, 6, 5, 4, 1 }) do
    cells[i] = ("x"):rep(length)
  end
  topic:push({ x = cells })
  lu.assertEquals(topic:get("c", { "x" }, 3, { pick = "balanced" }).indexes, { 1, 4, 5 })
  lu.assertEquals(topic:get("c", { "x" }, 3, { pick = "balanced" }).indexes, { 2, 3, 6 })
end

function T.test_the_balanced_pick_is_that_of_a_search_through_all_parts()
  local stream = require("rille.random").stream(1)
  for _ = 1, 200 do
    local wanted, offers, lengths, parts = stream:integer(1, 5), {}, {}, {}
    for i = 1, stream:integer(wanted, 40) do
      offers[i], lengths[i], parts[i] = i, stream:integer(0, 6), { load = 0 }
    end
    local found = require("rille.dock.balance")(offers, lengths, wanted)
    for i = 1, #offers // wanted * wanted do
      local best
      for _, part in ipairs({ table.unpack(parts, 1, #offers // wanted) }) do
        local is_better = not best or 10 * part.load + #part < 10 * best.load + #best
        best = #part < wanted and is_better and part or best
      end
      best.load, best[#best + 1] = best.load + lengths[offers[i]], offers[i]
    end
    lu.assertEquals({ table.unpack(found) }, { table.unpack(parts[1]) })
  end
end

function T.test_partial_rollout_offers_unfinished_rows_again_and_keeps_untrained_ones()
  local dock <close> = dock_module.serve({ shards = 2 })
  local topic = dock:add("t", { prompts = 2, group_size = 2, columns = SPEC.columns,
    consumers = SPEC.consumers, partial = { rollout = "rollout", trainer = "train", max_age = 1 } })
  local function train() return topic:get("train", { "responses" }, 2) end
  topic:push({ prompts = { "a", "a", "b", "b" } })
  topic:get("rollout", { "prompts" }, 4):finish({ responses = { 1, 2, 3, 4 } },
    { true, true, true, false })
  lu.assertEquals(train().indexes, { 1, 2 })
  lu.assertNil(train())
  topic:clear()
  lu.assertEquals(topic:push({ prompts = { "c", "c" } }), { 1, 2 })
  local old = topic:get("rollout", { "prompts" }, 1, { groups = false })
  lu.assertEquals({ old.indexes, old.ages }, { { 4 }, { 1 } })
  topic:get("rollout", { "prompts" }, 2):finish({ responses = { 5, 6 } }, { true, true })
  lu.assertNil(train(), "it waits for the row of the greatest age")
  old:finish({ responses = { 44 } }, { true })
  lu.assertEquals({ train().data.responses, train().data.responses }, { { 3, 44 }, { 5, 6 } })
end

function T.test_a_lost_lease_offers_its_rows_again_and_voids_the_late_write()
  local dock <close> = dock_module.serve()
  local topic = dock:add("t", { prompts = 1, columns = { "x", "y" }, consumers = { "a", "b" } })
  topic:push({ x = { 1 } })
  local silent <close> = dock_module.connect(dock.address)
  silent:announce({ name = "silent" })
  local first = silent:get("a", { "x" }, 1, { lease = 0.01 })
    or silent:get("a", { "x" }, 1, { lease = 1 }) -- a busy machine may lose the first in its read
  local gone = dock_module.connect(dock.address)
  lu.assertTrue(gone:get("a", { "x" }, 1, { lease = 1000, wait = 60 }).attempts >= 1)
  local member = dock:members()[1]
  lu.assertEquals({ member.about, member.silence > 0.01 }, { { name = "silent" }, true })
  gone:close()
  local last = topic:get("a", { "x" }, 1, { lease = 1000, wait = 60 })
  lu.assertEquals({ last:finish({ y = { "right" } }), first:is_held(),
    first:finish({ y = { "late" } }) }, { true, false, false })
  lu.assertEquals(topic:get("b", { "y" }, 1).data.y, { "right" })
end

local PRODUCER = [[
local dock <close> = rille.dock.connect(arg[1])
local topic, name = dock:topic("queue"), arg[2]
for i = 1, 30 do
  topic:push({ x = { name .. i } })
  io.stderr:write(i, " pushed\n")
end]]

function T.test_a_full_queue_holds_its_producers_and_each_consumer_gets_each_row_once()
  local folder, script = support.temp_path(), support.temp_file(".lua", PRODUCER)
  fs.make_folder(folder)
  local dock <close> = dock_module.serve({ shards = 2, folder = folder })
  local topic = dock:add("queue", { prompts = 4, columns = { "x" }, consumers = { "a", "b" } })
  local first <close> = live.start({ script, folder, "p" })
  first:await("4 pushed")
  lu.assertNil(topic:push({ x = { "no room" } }, 0.2))
  lu.assertNotStrContains(first:log(), "5 pushed")
  local second <close> = live.start({ script, dock.address, "q" })
  local seen = {}
  for _ = 1, 60 do
    local batch = topic:get("a", { "x" }, 1, { wait = 60, pick = "oldest" })
    local name, held = batch.data.x[1], rows_held(dock)
    lu.assertTrue(held[1] + held[2] <= 4)
    lu.assertEquals(topic:get_rows("b", { "x" }, batch.indexes).data.x, { name })
    local number = tonumber(name:sub(2))
    lu.assertEquals(number, (seen[name:sub(1, 1)] or 0) + 1)
    seen[name:sub(1, 1)] = number
    topic:free(batch.indexes)
  end
  first:succeed()
  second:succeed()
  lu.assertEquals({ seen, rows_held(dock) }, { { p = 30, q = 30 }, { 0, 0 } })
end

return T
