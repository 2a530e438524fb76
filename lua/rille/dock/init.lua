local Line = require("rille.sockets.line")
local Schema = require("rille.options.schema")
local Topic = require("rille.dock.topic")
local address = require("rille.sockets.address")
local errors = require("rille.errors")
local system = require("rille.host.system")
local wire = require("rille.dock.wire")

--- The transfer dock: tables through which processes hand each other rows. A manager holds the
--- status of each, and shards hold the cells.
---@class rille.dock
local M = {}

--- A line to a dock, for one thread. It can be a `<close>` variable.
---@class rille.Dock
---@field address string What `connect` takes.
---@field server? rille.dock.Server In the process that keeps the dock.
---@field lines rille.sockets.Line[] To the shards, and at 0 to the manager.
---@field poll fun() Is called while it waits, and may raise.
---@field private id integer Of the last request.
local Dock = {}
Dock.__index = Dock

local TICK_SECONDS = 1

--- Tells whether the dock has ended, or can no longer be reached.
---@return boolean
function Dock:is_gone()
  return not self.lines[0] or self.lines[0]:is_cut()
end

---@private
function Dock:answer(line, id)
  while true do
    local is_cut = line:is_cut()
    for message in line.socket.receive, line.socket do
      if message[1] == id and message[2] == "done" then
        return wire.decode(table.move(message, 3, #message, 1, {}), true)
      elseif message[1] == id then
        errors.fail("%s", message[3])
      end
    end
    if is_cut then
      errors.fail("the dock at %s has ended, or can no longer be reached", self.address)
    end
    line:wait(TICK_SECONDS)
  end
end

--- Sends a request to each of some shards, or at 0 to the manager, and gives their answers.
---@param verb string
---@param requests table<integer, table>
---@return table<integer, any>
function Dock:ask_each(verb, requests)
  if not self.lines[0] then
    errors.fail("the line to the dock at %s is closed", self.address)
  end
  self.id = self.id + 1
  local id, answers = tostring(self.id), {}
  for number, request in pairs(requests) do
    local frames = wire.checked(wire.encode(request))
    self.lines[number].socket:send(wire.version, id, verb, table.unpack(frames))
  end
  for number = 0, #self.lines do
    if requests[number] then
      answers[number] = self:answer(self.lines[number], id)
    end
  end
  return answers
end

--- Sends the same request to every shard.
---@param verb string
---@param request table
---@return any[]
function Dock:ask_shards(verb, request)
  local requests = {}
  for number = 1, #self.lines do
    requests[number] = request
  end
  return self:ask_each(verb, requests)
end

--- Asks the manager, again and again while it has no answer and `seconds` have not passed.
---@param verb string
---@param request table
---@param seconds? number
---@return any
function Dock:ask(verb, request, seconds)
  if type(seconds or 0) ~= "number" or seconds ~= seconds then
    errors.fail("wait is a number of seconds, not %s",
      math.type(seconds) and "nan" or "a " .. type(seconds))
  end
  local deadline = system.now() + (seconds or 0)
  while true do
    request.wait = math.max(0, deadline - system.now())
    local answer = self:ask_each(verb, { [0] = request })[0]
    if answer ~= nil or system.now() >= deadline then
      return answer
    end
    self.poll()
  end
end

--- Makes a topic.
---@param name string
---@param spec rille.dock.TopicSpec
---@return rille.dock.Topic
function Dock:add(name, spec)
  Schema.check_fields(spec, { "prompts", "group_size", "columns", "consumers", "seed", "partial" },
    "a topic")
  self:ask("add", { topic = name, spec = spec })
  return Topic.new(self, name)
end

--- A topic that this or another process has made.
---@param name string
---@return rille.dock.Topic
function Dock:topic(name)
  self:ask("describe", { topic = name })
  return Topic.new(self, name)
end

--- Removes a topic with all that it holds.
---@param name string
function Dock:delete(name)
  Topic.new(self, name):empty("delete", {})
end

--- As a topic's `get`, from the oldest topic that has the consumer and enough rows for it.
---@param consumer string
---@param columns string[]
---@param count integer
---@param options? rille.dock.GetOptions
---@return rille.dock.Batch?
function Dock:get(consumer, columns, count, options)
  return Topic.new(self):get(consumer, columns, count, options)
end

--- Puts this client on the list of `members`, for as long as it is connected.
---@param about table Plain data.
function Dock:announce(about)
  self:ask("announce", { about = about })
end

--- The clients that have announced themselves, with the seconds since each last spoke.
---@return { id: integer, about: table, silence: number }[]
function Dock:members()
  return self:ask("members", {})
end

--- What each shard holds.
---@return { rows: integer, bytes: integer }[]
function Dock:usage()
  return self:ask_shards("usage", {})
end

--- Hangs up; and in the process that keeps the dock, ends it. It may be called again.
function Dock:close()
  for _, line in pairs(self.lines) do
    line:close()
  end
  self.lines = {}
  if self.server then
    self.server:close()
  end
end

Dock.__close = Dock.close

--- Connects to a dock.
---@param where string A folder that has its dock.json, or its `address`, or tcp://ADDRESS:PORT.
---@param options? { key?: string, job_key?: string } For tcp: the file of this client's secret key,
--- and the dock's public key unless the folder is given.
---@return rille.Dock
function M.connect(where, options)
  Schema.check_fields(options or {}, { "key", "job_key" }, "a connection")
  local endpoint, keys = address.resolve(where, options or {}, "dock")
  local dock = setmetatable({ address = where, id = 0, poll = require("rille.poll"),
    lines = { [0] = Line.open(endpoint, where, keys, "--dock-keys") } }, Dock)
  for number, shard in ipairs(dock:ask("hello", {})) do
    dock.lines[number] = Line.open(keys and endpoint:match("^.*:") .. shard.port
      or endpoint .. "-" .. number, ("shard %d of %s"):format(number, where), keys, "--dock-keys")
  end
  return dock
end

--- Starts a dock in this process, and connects to it.
---@param options? rille.dock.ServeOptions
---@return rille.Dock
function M.serve(options)
  Schema.check_fields(options or {}, { "shards", "folder", "tcp", "keys" }, "a dock")
  local server = require("rille.dock.server").open(options or {})
  local dock = M.connect("ipc://" .. server.socket)
  dock.server = server
  return dock
end

--- A column's cells as one tensor, with a row for each. Short ones are filled up: with `pad_id` if
--- they hold integers, and otherwise with 0.
---@param cells (number[]|rille.Tensor)[]
---@param pad_id integer
---@return rille.Tensor
function M.pad(cells, pad_id)
  local tensor, lists, width, is_float = require("rille.tensor"), {}, 0, false
  for i, cell in ipairs(cells) do
    lists[i] = tensor.is_tensor(cell) and cell:to_list() or table.move(cell, 1, #cell, 1, {})
    width = math.max(width, #lists[i])
    for _, value in ipairs(lists[i]) do
      is_float = is_float or math.type(value) == "float"
    end
  end
  for _, list in ipairs(lists) do
    for at = #list + 1, width do
      list[at] = is_float and 0 or pad_id
    end
  end
  return tensor.tensor(lists, is_float and "f32" or "i64")
end

return M
