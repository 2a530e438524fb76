local Fleet = require("rille.workers.fleet")
local Weights = require("rille.workers.weights")
local briefing = require("rille.workers.briefing")
local errors = require("rille.errors")
local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local poll = require("rille.poll")
local sources = require("rille.workers.sources")
local terminal = require("rille.terminal")

--- Some work for a role: a topic with a row for each task.
---@class rille.workers.Order
---@field role string
---@field topic? rille.dock.Topic On rank 0, until it is collected or cancelled.
---@field tasks integer

--- Which workers a run has, and how it treats them.
---@class rille.workers.Settings
---@field roles table<string, boolean> Those that are separate.
---@field counts table<string, integer> By role: how many the run starts itself.
---@field timeout number The seconds for which one may be silent.
---@field batch? integer Items in a task; by default, an equal share for each worker.
---@field threads? integer Of each that the run starts.
---@field devices string[] Which those take in turn.
---@field dock { shards: integer, tcp: string?, keys: string? }

--- The run's side of its workers. Every rank makes the same calls. Rank 0 keeps the dock and deals
--- with the workers, and the others get the results from it.
---@class rille.workers.Hub
---@field run rille.Run
---@field roles table<string, boolean> Those that are separate.
---@field is_leading boolean
---@field is_saving? boolean A checkpoint is being written, which no signal may interrupt.
---@field private settings rille.workers.Settings
---@field private launch table
---@field private dock? rille.Dock
---@field private fleet rille.workers.Fleet
---@field private weights rille.workers.Weights
---@field private briefing rille.dock.Topic
---@field private told integer How many live changes are in it.
---@field private orders integer
---@field private names table<string, rille.workers.About> The workers last seen.
---@field private keeper? string The worker that has the critic.
---@field private awaited? string The role that is being waited for.
---@field private repeats integer Tasks of this step that a worker had to take over.
local Hub = {}
Hub.__index = Hub

Hub.ROLES = { "rollout", "reward", "reference", "critic", "vision" }

--- A hub that opens its dock when it is first needed.
---@param run rille.Run
---@param settings rille.workers.Settings
---@return rille.workers.Hub
function Hub.new(run, settings)
  settings = require("rille.released").workers(settings, run.options)
  return setmetatable({ run = run, settings = settings, roles = settings.roles, orders = 0,
    is_leading = run.comm.rank == 0, launch = briefing.launch_of(run.command), names = {},
    repeats = 0, told = 0 }, Hub)
end

--- On rank 0, opens the dock and starts the run's own workers, unless that is done.
---@private
function Hub:open()
  if self.dock or not self.is_leading then
    return
  end
  local run, settings = self.run, self.settings
  sources.tidy(run.folder)
  self.dock = require("rille.dock").serve({ shards = settings.dock.shards, folder = run.folder,
    tcp = settings.dock.tcp, keys = settings.dock.keys })
  local server = self.dock.server --[[@as rille.dock.Server]]
  self.dock.poll, self.weights = function() self:keep_waiting() end, Weights.new(self.dock)
  self.briefing = self.dock:add("briefing", { prompts = 1, columns = { "briefing" } })
  self.briefing:put({ briefing = { briefing.of(run, self.launch, settings) } }, { 1 })
  self.fleet = Fleet.start(self.dock.address, Hub.ROLES, settings)
  if run.server and run.server.socket then
    server:sweep(run.server.socket)
  end
  if server.tcp then
    terminal.note(("add a worker with: rille worker %s --job-key %s --key FILE --role ROLE")
      :format(server.tcp, server.key))
  end
end

--- On rank 0, the versions of the policy that are in the dock.
---@return rille.workers.Weights
function Hub:versions()
  self:open()
  return self.weights
end

--- Counts the workers of each role, and says who has come or gone.
---@private
---@return table<string, integer> counts, table[] members
function Hub:census()
  local members, counts, names = self.dock:members(), {}, {}
  for _, member in ipairs(members) do
    local about = member.about
    if about.role and about.name and member.silence <= self.settings.timeout then
      counts[about.role], names[about.name] = (counts[about.role] or 0) + 1, about
      if not (self.names[about.name] or about.is_quiet) then
        terminal.note(about.name .. " has joined")
      end
    end
  end
  for _, name in ipairs(json.keys(self.names)) do
    if not (names[name] or self.names[name].is_quiet) then
      terminal.note(name .. " has left")
    end
  end
  self.names = names
  return counts, members
end

---@private
function Hub:check_keeper(is_there)
  if not is_there then
    errors.fail(Fleet.CRITIC_LOST, self.keeper)
  end
end

---@private
function Hub:keep_waiting()
  if not self.is_saving then
    poll()
  end
  local counts, members = self:census()
  self:check_keeper(not self.keeper or self.names[self.keeper])
  self.fleet:tend(members)
  local role = self.awaited
  if role and not counts[role] and self.settings.counts[role] == 0 then
    self.awaited = nil
    terminal.note(("waiting for a worker: rille worker %s --role %s"):format(self.run.folder, role))
  end
end

--- The version that the policy's weights are now.
---@return integer
function Hub:version()
  return self.run.step - (self.run.driver.phase == "step" and 1 or 0)
end

--- On rank 0, the topic of a version of the policy. The present one is sent if need be.
---@param version integer
---@return string
function Hub:weights_topic(version)
  local policy, weights = self.run.models.policy, self:versions()
  if not weights:find(version, version == self:version() and policy or nil) then
    self.run:stage("send_weights", weights.send, weights, version, policy)
  end
  return weights:find(version) --[[@as string]]
end

--- Deals items into tasks, in order. Those with the same key share one.
local function tasks_of(items, keys, size)
  local tasks, by_key = {}, {}
  for place, item in ipairs(items) do
    local last = tasks[#tasks]
    local task = by_key[keys[place]] or last and #last.items < size and last
      or { items = {}, places = {} }
    tasks[#tasks + 1] = #task.items == 0 and task or nil
    by_key[keys[place] or false] = keys[place] and task
    table.insert(task.items, item)
    table.insert(task.places, place)
  end
  return tasks
end

--- Gives a role some items to work on, and does not wait.
---@param role string
---@param work string One of the role's, in `rille.workers.roles`.
---@param make fun(): any[], table?, any[]? Gives the items, what all tasks need besides, and keys
--- for items that must not be parted. Only rank 0 calls it.
---@return rille.workers.Order
function Hub:submit(role, work, make)
  if not self.is_leading then
    return { role = role, tasks = 0 }
  end
  self:open()
  local items, extra, keys = make()
  local counts, members = self:census()
  self.fleet:tend(members)
  local workers = math.max(1, counts[role] or 0, self.settings.counts[role])
  local tasks = tasks_of(items, keys or {}, self.settings.batch or math.ceil(#items / workers))
  if #tasks == 0 then
    return { role = role, tasks = 0 }
  end
  briefing.tell_changes(self.run, self.briefing, self.told)
  self.told, self.orders = #self.run.changes.list, self.orders + 1
  local order = { role = role, tasks = #tasks, topic = self.dock:add("order " .. self.orders,
    { prompts = #tasks, columns = { "order", "task", "result" }, consumers = { role, "run" } }) }
  order.topic:put({ order = { { work = work, extra = extra or {},
    context = briefing.context(self.run) } } }, { 1 })
  for index, task in ipairs(tasks) do
    order.topic:put({ task = { task } }, { index })
  end
  return order
end

--- Withdraws an order. A worker that is busy with it stops.
---@param order rille.workers.Order
function Hub:cancel(order)
  if order.topic then
    self.dock:delete(order.topic.name)
    order.topic = nil
  end
end

--- Takes in what a worker logged and warned of, or raises its failure.
---@private
function Hub:take(role, result)
  if role == "critic" then
    self.keeper = self.keeper or result.worker
    self:check_keeper(self.keeper == result.worker)
  end
  for _, warning in ipairs(result.warnings) do
    self.run:warn(("a %s worker: %s"):format(role, warning))
  end
  self.run.called_elsewhere = self.run.called_elsewhere or {}
  for name in pairs(result.called) do
    self.run.called_elsewhere[name] = true
  end
  local failure = result.failure
  if failure then
    local raised = errors.new(failure.exit_code == 2 and 2 or 1,
      ("%s: %s"):format(result.worker, failure.message)) --[[@as rille.Explained]]
    raised.file, raised.line, raised.cause = failure.file, failure.line, failure.cause
    raised.traceback = failure.traceback or ""
    error(raised)
  end
  self.fleet:forgive(role)
  self.repeats = self.repeats + result.attempts
end

--- Waits for an order on rank 0 alone.
---@param order rille.workers.Order
---@return { items: any[], extras: any[] } results For each item, and for each task.
function Hub:await(order)
  local _ <close> = require("rille.cleanup")(function() self:cancel(order) end)
  local by_task, results = {}, { items = {}, extras = {} }
  self.awaited = order.role
  for _ = 1, order.tasks do
    local batch = assert(order.topic:get("run", { "result" }, 1, { wait = math.huge }))
    by_task[batch.indexes[1]] = batch.data.result[1]
    self:take(order.role, batch.data.result[1])
  end
  for index, result in ipairs(by_task) do
    for i, place in ipairs(result.places) do
      results.items[place] = result.items[i]
    end
    for _, name in ipairs(json.keys(result.metrics)) do
      self.run:log(name, result.metrics[name])
    end
    results.extras[index] = result.extra or false
  end
  return results
end

--- Waits for an order, and gives every rank its results.
---@param order rille.workers.Order
---@return any[] items, any[] extras
function Hub:collect(order)
  local results = meeting.from_first("the results of the " .. order.role .. " workers",
    self.is_leading and self:await(order) or nil)
  return results.items, results.extras
end

--- Logs how many workers there are, and how many tasks had to be taken over in this step.
---@private
function Hub:log()
  local counts = self.dock and self:census() or {}
  for _, role in ipairs(Hub.ROLES) do
    self.run:log("workers/" .. role, self.roles[role] and (counts[role] or 0) or nil)
  end
  self.run:log("repeated_tasks", self.repeats)
  self.repeats = 0
end

--- Ends the dock and the run's own workers. Those that joined end by themselves.
---@private
function Hub:close()
  if self.dock then
    local _ <close> = self.dock
    if self.fleet then
      self.fleet:recall_late(self.dock:members())
      self.dock:close()
      self.fleet:close()
    end
    sources.tidy(self.run.folder)
    self.dock = nil
  end
end

--- Has it open, log and close as the run goes on.
---@param patcher rille.Patcher
function Hub:follow_run(patcher)
  local function before(hook, action)
    patcher:wrap(hook, function(inner, ...)
      action(self)
      return inner(...)
    end, { keeps_tensors = false })
  end
  before("run.start", self.open)
  before("run.step_end", self.log)
  before("run.close", self.close)
  if self.roles.vision then
    before("run.open", require("rille.workers.vectors"))
    before("run.close", function() patcher.undo("vision workers") end)
  end
end

return Hub
