-- Attach's messages, through the real gateway, server and client over sockets that are only lists.
-- A line is a message, with "|" between its strings. One that begins with "<" is a job's reply, in
-- which the id "@" is that of the last request; any other begins with the name of its client. A
-- line "step" ends a step, and "cut|NAME" cuts a client off. Code is compiled, but never run.
local Client = require("rille.attach.client")
local Gateway = require("rille.attach.gateway")
local Line = require("rille.sockets.line")
local Link = require("rille.attach.link")
local Server = require("rille.attach.server")
local address = require("rille.sockets.address")
local chunk = require("rille.repl.chunk")
local mutations = require("tests.fuzz.mutations")
local protocol = require("rille.attach.protocol")
local random = require("rille.random")
local wires = require("tests.support.wires")

local REQUESTS = [[
a|V|1|look|status
a|V|2|evaluate|local x = 1 return function() return x end -- return|20|/tmp
b|V|1|watch
b|V|2|complete|data.list[1].na
b|V|3|evaluate|step 2|0.5|.
step
a|V|3|evaluate|print(1)|1e6|
a|V|3|cancel
a|V|4|interrupt
c|V|1|evaluate|x = = 1|1|/
cut|b
step
a|V|5|leave]]
local REPLIES = [[
<|ping
<@|done|{"state":"paused","step":1,"steps":6,"features":["a"]}|paused|0.5
<|note|warning: one
<@|done|{"reward":1.5}|step 2|1
<@|done|{"step":1,"prompt":"p","text":"t","reward":1,"finish":"stop"},{"step":1,"row":[1]}|a|2
<@|done||step 2|0.1
<@|done
<@|output|text
<@|done|true|1|false
<|ended|ended after step 6]]
local TYPED = { "status", "metrics", "samples", "interrupt", "run.step" }
local WORDS = { "|", "\n", "V", "@", "<", "look", "evaluate", "complete", "watch", "cancel",
  "leave", "interrupt", "vanish", "send", "close", "done", "refused", "output", "note", "ended",
  "step", "cut", "activity", "samples", "true", "null", "[]", "{}", "1e999", "inf", "-1", "0", "",
  "local ", "return ", "--[[", "\27[2J", "\xc2\x9b", "\xff", "\0", (" "):rep(50000) }

local function split(text, separator)
  local parts = {}
  for part in (text .. separator):gmatch("([^" .. separator .. "]*)" .. separator) do
    parts[#parts + 1] = part
  end
  return parts
end

-- A server whose gateway takes a turn at each of its messages, and the gateway's one door.
local function job()
  local run = { random = random.stream(1), step = 0, state = { step = 0 }, options = {},
    changes = { list = {} }, command = { plan = { on = {} } } }
  local server, door = Server.new(run), wires.socket()
  local inner, outer = wires.socket(), wires.socket()
  local gateway = Gateway.new(outer)
  gateway.doors[1], server.link = door, setmetatable({ socket = inner, published = {} }, Link)
  outer.take = function(message) table.insert(inner.inbox, message) end
  inner.take = function(message)
    table.insert(outer.inbox, message)
    gateway:turn()
  end
  server.session = function(self, client)
    local session = Server.session(self, client)
    session.environment = { data = { list = { { name = 1 } } } }
    return session
  end
  return server, gateway, door
end

local function serve(messages)
  local compile, is_cut, answers = chunk.compile, {}, 0
  local _ <close> = wires.replace(chunk, "compile", function(code)
    local compiled, problem = compile(code, {})
    return compiled and function() print("fixed") end, problem
  end)
  local server, gateway, door = job()
  door.take = function(message)
    answers = answers + (message[3] ~= "ping" and 1 or 0)
    return is_cut[message[1]] and "cut off"
  end
  table.move({ { "z", protocol.version, "1", "evaluate", "1", "1", "" }, { "step" } }, 1, 2,
    #messages + 1, messages)
  for place, message in ipairs(messages) do
    local before = answers
    if message[1] == "step" then
      server.run.step = server.run.step + 1
      server:between_steps()
      assert(#server.tasks == 0 or place < #messages, "a request is left waiting")
      assert(answers > before or place < #messages, "a sound request got no answer")
    elseif message[1] == "cut" then
      is_cut[message[2] or ""] = true
    else
      message[2] = message[2] == "V" and protocol.version or message[2]
      table.insert(door.inbox, message)
      gateway:turn()
      assert(answers > before or server.link.socket.inbox[1], "a request was ignored")
      server:receive()
    end
  end
end

local function attach(replies)
  local socket, id = wires.socket(), nil
  socket.take = function(message) id = message[2] end
  socket.receive = function()
    local reply = table.remove(replies, 1)
    return reply and table.move(reply, 2, #reply, 2, { (reply[1]:sub(2):gsub("@", id)) })
  end
  local line = { socket = socket, is_cut = function() return #replies == 0 end,
    wait = function() end, close = function() end }
  local _ <close> = wires.replace(address, "resolve", function() return "" end)
  local _ <close> = wires.replace(Line, "open", function() return line end)
  Client.main({ eval = TYPED, timeout = 1, watch = true })
end

local function read(input)
  local requests, replies, shown = {}, {}, {}
  for _, line in ipairs(split(input, "\n")) do
    table.insert(line:find("^<") and replies or requests, split(line, "|"))
  end
  local screen = { flush = function() end, write = function(_, text) shown[#shown + 1] = text end }
  local _ <close> = wires.replace(io, "stdout", screen)
  local _ <close> = wires.replace(io, "stderr", screen)
  local _ <close> = wires.replace(require("rille.terminal"), "is_live", false)
  serve(requests)
  attach(replies)
  local text = table.concat(shown)
  assert(utf8.len(text) and not text:find("[\0-\8\11-\31\127]"), "a control character was shown")
  for _, raw in ipairs({ "attempt to", "bad argument" }) do
    assert(not text:find(raw) or input:find(raw), text)
  end
end

local function mutate(input, draw)
  local lines = split(input, "\n")
  local at, way = draw(#lines), draw(6)
  local parts = split(lines[at], "|")
  if way <= 3 then
    table.insert(parts, draw(#parts + 1), mutations.pick(WORDS, draw))
  end
  if way >= 2 and way <= 4 then
    table.remove(parts, draw(#parts))
  end
  lines[at] = table.concat(parts, "|")
  if way >= 5 then
    local line = way == 5 and table.remove(lines, at) or lines[at]
    table.insert(lines, draw(#lines + 1), line)
  end
  return table.concat(lines, "\n"):sub(1, 1 << 17)
end

return { seeds = function() return { REQUESTS, REPLIES } end, words = WORDS, mutate = mutate,
  read = read, quick_cases = 150 }
