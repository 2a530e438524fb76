-- What attach and the dock take, with little memory and processor time.
local limits = require("tests.support.limits")
local lu = require("luaunit")
local T = {}

-- Sends a dock `count` strings, each of `size` copies of `part`, and raises what comes of it.
local SEND = [[
local sockets, wire = require("rille.sockets"), require("rille.dock.wire")
local part, size, count = ...
local dock <close> = rille.dock.serve()
local line, frames = require("rille.sockets.line").open(dock.address, "it", nil, ""), {}
for i = 1, tonumber(count) do
  frames[i] = frames[1] or part:rep(size)
end
line.socket:send(wire.version, 1, "hello", table.unpack(frames))
local answer = sockets.await(line.socket, 60)
assert(#dock:members() == 0)
require("rille.errors").fail("%s", answer[3])]]

function T.test_a_dock_refuses_a_deep_value_and_a_length_that_lies()
  limits.refused("over 150 deep", SEND, "l", 1 << 20, 1)
  limits.refused("cut short", SEND, "s", 1 << 20, 1)
end

function T.test_a_dock_client_sends_no_message_past_the_limit()
  limits.refused("at most 256 MiB", [[
    local long, cell = ("x"):rep(1 << 20), {}
    for i = 1, 4000 do cell[i] = long end
    rille.dock.serve():add("t", { prompts = 1, columns = { "x" } }):push({ x = { cell } })]])
end

function T.test_a_claim_takes_no_time_in_the_square_of_the_rows()
  lu.assertEquals(limits.accepted([[
    local rows = 1 << 15
    local ledger = require("rille.dock.ledger").new("t", { prompts = 1, group_size = rows,
      consumers = { "r", "c" }, partial = { rollout = "r", trainer = "c" } }, 1)
    for index = 1, rows do ledger:mark(index, {}, 1, true) end
    return #ledger:choose({ consumer = "c", columns = {}, count = rows // 2, groups = false }),
      #ledger:choose({ consumer = "c", columns = {}, count = 2, groups = false, pick = "balanced" })
  ]]), "16384\t2")
end

function T.test_attached_code_past_its_limits_is_refused()
  limits.refused("at most 16 MiB of code",
    'require("rille.attach.connection").send({}, "evaluate", (" "):rep(1 << 24) .. "1")')
  lu.assertStrContains(limits.accepted([[
    return require("rille.repl.session").new({}, ""):evaluate(("("):rep(1 << 20))]]), "overflow")
end

function T.test_attached_code_takes_no_time_in_the_square_of_its_size()
  lu.assertEquals(limits.accepted([[
    local session = require("rille.repl.session").new({}, "")
    session:evaluate("x" .. (" "):rep(1 << 18) .. "= 1")
    session:evaluate("local f " .. ("f = function() return x end "):rep(1 << 14) .. "return 1")
    return session:evaluate("f()")]]), "true\t1\n")
end

function T.test_a_job_keeps_only_so_many_requests_waiting()
  lu.assertEquals(limits.accepted([[
    local server = require("rille.attach.server").new({ random = rille.random.stream(1) })
    server.link = { send = function(_, _, id, _, _, text) print(id, text) end }
    for id = 1, 1001 do server:add_evaluation("a", id, "1", 1, "") end]]),
    "1001\t1000 requests are waiting for the job already")
end

return T
