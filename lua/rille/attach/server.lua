local Link = require("rille.attach.link")
local Shield = require("rille.attach.shield")
local Task = require("rille.attach.task")
local Watcher = require("rille.attach.watcher")
local address = require("rille.sockets.address")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local interrupt = require("rille.host.interrupt")
local json = require("rille.json")
local protocol = require("rille.attach.protocol")
local system = require("rille.host.system")
local terminal = require("rille.terminal")
local zmq = require("rille.host.zmq")

--- Serves attached clients from the job's own thread: publishes each step to the gateway, and
--- between steps runs their code and holds a pause.
---@class rille.attach.Server
---@field run rille.Run
---@field socket? string
---@field shield rille.attach.Shield
---@field link rille.attach.Link
---@field pause? { client: string?, told_at: number? } Its client is nil once that has left.
---@field task rille.attach.Task The one that is running, if any.
---@field private tasks rille.attach.Task[] Those that are not finished, oldest first.
---@field private sessions table<string, rille.repl.Session>
---@field private watchers table<string, boolean> The clients that asked to watch.
---@field private watcher rille.attach.Watcher
---@field private ticket integer
---@field private is_over? boolean
local Server = {}
Server.__index = Server

local IDLE_SECONDS, REMINDER_SECONDS, MOST_TASKS = 0.1, 30, 1000

--- A server that does not listen yet.
---@param run rille.Run
---@return rille.attach.Server
function Server.new(run)
  return setmetatable({ run = run, shield = Shield.new(run), watcher = Watcher.new(run),
    tasks = {}, sessions = {}, watchers = {}, ticket = 0 }, Server)
end

--- Tells the gateway how the run stands.
function Server:publish_status()
  self.link:publish_status(self.run, self.pause ~= nil)
end

---@private
function Server:session(client)
  self.sessions[client] = self.sessions[client] or require("rille.attach.commands")(self)
  return self.sessions[client]
end

---@private
function Server:add_evaluation(client, id, code, limit, folder)
  local session = self:session(client)
  local function finish(ok, text)
    self.link:send(client, id, "done", tostring(ok), text,
      tostring(require("rille.attach.views").are_hidden_in(session)))
  end
  if #self.tasks >= MOST_TASKS then
    return finish(false, ("%d requests are waiting for the job already"):format(MOST_TASKS))
  end
  table.insert(self.tasks, Task.new({
    client = client, id = id, folder = folder, limit = tonumber(limit), finish = finish,
    write = function(text) self.link:send(client, id, "output", text) end,
  }, function() return session:evaluate(code) end))
end

---@private
function Server:add_reload(name)
  table.insert(self.tasks, 1, Task.new({
    client = "", id = "", limit = Task.DEFAULT_SECONDS, folder = "", write = terminal.note,
    finish = function(ok, text)
      if not ok then
        terminal.warn(("%s stays as it was: %s"):format(name, text))
      end
    end,
  }, function() return self:session(""):evaluate(("reload(%q)"):format(name)) end))
end

---@private
---@param is_unwanted fun(task: rille.attach.Task): boolean
function Server:drop_tasks(is_unwanted)
  local kept = {}
  for _, task in ipairs(self.tasks) do
    task.is_dropped = is_unwanted(task)
    kept[#kept + 1] = not task.is_dropped and task or nil
  end
  self.tasks = kept
end

---@private
function Server:forget(client, has_vanished)
  self:drop_tasks(function(task) return task.client == client end)
  self.sessions[client], self.watchers[client] = nil, nil
  if self.pause and self.pause.client == client then
    self.pause.client = nil
    if has_vanished then
      terminal.warn("the client that paused the run has vanished")
      self:set_pause(nil)
    end
  end
end

--- Takes in what clients have sent. It runs none of their code, so it is safe in mid-step.
---@private
function Server:receive()
  for message in self.link.socket.receive, self.link.socket do
    local verb, client, id = table.unpack(message)
    if verb == "evaluate" then
      self:add_evaluation(client, id, table.unpack(message, 4))
    elseif verb == "complete" then
      local ok, names = pcall(require("rille.repl.complete").candidates, self:session(client),
        message[4])
      self.link:send(client, id, "done", table.concat(ok and names or {}, " "))
    elseif verb == "watch" then
      self.watchers[client] = true
    elseif verb == "cancel" then
      self:drop_tasks(function(task) return task.client == client and task.id == id end)
    elseif verb == "leave" or verb == "vanish" then
      self:forget(client, verb == "vanish")
    end
  end
end

---@private
function Server:advance(task)
  self.task, self.ticket = task, self.ticket + 1
  self.link.socket:send("hold", self.ticket, task.client, task.id, task.limit)
  local ok, text
  do
    local _ <close> = self.shield:set(task.write)
    ok, text = task:advance(self.ticket)
  end
  self.link.socket:send("release")
  self:publish_status()
  if ok ~= nil then
    self:drop_tasks(function(other) return other == task end)
    task.finish(ok, text)
  end
  self.task = nil
end

--- Gives each task that is ready one turn, so that no stream of requests can starve the job.
---@private
function Server:serve()
  for _, task in ipairs(table.move(self.tasks, 1, #self.tasks, 1, {})) do
    if not task.is_dropped and (self.is_over or (task.awaited_step or 0) <= self.run.step) then
      self:advance(task)
      self:receive()
    end
  end
end

--- Pauses the job, or with nil lets it go on.
---@param pause? table
function Server:set_pause(pause)
  if self.pause and not pause then
    terminal.note("going on after step " .. self.run.state.step)
  end
  self.pause = pause
  self:publish_status()
end

--- Raises if no further step will come.
function Server:refuse_if_over()
  if self.is_over then
    errors.fail("the run ended after step %d", self.run.step)
  end
end

--- Suspends the running task until `step` is done.
---@param step integer
function Server:wait_for_step(step)
  if coroutine.running() ~= self.task.thread or not coroutine.isyieldable() then
    errors.fail("step() cannot wait inside a coroutine, a hook or a callback")
  end
  while self.run.step < step do
    self:refuse_if_over()
    self.task.awaited_step = step
    coroutine.yield()
  end
end

--- Tells whether the job must wait, and if so says why now and then.
---@private
function Server:holds()
  local run, pause = self.run, self.pause
  for _, task in ipairs(self.tasks) do
    pause = not task.awaited_step and pause or nil
  end
  if not pause or run.driver:reason_to_end() then
    return false
  elseif system.now() - (pause.told_at or -math.huge) >= REMINDER_SECONDS then
    pause.told_at = system.now()
    terminal.note(("PAUSED after step %d; to go on: rille attach %s -e 'resume()'"):format(run.step,
      run.folder))
  end
  if self.link.published.activity ~= "paused" then
    run.display:show_activity("paused", run.step)
  end
  return true
end

---@private
function Server:between_steps()
  repeat
    self:receive() -- first, so that code sent after a file was saved runs after its reload
    local is_watching = self.run.options.watch or next(self.watchers)
    for _, name in ipairs(is_watching and self.watcher:changed() or {}) do
      self:add_reload(name)
    end
    self:serve()
    local is_held = self:holds()
    if is_held and #self.tasks == 0 then
      zmq.wait(IDLE_SECONDS, self.link.socket)
      self.run.crew:keep_waiting()
    end
  until not is_held
end

--- Passes a note on: a warning to every client, and the rest to those who wait or watch.
---@private
function Server:relay(text)
  if text:find("^warning: ") then
    self.link.socket:send("warn", text)
    return
  end
  local clients = {}
  for _, task in ipairs(self.tasks) do
    clients[task.client] = (task == self.task or task.awaited_step) and true or clients[task.client]
  end
  for client in pairs(self.watchers) do
    clients[client] = true
  end
  for client in pairs(clients) do
    self.link:send(client, "", "note", text)
  end
end

---@private
function Server:patch(patcher)
  local run = self.run
  local function after(name, action)
    patcher:wrap(name, function(inner, ...)
      inner(...)
      action(...)
    end, { keeps_tensors = false })
  end
  after("run.between", function() self:between_steps() end)
  after("run.poll", function() self:receive() end)
  after("run.step_begin", function() self:publish_status() end)
  after("run.metrics", function(metrics)
    self.link:publish("samples", table.concat(run.sample_lines, ","))
    self.link:publish("metrics", json.encode(metrics))
    self:publish_status()
    self.link:publish("activity", "between steps")
  end)
  after("run.finish", function(reason)
    self.is_over = true
    if reason == "finished" or reason == "stop" or reason == "max-time" then
      self:receive()
      self:serve()
    end
    self:close(("ended after step %d (%s)"):format(run.step, reason))
  end)
end

--- Starts the gateway, and joins the run's hooks.
---@param ... string As `Gateway:listen` takes.
---@return string tcp_address
function Server:listen(...)
  self.link = Link.open()
  local tcp_address = self.link:listen(self.run, ...)
  hooks.apply("attach", function(patcher) self:patch(patcher) end)
  terminal.listener = function(text) self:relay(text) end
  self.run.display.listener = function(activity) self.link:publish("activity", activity) end
  self.run.driver.shelter = function(attempt) interrupt.guard(attempt, protocol.STEP_TICKET) end
  return tcp_address
end

--- Tells the clients how the job ended, and stops serving. It may be called again.
---@param how string Follows "the job".
function Server:close(how)
  terminal.listener, self.run.display.listener = nil, nil
  hooks.undo("attach")
  if self.link then
    self.link:close(how)
  end
  address.remove_socket(self.socket)
  address.remove(self.run.folder)
end

return Server
