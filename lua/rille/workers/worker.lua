local briefings = require("rille.workers.briefing")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local explain = require("rille.explain")
local fs = require("rille.fs")
local hooks = require("rille.hooks")
local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local roles = require("rille.workers.roles")
local run_hooks = require("rille.run.hooks")
local sources = require("rille.workers.sources")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- How a worker announces itself.
---@class rille.workers.About
---@field role string
---@field name string
---@field host string
---@field pid integer
---@field is_quiet boolean

--- `rille worker`. It starts the run's own pipeline with the run's options and features, as far as
--- the hook `run.open`. From there it takes tasks from the dock until the run ends. On several
--- ranks, rank 0 takes them and all do each.
---@class rille.Worker
---@field dock rille.Dock
---@field briefing rille.workers.Briefing
---@field run rille.Run Its own, in a folder of its own.
---@field weights? string The topic that its policy was filled from.
---@field parts table<string, any> The critic, its optimiser and the groups for its next update.
---@field private about rille.workers.About
---@field private role rille.workers.Role
---@field package briefing_topic rille.dock.Topic
---@field private batch? rille.dock.Batch The task under way.
---@field private spoke_at number
---@field private enforced integer How many live changes are in force.
---@field private is_leading boolean
---@field private step? integer That of the last task.
local Worker = {}
Worker.__index = Worker

local MOST_ATTEMPTS, HEARTBEAT_SECONDS = 3, 0.25

---@private
function Worker:say(text)
  terminal.is_silent = self.about.is_quiet or not self.is_leading
  terminal.note(text)
  terminal.is_silent = true
end

--- Why it must go, if it must. A scheduler signals all processes of a job, and the run then needs
--- its critic for one more checkpoint.
---@private
function Worker:reason_to_leave()
  local signal = system.pending_signal()
  return self.dock:is_gone() and "the run has ended"
    or (signal == "SIGINT" or not self.role.keeps_state) and signal and "it got " .. signal or nil
end

--- A safe point: gives a sign of life, and raises if the task is no longer wanted.
---@private
function Worker:poll()
  if self.batch and system.now() - self.spoke_at >= HEARTBEAT_SECONDS then
    self.spoke_at = system.now()
    if self:reason_to_leave() or not self.batch:is_held() then
      errors.fail("the task was withdrawn")
    end
  end
end

--- Does a task as the run stood when it was ordered.
---@private
function Worker:perform(task, order)
  local run, context = self.run, order.context
  if task.attempts >= (self.role.keeps_state and 1 or MOST_ATTEMPTS) then
    errors.fail("every worker that took this task died, or was silent past --worker-timeout")
  elseif self.enforced < #run.changes.list then
    run.changes:enforce()
    self.enforced, self.step = #run.changes.list, nil
  end
  run.step, run.rounds = order.extra.step or context.step, context.rounds
  run.metrics = json.object()
  briefings.take_states(run, context, self.about.role, run.step,
    order.extra.skipped or run.rounds or 0, task.places[1])
  if self.step ~= run.step then
    run_hooks.step_begin(run.step)
    self.step = run.step
  end
  local own = require("rille.engine.options").from(run.options)
  local function use(values)
    for name in pairs(own) do
      run.options[name] = values[name]
    end
  end
  local _ <close> = cleanup(function() use(own) end)
  use(context.sampling)
  local items, extra = self.role.works[order.work](self, task.items, order.extra)
  meeting.wait("the end of a task")
  return items, extra
end

--- So that the run does not take a feature that acts only here for an idle one.
local function called_hooks()
  local called = {}
  for _, set in ipairs(hooks.snapshot()) do
    for _, patch in ipairs(set.patches) do
      called[patch.hook] = hooks.describe(patch.hook).calls > 0 or nil
    end
  end
  return called
end

--- Does a task and writes its result, which may be a failure for the run to raise.
---@private
function Worker:take(task)
  briefings.note_changes(self.run, task.changes, self.briefing.folder)
  terminal.warnings = {}
  local ok, items, extra = xpcall(self.perform, explain.handler, self, task, task.order)
  local result = { worker = self.about.name, attempts = task.attempts, metrics = self.run.metrics,
    places = task.places, items = ok and items, extra = extra, warnings = terminal.warnings,
    called = called_hooks() }
  if not ok then
    result.failure, self.step = meeting.report(explain.handler(items)), nil
    meeting.recover()
  end
  local batch = self.batch
  self.batch, self.run.metrics = nil, nil
  if batch and not (self:reason_to_leave() or meeting.is_broken) then
    local is_sent, problem = pcall(batch.finish, batch, { result = { result } })
    if not is_sent then
      result.items, result.failure = nil, explain.handler(problem)
      pcall(batch.finish, batch, { result = { result } }) -- the dock may have gone
    end
  end
end

--- The next task with its order; or why it must leave; or, if neither is known soon, nothing.
---@private
function Worker:next_task()
  local ok, batch = true, nil
  if not self:reason_to_leave() then
    ok, batch = pcall(self.dock.get, self.dock, self.about.role, { "task" }, 1,
      { pick = "oldest", wait = 0.1, lease = self.briefing.timeout })
  end
  if not (ok and batch) then
    return { farewell = self:reason_to_leave() or not ok and error(batch, 0) or nil }
  end
  local task = batch.data.task[1]
  local is_there = pcall(function()
    task.order = batch.topic:get_rows(nil, { "order" }, { 1 }, 0).data.order[1]
    task.changes = briefings.changes_since(self.briefing_topic, task.order.context,
      #self.run.changes.list)
  end)
  if not is_there then -- the run has withdrawn it
    return {}
  end
  self.batch, task.attempts = batch, batch.attempts
  return task
end

--- Loads what its role needs, and works until it must leave. It ends the program.
---@private
function Worker:serve()
  self.run = hooks.run
  self.role.load(self, self.run)
  if self.briefing.roles.vision then
    require("rille.workers.vectors")()
  end
  run_hooks.start()
  system.catch_signals(true)
  if self.is_leading and pcall(self.dock.announce, self.dock, self.about) then
    self:say(("%s has joined %s"):format(self.about.name, self.briefing.folder))
  end
  local task
  repeat
    task = meeting.from_first("the next task", self.is_leading and self:next_task() or nil)
    if task.order then
      self:take(task)
    end
  until task.farewell
  self:say(("%s leaves: %s"):format(self.about.name, task.farewell))
  error(errors.new(0, ""))
end

---@private
function Worker:check_place()
  local briefing, role, version = self.briefing, self.about.role, require("rille").version
  if briefing.version ~= version then
    errors.fail("the run is of rille %s, and this is %s", briefing.version, version)
  elseif not briefing.roles[role] then
    errors.usage("the run has no use for a %s worker, only for: %s", role,
      table.concat(json.keys(briefing.roles), ", "))
  elseif meeting.comm and not self.role.divides then
    errors.usage("a %s worker is one process; start several in place of --ranks", role)
  end
  for _, member in ipairs(self.role.keeps_state and self.dock:members() or {}) do
    if member.about.role == role then
      errors.usage("the run has its one %s already: %s", role, member.about.name)
    end
  end
end

--- Starts the run's pipeline, which never returns.
---@private
function Worker:start(own)
  local briefing = self.briefing
  require("rille.host.fs").enter(briefing.working_folder) -- on another host it may not exist
  own.attach, own.out = false, fs.exists(briefing.folder .. "/run.json")
    and ("%s/workers/%s-%d"):format(briefing.folder, self.about.role, self.about.pid) or nil
  local path = briefing.script and briefing.pipeline
    or require("rille.run.pipelines").path(briefing.pipeline)
  local text = briefing.script and sources.find(briefing.folder, briefing.script) or fs.read(path)
  hooks.apply("worker", function(patcher)
    patcher:wrap("run.open", function(inner)
      inner()
      self:serve()
    end, { keeps_tensors = false })
    patcher:wrap("run.poll", function(inner)
      inner()
      self:poll()
    end, { keeps_tensors = false })
  end)
  _G.arg = { [0] = path, pipeline = briefing.pipeline,
    recipe = { path = briefing.folder, layer = briefings.layer(briefing, own) } }
  terminal.is_silent = true
  explain.compile(text, path)()
end

--- Does what the options of `rille worker` say.
---@param options table<string, any>
---@param own? table<string, any> Options of its pipeline, in place of the run's.
function Worker.main(options, own)
  local dock <close> = require("rille.dock").connect(options.run,
    { key = options.key, job_key = options.job_key })
  local host, pid = require("rille.host.machine").identity(), system.pid()
  local self = setmetatable({
    dock = dock, role = roles[options.role], spoke_at = 0, enforced = 0,
    is_leading = not meeting.comm or meeting.comm.rank == 0,
    about = { role = options.role, host = host, pid = pid, is_quiet = options.quiet,
      name = ("the %s worker %d on %s"):format(options.role, pid, host) },
  }, Worker)
  dock.poll = function() end
  local _ <close> = cleanup(function() terminal.is_silent = false end)
  self.briefing_topic = dock:topic("briefing")
  self.briefing = self.briefing_topic:get_rows(nil, { "briefing" }, { 1 }).data.briefing[1]
  self:check_place()
  self:start(own or require("rille.released").worker_options(options))
end

return Worker
