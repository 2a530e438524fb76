-- The dock's messages, through a real manager and shard over sockets that are only lists. An input
-- is a list of { client, verb, arguments } in the encoding of rille.comm.values, which so is fuzzed
-- too. With `frames` in place of its arguments, those strings are sent as they are.
local Desk = require("rille.dock.desk")
local Ledger = require("rille.dock.ledger")
local Manager = require("rille.dock.manager")
local Shard = require("rille.dock.shard")
local Topic = require("rille.dock.topic")
local errors = require("rille.errors")
local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local system = require("rille.host.system")
local tables = require("rille.tables")
local tensor = require("rille.tensor")
local values = require("rille.comm.values")
local wire = require("rille.dock.wire")
local wires = require("tests.support.wires")

local WORDS = { "t", "x", "c", "r", "", "random", "oldest", "balanced", "f32", "bf16", "u8",
  "topic", "lease", "wait", "ticket", "rows", "columns", "indexes", "count", "groups", "seed",
  "partial", "frames", "u", "l", "o", "a", "n", "nn", "z", "gone" }
for _, service in ipairs({ Manager, Shard }) do
  tables.append(WORDS, json.keys(service.verbs))
end

local function open_desk(service)
  local desk, door = Desk.new(service), wires.socket()
  desk.doors[1], door.answers = door, {}
  door.take = function(message)
    door.answers[#door.answers + 1] = message[3] and message
    return message[1] == "gone" and "cut off"
  end
  desk.result_of = function(...)
    local ok, result = xpcall(Desk.result_of, function(problem)
      desk.raw = not errors.is_failure(problem) and debug.traceback(problem) or desk.raw
      return problem
    end, ...)
    return ok and result or not ok and error(result)
  end
  return desk
end

-- Sends a request, lets time pass, and gives the one answer that it must get by then.
local function exchange(dock, client, verb, frames)
  local desk = Shard.verbs[verb] and dock.shard or dock.manager
  local door = desk.doors[1]
  door.inbox[1] = table.move(frames, 1, #frames, 5, { client, wire.version, "1", verb })
  for _ = 1, 2 do
    desk:turn()
    dock.now = dock.now + 0.11
  end
  assert(not desk.raw, desk.raw)
  assert(#desk.waiting == 0 and (#door.answers == 1 or client == "gone"), "not one answer")
  local answer = door.answers[1]
  door.answers = {}
  return answer
end

-- A new dock, with as much of a sound client as a topic needs. It notes its requests in `said`.
local function open_dock()
  local dock = { manager = open_desk(Manager.new({ shards = { {} } })), lines = { true },
    shard = open_desk(Shard.new()), now = 1, said = {} }
  function dock:ask(verb, request, seconds)
    request.wait = seconds
    table.insert(self.said, { "a", verb, request })
    local answer = exchange(self, "sound", verb, wire.encode(request))
    assert(answer[3] == "done", answer[4])
    return wire.decode({ table.unpack(answer, 4) }, true)
  end
  function dock:ask_each(verb, requests)
    return { requests[1] and self:ask(verb, requests[1]) }
  end
  dock.ask_shards = dock.ask
  return dock
end

local function use_as_queue(dock, name)
  local topic = Topic.new(dock, name)
  dock:ask("add", { topic = name, spec = { prompts = 2, group_size = 2, columns = { "x" },
    consumers = { "c" }, seed = 3 } })
  topic:push({ x = { { 1, 2 }, "ab", 0.5, tensor.tensor({ { 1, 2 }, { 3, 4 } }, "bf16") } }, 1)
  local batch = topic:get("c", { "x" }, 4, { lease = 5, pick = "balanced" })
  assert(batch.data.x[2] == "ab" and batch:finish(), "a cell has changed")
  topic:free({ 1, 2 })
  topic:empty("delete", {})
end

local function use_partly(dock)
  local topic = Topic.new(dock, "t")
  dock:ask("announce", { about = { role = "r" } })
  dock:ask("add", { topic = "t", spec = { prompts = 2, group_size = 2, columns = { "x" },
    consumers = { "r", "c" }, partial = { rollout = "r", trainer = "c", max_age = 2 } } })
  topic:extend({ columns = { "y" } })
  topic:put({ x = { 1, "abc", { 2 }, true } }, topic:reserve(4))
  topic:get("r", { "x" }, 2, { lease = 0.8 }):finish({ y = { 1, 2 } }, { true, true })
  topic:get("r", { "x" }, 1, { lease = 0.1, groups = false, pick = "random" })
  topic:get_rows("c", { "y" }, { 2 }, 1)
  topic:update_metrics({ m = json.null }, true)
  topic:all_consumed("c")
  topic:clear()
  table.insert(dock.said, { "a", "resize", { topic = "t", prompts = 3 } })
  table.insert(dock.said, #dock.said, { "b", "mark", frames = wire.encode({ topic = "t" }) })
end

-- A copy. With `is_ordered`, its keys are in an order that does not vary between processes.
local function copy(value, is_ordered)
  if type(value) ~= "table" or value == json.null then
    return value
  end
  local result = is_ordered and not json.is_array(value) and json.object() or {}
  for _, key in ipairs(json.keys(value)) do
    result[key] = copy(value[key], is_ordered)
  end
  return result
end

local function seeds()
  local list = {}
  for i, use in ipairs({ use_as_queue, use_partly }) do
    local dock = open_dock()
    local _ <close> = wires.replace(system, "now", function() return dock.now end)
    use(dock, "t")
    list[i] = values.encode(copy(dock.said, true))
  end
  list[3] = values.encode({ { "a", "cell", { "bf16", { 2, 1 }, "abcd" } } })
  return list
end

-- Whatever came before, a sound client can still use every topic, and make its own.
local function check_sound(dock)
  for _, verb in ipairs({ "hello", "members", "usage" }) do
    dock:ask(verb, {})
  end
  for _, ledger in ipairs({ table.unpack(dock.manager.service.topics) }) do
    local topic = Topic.new(dock, ledger.name)
    local about = topic:describe()
    for _, pick in ipairs(about.consumers[1] and { "balanced", "oldest" } or {}) do
      topic:ask("claim", { consumer = about.consumers[1], columns = { about.columns[1] }, count = 1,
        groups = false, pick = pick })
    end
    topic:get_metrics()
    topic:clear()
    topic:empty("delete", {})
  end
  use_as_queue(dock, "the last topic")
end

local function frames_of(request)
  if json.is_array(request.frames) then
    local frames = {}
    for i, frame in ipairs(request.frames) do
      frames[i] = type(frame) == "string" and frame or ""
    end
    return frames
  end
  return wire.encode(copy(request[3]))
end

local function read(input)
  local requests, dock = values.decode(input), open_dock()
  local again = values.encode(requests)
  assert(#values.encode(values.decode(again)) == #again, "a value changes on its way")
  local _ <close> = wires.replace(system, "now", function() return dock.now end)
  local _ <close> = wires.replace(Ledger, "MOST_ROWS", 512)
  for _, request in ipairs(type(requests) == "table" and requests or {}) do
    request = type(request) == "table" and request or {}
    if request[2] == "cell" then
      wire.decode({ "u" .. values.encode(request[3]) })
    else
      exchange(dock, type(request[1]) == "string" and request[1] or "a",
        type(request[2]) == "string" and request[2] or "", frames_of(request))
    end
  end
  check_sound(dock)
end

-- Every place in a value, as { holder, key }.
local function places_of(value, places)
  for _, key in ipairs(type(value) == "table" and json.keys(value) or {}) do
    places[#places + 1] = { value, key }
    places_of(value[key], places)
  end
  return places
end

local function odd_value(old, places, random)
  local way, other = random(8), mutations.pick(places, random)
  if way <= 3 and type(old) == "string" and #old > 8 then
    return mutations.apply(old, random, nil, WORDS)
  elseif way <= 3 then
    return type(old) == "string" and mutations.pick(WORDS, random)
      or mutations.integer(math.tointeger(old) or 0, random)
  elseif way <= 5 then
    return copy(other[1][other[2]], true)
  elseif way == 6 then
    for _ = 1, mutations.pick({ 1, 1, 1, 146, 147, 148 }, random) do
      old = { old }
    end
    return old
  end
  return ({ 0 / 0, math.huge, -1.5, 2.0, true, false, json.null, {}, "x" })[random(10)]
end

local function mutate(input, random)
  local ok, requests = pcall(values.decode, input)
  local places = places_of(ok and requests, {})
  if #places == 0 or #input > 1 << 14 then
    return mutations.apply(input, random, nil, WORDS)
  end
  local way, holder, key = random(8), table.unpack(mutations.pick(places, random))
  if way == 1 and #requests > 0 then
    table.insert(requests, random(#requests), copy(mutations.pick(requests, random), true))
  elseif way == 2 and #requests > 0 then
    table.remove(requests, random(#requests))
  elseif way == 3 then
    holder[mutations.pick({ mutations.pick(WORDS, random), #holder + 1, 0, 1.5 }, random)] =
      odd_value(holder[key], places, random)
  else
    holder[key] = odd_value(holder[key], places, random)
  end
  local is_encoded, text = pcall(values.encode, copy(requests, true))
  return is_encoded and text or input
end

return { seeds = seeds, words = WORDS, mutate = mutate, read = read, quick_cases = 60 }
