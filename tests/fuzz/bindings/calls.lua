-- Right calls of the bindings that wrong values alone would never get far into. What reaches the
-- world here stays with `world`: a scratch folder, a port of the loopback, and children.
local eviction = require("rille.host.eviction")
local fs = require("rille.fs")
local values = require("tests.fuzz.bindings.values")
local choose, tensor = values.choose, values.tensor

local TOKENIZER =
  [[{"model": {"vocab": {"a": 0, "b": 1, "ab": 2, "<0xC3>": 4}, "merges": ["a b"]}}]]
local IMAGE = fs.read("tests/fixtures/images/tiny.png")
local KINDS = { "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce",
  "gather", "scatter", "barrier", "send", "receive", "send_receive" }
local OPTIONS = { "send_limit", "receive_limit", "mandatory", "heartbeat", "silence",
  "curve_server", "public_key", "secret_key", "server_key", "zap_domain" }

local function number() return choose(values.NUMBERS) end
local function brief() return choose({ 0, 1e-9, -1, 0 / 0 }) end
local function few() return choose({ 0, 1, 3, -1, math.mininteger }) end
local function device() return choose(rille.device.list()) end
local function pair() return tensor({ 32 }, "f32"), tensor({ 32 }, "f32") end
local function inproc() return "inproc://" .. choose({ "a", "b", "" }) end

local function evicted_and_like()
  local x, like = pair()
  eviction.evict(x)
  return x, like
end

local function quantised()
  return choose({ { tensor({ 2, 16 }, "f16") },
    { tensor({ 2, 16 }, "i8"), tensor({ choose({ 1, 16 }) }, "f16"), tensor({ 1 }, "f16") } }),
    tensor({ 2, 16 }, "f16"), tensor({ 32 }, "u8")
end

-- By the name of a binding, a function that gives its arguments, after the object of a method.
return function(world)
  local path, one = world.path, world.object
  local url = "http://127.0.0.1:" .. world.port
  local function request() return { timeout = 1e-3, headers = { "A: b" }, body = "c" } end
  local C = {
    ["all_reduce.create"] = function()
      return { rank = 0, rank_size = 1, backend = "shm", quant_type = choose({ 0, 1, 2, 3 }),
        out_data_type = "f16", comm_domain = world.folder }, choose({ one("HostCommunicator") })
    end,
    ["HostAllReduce.infer"] = quantised,
    ["HostAllReduce.setup"] = quantised,
    ["HostAllReduce.execute"] = quantised,
    ["bench.operation"] = function()
      local input, output = pair()
      return one("HostCommunicator"), "cpu", { values.callback, { kind = choose(KINDS),
        input = input, output = output, count = choose({ 0, 8, 32, number() }) } },
        choose({ 1, 2, number() }), choose({ 0, 8, number() })
    end,
    ["TimedOperation.run"] = few,
    ["TimedOperation.time"] = function() return few(), few(), few(), true end,
    ["comm.world"] = function() return "shm", number() end,
    ["comm.domain"] = function() return world.folder, 0, choose({ 1, 1, 1, 0, 2 }), true, 1e-3 end,
    ["comm.raw_count"] = values.any_tensor,
    ["HostCommunicator.call"] = function()
      local input, output = pair()
      return choose(KINDS), input, choose({ input, output }), 32, "avg", 0, 0,
        choose({ { 32 }, n = 6 }), choose({ { 32 }, n = 6 }), values.one_in(2)
    end,
    ["HostCommunicator.broadcast_text"] = function() return "text", 0 end,
    ["HostCommunicator.gather_text"] = function() return "text" end,
    ["HostCommunicator.split"] = function() return 0, 0 end,
    ["device.facts"] = device,
    ["device.has_kernel"] = function() return device(), "linear" end,
    ["device.threads"] = function() return choose({ 1, 2, 0, 1025, math.mininteger }) end,
    ["device.exercise"] = few,
    ["eviction.refill"] = evicted_and_like,
    ["eviction.give"] = evicted_and_like,
    ["eviction.on_use"] = function() return values.callback end,
    ["fs.truncate"] = function() return path(), few() end,
    ["http.send"] = function() return url, request(), values.callback, values.callback end,
    ["http.start"] = function() return url, request(), number() end,
    ["http.advance"] = brief,
    ["image.size"] = function() return IMAGE end,
    ["image.read"] = function() return IMAGE, choose({ 1, 6 }), tensor({ 30, 50, 3 }, "u8") end,
    ["interrupt.guard"] = function() return values.callback, number() end,
    ["interrupt.request"] = number,
    ["editor.open"] = few,
    ["Editor.read"] = function() return "> ", values.callback end,
    ["json.decode"] = function()
      return '[{"a": [1, null]}, "é"]', false, {},
        setmetatable({}, { __index = function() return values.callback() or {} end })
    end,
    ["parquet.decompress"] = function()
      return "\3\8abc", choose({ "snappy", "gzip", "brotli", "zstd", "lz4" }), 3
    end,
    ["parquet.runs"] = function() return "\8\1\3\255", 12, 1, 1, 2 end,
    ["parquet.deltas"] = function() return "\128\1\4\3\2\2\1\0\0\0\1\0\0\0", 3, 4 end,
    ["parquet.offsets"] = function() return "\1\0\0\0a", 1 end,
    ["parquet.places"] = function() return "\1\0\1", 1 end,
    ["patch_table.slot"] = function() return values.callback end,
    ["Slot.set"] = function() return values.callback end,
    ["process.spawn"] = function()
      return { "cat" }, {}, world.folder, "pipe", choose({ "pipe", "null" }),
        choose({ "stdout", "null" }), values.one_in(2), "KILL"
    end,
    ["process.exec"] = function() return { path() }, {} end,
    ["process.wait"] = function() return { one("Child") }, { true }, brief() end,
    ["Child.read"] = number,
    ["Child.write"] = function() return "text", number() end,
    ["Child.signal"] = function() return choose({ "TERM", "STOP", "CONT" }) end,
    ["random.bits"] = function() return 1, 2 end,
    ["rows.numbers"] = few,
    ["rows.mix"] = function() return 1, "some more text" end,
    ["Numbers.__newindex"] = function(list) return #list + 1, number() end,
    ["Event.seconds_until"] = function() return one("Event") end,
    ["system.sleep"] = brief,
    ["system.is_terminal"] = function() return 1 end,
    -- A negative limit makes no call wait.
    ["tcp.open"] = function() return "127.0.0.1", 0, "lo", -1 end,
    ["TcpSocket.connect"] = function() return "127.0.0.1", world.port end,
    ["tensor.allocate"] = function() return values.shape(), "bf16", device(), values.one_in(2) end,
    ["tensor.view"] = function() return tensor({ 4, 6 }), { 2, 3 }, { 6, 2 }, 1 end,
    ["tensor.reshape"] = function() return tensor({ 4, 6 }), -1, 3 end,
    ["tensor.set_list"] = function() return tensor({ 3 }), { 1, true, 0 } end,
    ["tensor.set_bytes"] = function() return tensor({ 2 }, "i16"), "abcd" end,
    ["tensor.read"] = function() return tensor(), values.file end,
    ["tensor.write"] = function() return tensor(), values.file end,
    ["tensor.send"] = pair,
    ["tensor.set_operator"] = function() return "__bnot", values.callback end,
    ["thread.start"] = function() return fs.parent(world.folder), "absent", "" end,
    ["tokenizer.load"] = function() return TOKENIZER end,
    ["Bpe.add_split"] = function() return "\\s+|(?=b)", true, "next" end,
    ["Bpe.use_characters"] = function() return true, 1, true end,
    ["Bpe.id"] = function() return "ab" end,
    ["Bpe.encode"] = function() return "ab é\u{1F600} ba", {} end,
    ["unicode.nfc"] = function() return "e\u{301}\u{1D160}" end,
    ["yaml.events"] = function() return "a: &x !t [&y !u b, *x]" end,
    ["zmq.socket"] = function() return choose({ "pair", "dealer", "router", "reply" }) end,
    ["zmq.wait"] = function() return brief(), one("Socket") end,
    ["Socket.set"] = function() return choose(OPTIONS), choose({ number(), ("k"):rep(32) }) end,
    ["Socket.limit_size"] = number,
    ["Socket.bind"] = inproc,
    ["Socket.connect"] = inproc,
    ["Socket.monitor"] = inproc,
    ["Socket.send"] = function() return "", "text", number() end,
  }
  for name in ("begin_fork end_fork join record_event begin_graph end_graph"):gmatch("%S+") do
    C["streams." .. name] = device
  end
  return C
end
