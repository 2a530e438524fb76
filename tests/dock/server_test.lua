local Line = require("rille.sockets.line")
local dock_module = require("rille.dock")
local fs = require("rille.fs")
local keys = require("rille.sockets.keys")
local live = require("tests.support.live")
local lu = require("luaunit")
local private = require("rille.host.private")
local sockets = require("rille.sockets")
local support = require("tests.support")
local wire = require("rille.dock.wire")
local T = {}

local SPEC = { prompts = 2, columns = { "x" }, consumers = { "c" } }

function T.test_tcp_admits_only_each_docks_own_keys()
  local ours, theirs = support.temp_path(), support.temp_path()
  local dock <close> = dock_module.serve({ shards = 2, tcp = "127.0.0.1:0",
    keys = keys.create(ours) })
  local _ <close> = dock_module.serve({ tcp = "127.0.0.1:0", keys = keys.create(theirs) })
  local tcp, job_key = dock.server.tcp, dock.server.key
  local guest <close> = dock_module.connect(tcp, { key = ours, job_key = job_key })
  guest:add("t", SPEC):push({ x = { 1, 2 } })
  lu.assertEquals(dock:topic("t"):get("c", { "x" }, 2).data.x, { 1, 2 })
  support.raises("refused this key", dock_module.connect, tcp, { key = theirs, job_key = job_key })
  support.raises("tcp needs --key", dock_module.connect, tcp)
  local shard = "tcp://127.0.0.1:" .. dock:ask("hello", {})[2].port
  support.raises("refused this key", Line.open, shard, "it", keys.for_client(theirs, job_key), "")
  support.raises("broke off the handshake", Line.open, shard, "it", nil, "")
  support.raises("go together", dock_module.serve, { tcp = "127.0.0.1:0" })
end

function T.test_a_malformed_message_is_refused_and_the_dock_goes_on()
  local dock <close> = dock_module.serve()
  local line = Line.open(dock.address, "it", nil, "")
  local function request(verb, arguments)
    return { wire.version, "1", verb, table.unpack(wire.encode(arguments)) }
  end
  local topic, deep = dock:add("t", SPEC), {}
  for _ = 1, 149 do
    deep = { deep }
  end
  for message, frames in pairs({
    ["speaks rille-dock-1"] = { "rille-dock-0", "1", "hello", "n" },
    ["cannot load"] = request("load", {}),
    ["cannot be read: no value begins"] = { wire.version, "1", "add" },
    ["no value begins at byte 1"] = { wire.version, "1", "add", "return 1" },
    ["no value begins at byte 2"] = { wire.version, "1", "add", "l" .. ("u"):rep(100000) },
    ["at byte 1 is cut short"] = { wire.version, "1", "add", "s" .. ("\xff"):rep(9) },
    ["ends at byte 3 of 4"] = { wire.version, "1", "add", "lnnn" },
    ["is not a number"] = { wire.version, "1", "add", ("<c3dc2"):pack("lnd", 0 / 0, "tn") },
    ["it lacks a part"] = { wire.version, "1", "add", wire.encode({ ("x"):rep(1 << 16) })[1] },
    ["a part too many"] = { wire.version, "1", "hello", "lnn", "" },
    ["a table of arguments"] = request("hello", 1),
    ["seconds as its wait"] = request("claim", { consumer = "none", wait = 0 / 0 }),
    ["an integer as its ticket"] = request("mark", { topic = "t", rows = {}, ticket = "1" }),
    ["no ticket 99"] = request("mark", { topic = "t", rows = {}, ticket = 99 }),
    ["with lengths as its rows"] = request("mark", { topic = "t", ticket = 1,
      rows = { { index = 1, lengths = { x = 1 } }, { index = 2, lengths = { x = {} } } } }),
    ["a table as its about"] = request("announce", { about = 1 }),
    ["is over 150 deep"] = request("announce", { about = deep }),
    ["seed must be"] = request("add", { topic = "u", spec = { prompts = 1, seed = 0.5 } }),
    ["not of numbers"] = request("extend", { topic = "t", columns = { "y" }, consumers = { 1 } }),
  }) do
    line.socket:send(table.unpack(frames))
    lu.assertStrContains(live.eventually(function()
      return sockets.await(line.socket, 60)[3]
    end), message)
  end
  lu.assertEquals({ dock:members(), topic:describe().columns }, { {}, { "x" } })
  lu.assertNil(topic:get("c", { "x" }, 1))
  support.raises("cells by row and column", dock.ask_shards, dock, "store",
    { topic = "t", ticket = 1, rows = { { x = 1 } } })
  lu.assertEquals(dock:usage(), { { rows = 0, bytes = 0 } })
  line:close()
  support.raises("has 0 bytes, and its shape needs", wire.decode,
    { "u" .. wire.encode({ "f32", { 1 << 40, 1 << 40 }, "" })[1] })
  local long, huge = ("x"):rep(1 << 20), {}
  for i = 1, 256 do
    huge[i] = long
  end
  support.raises("at most 256 MiB", topic.push, topic, { x = { huge } })
  topic:push({ x = { long, { long, 1 } } })
  lu.assertTrue(topic:get("c", { "x" }, 2).data.x[2][1] == long)
  for _ = 1, 151 do
    long = { long }
  end
  lu.assertEquals(wire.decode(wire.encode(long)), long)
end

function T.test_its_sockets_are_private_and_go_with_it_even_if_it_is_killed()
  local dock = dock_module.serve({ shards = 2 })
  local folder, guest = fs.parent(dock.server.socket), dock_module.connect(dock.address)
  lu.assertEquals({ private.is_private(folder), fs.list(folder) },
    { true, { "dock", "dock-1", "dock-2" } })
  dock:close()
  lu.assertFalse(fs.exists(folder))
  support.raises("has ended", guest.members, guest)
  guest:close()
  local keeper <close> = live.start({ "-e", "local dock = rille.dock.serve() "
    .. "io.stderr:write(dock.server.socket, ' serves') io.read()" })
  keeper:await(" serves")
  keeper:signal("KILL")
  live.eventually(function() return not fs.exists(fs.parent(keeper:log():match("%S+"))) end)
end

return T
