local Ledger = require("rille.dock.ledger")
local errors = require("rille.errors")
local json = require("rille.json")
local system = require("rille.host.system")
local wire = require("rille.dock.wire")

--- Rows that go back to their consumer unless their holder writes to them in time.
---@class rille.dock.Lease
---@field client rille.dock.Peer
---@field ledger rille.dock.Ledger
---@field indexes integer[]
---@field consumer? string None for rows that were reserved, which are freed instead.
---@field seconds number How long its holder may be silent.

--- The part of a dock that holds the status. Its verbs take a request's arguments and the client;
--- one that gives nil is asked again, for as long as the client wants to wait.
---
--- Every claim, write and emptying gets a ticket from one count. A write goes to the shards between
--- `begin` and `mark`, and is void if its rows were emptied or their lease was lost in between.
---@class rille.dock.Manager: rille.dock.Service
---@field private topics rille.dock.Ledger[] The oldest first.
---@field private leases table<integer, rille.dock.Lease> By the ticket of the claim.
---@field private ticket integer
---@field private shards table
---@field private announced rille.dock.Peer[]
local Manager = { verbs = {} }
Manager.__index = Manager

local verbs = Manager.verbs

--- A dock with no topics.
---@param settings { shards: table }
---@return rille.dock.Manager
function Manager.new(settings)
  return setmetatable({ topics = {}, leases = {}, ticket = 0, shards = settings.shards,
    announced = {} }, Manager)
end

---@package
function Manager:next_ticket()
  self.ticket = self.ticket + 1
  return self.ticket
end

---@package
---@return rille.dock.Ledger?, integer?
function Manager:find(name)
  for place, ledger in ipairs(self.topics) do
    if ledger.name == name then
      return ledger, place
    end
  end
end

---@package
---@return rille.dock.Ledger
function Manager:topic(request)
  return self:find(request.topic) or errors.fail("the dock has no topic %s", request.topic) or {}
end

--- Takes a lease's rows back, as far as they are still those that it was given.
---@package
function Manager:revoke(claim)
  local lease, ticket = self.leases[claim], self:next_ticket()
  self.leases[claim] = nil
  for _, index in ipairs(lease.indexes) do
    local row, consumer = lease.ledger.rows[index], lease.consumer
    if consumer and row and row.taken[consumer] == claim then
      row.taken[consumer], row.attempts[consumer] = nil, (row.attempts[consumer] or 0) + 1
    elseif not consumer and row and row.since == claim then
      lease.ledger:free({ index }, ticket)
    end
  end
end

--- Tells whether a lease stands, and its rows have not been emptied since.
---@package
function Manager:holds(claim)
  local lease = self.leases[claim]
  local row = lease and self:find(lease.ledger.name) == lease.ledger
    and lease.ledger.rows[lease.indexes[1]]
  self.leases[claim] = row and row.floor < claim and lease or nil
  return self.leases[claim] ~= nil
end

--- Takes back the rows of clients that have gone, or have been silent for too long.
function Manager:tick()
  local members = {}
  for _, claim in ipairs(json.keys(self.leases)) do
    local client, seconds = self.leases[claim].client, self.leases[claim].seconds
    if client.is_gone or system.now() - client.heard_at > seconds then
      self:revoke(claim)
    end
  end
  for _, client in ipairs(self.announced) do
    members[#members + 1] = not client.is_gone and client or nil
  end
  self.announced = members
end

function verbs.hello(self)
  return self.shards
end

function verbs.announce(self, request, client)
  wire.encode({ request }) -- as deep as it will lie among the members
  self.announced[#self.announced + 1] = client.about == nil and client or nil
  client.about = request.about or {}
  return true
end

function verbs.members(self)
  local list = {}
  for i, client in ipairs(self.announced) do
    list[i] = { id = client.id, about = client.about, silence = system.now() - client.heard_at }
  end
  return list
end

function verbs.add(self, request)
  if type(request.topic) ~= "string" or type(request.spec) ~= "table" then
    errors.fail("a topic needs a name, and a table of its sizes, columns and consumers")
  elseif self:find(request.topic) then
    errors.fail("the dock has a topic %s already", request.topic)
  end
  table.insert(self.topics, Ledger.new(request.topic, request.spec, self:next_ticket()))
  return true
end

function verbs.describe(self, request)
  local ledger = self:topic(request)
  return { prompts = ledger.prompts, group_size = ledger.group_size,
    columns = json.keys(ledger.columns), consumers = json.keys(ledger.consumers) }
end

function verbs.extend(self, request)
  self:topic(request):extend(request)
  return true
end

function verbs.delete(self, request)
  table.remove(self.topics, select(2, self:find(self:topic(request).name)))
  return { ticket = self:next_ticket() }
end

function verbs.resize(self, request)
  self:topic(request):resize(request.prompts, self:next_ticket())
  return { ticket = self.ticket }
end

function verbs.clear(self, request)
  return { indexes = self:topic(request):clear(self:next_ticket()), ticket = self.ticket }
end

function verbs.free(self, request)
  local ledger = self:topic(request)
  ledger:check_indexes(request.indexes)
  ledger:free(request.indexes, self:next_ticket())
  return { indexes = request.indexes, ticket = self.ticket }
end

--- What a client needs in order to reach some rows in the shards.
local function grant(ledger, indexes, ticket)
  return { topic = ledger.name, indexes = indexes, ticket = ticket, prompts = ledger.prompts,
    group_size = ledger.group_size }
end

function verbs.begin(self, request)
  if request.lease and not self:holds(request.lease) then
    return false
  end
  local ledger = self:topic(request)
  ledger:check_names("columns", request.columns)
  ledger:check_indexes(request.indexes, true)
  return grant(ledger, nil, self:next_ticket())
end

function verbs.mark(self, request)
  local ledger, is_whole = self:find(request.topic), true
  if not ledger then
    return "deleted"
  elseif request.ticket > self.ticket then
    errors.fail("the dock has given no ticket %d", request.ticket)
  elseif request.lease and not self:holds(request.lease) then
    return false
  end
  for _, row in ipairs(request.rows) do
    is_whole = ledger:mark(row.index, row.lengths, request.ticket, row.is_finished) and is_whole
  end
  self.leases[request.lease or 0] = nil
  return is_whole
end

function verbs.holds(self, request)
  return self:holds(request.lease)
end

function verbs.release(self, request)
  local was_held = self:holds(request.lease)
  self.leases[request.lease] = nil
  return was_held
end

function verbs.reserve(self, request, client)
  local ledger = self:topic(request)
  ledger:check_names("columns", request.columns or {})
  local indexes = ledger:reserve(request.count, self:next_ticket(), request.columns ~= nil)
  if request.columns and #indexes > 0 then -- so that a producer that dies keeps no room
    self.leases[self.ticket] = { client = client, ledger = ledger, indexes = indexes,
      seconds = math.huge }
  end
  return #indexes > 0 and grant(ledger, indexes, self.ticket) or nil
end

---@package
function Manager:hand_over(ledger, indexes, request, client)
  local given, consumer = grant(ledger, indexes, self:next_ticket()), request.consumer
  given.attempts, given.ages = 0, {}
  for i, index in ipairs(indexes) do
    local row = ledger.rows[index]
    given.ages[i], given.attempts = row.age, math.max(given.attempts, row.attempts[consumer] or 0)
    if consumer then
      row.taken[consumer] = given.ticket
    end
  end
  if consumer and request.lease then
    given.lease, self.leases[given.ticket] = given.ticket, { client = client, ledger = ledger,
      indexes = indexes, consumer = consumer, seconds = request.lease }
  end
  return given
end

--- Without a topic, it takes from the oldest that has the consumer and enough for it.
function verbs.claim(self, request, client)
  if request.lease ~= nil and not (type(request.lease) == "number" and request.lease > 0) then
    errors.fail("a lease is a number of seconds above 0, not %s", request.lease)
  end
  for _, ledger in ipairs(request.topic and { self:topic(request) } or self.topics) do
    local indexes = (request.topic or ledger.consumers[request.consumer]) and ledger:choose(request)
    if indexes then
      return self:hand_over(ledger, indexes, request, client)
    end
  end
end

--- The rows count as a consumer's at once, so that it does not get them a second way meanwhile.
function verbs.claim_rows(self, request, client)
  local ledger, is_ready = self:topic(request), true
  ledger:check_names("consumers", { request.consumer })
  ledger:check_names("columns", request.columns)
  ledger:check_indexes(request.indexes)
  for _, index in ipairs(request.indexes) do
    is_ready = is_ready and ledger:is_ready(index, request.columns)
  end
  request.lease = nil
  local given = self:hand_over(ledger, request.indexes, request, client)
  return is_ready and given or nil
end

function verbs.all_consumed(self, request)
  return self:topic(request):all_consumed(request.consumer)
end

function verbs.update_metrics(self, request)
  local metrics = self:topic(request).metrics
  for name, value in pairs(request.values) do
    if request.appends then
      local held = metrics[name]
      metrics[name] = type(held) == "table" and held ~= json.null and held or { held }
      table.insert(metrics[name], value)
    else
      metrics[name] = value
    end
  end
  return true
end

function verbs.get_metrics(self, request)
  return self:topic(request).metrics
end

return Manager
