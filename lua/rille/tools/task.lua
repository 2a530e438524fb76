local explain = require("rille.explain")
local poll = require("rille.poll")
local system = require("rille.host.system")

--- A function that runs until it must wait, and goes on whenever it is polled.
---@class rille.tools.Task
---@field result any
---@field problem? rille.Explained What it raised.
---@field private thread thread
local Task = {}
Task.__index = Task

local NAP_SECONDS = 0.002

local is_task = setmetatable({}, { __mode = "k" })

--- A task that starts when it is first polled.
---@param action fun(): any
---@return rille.tools.Task
function Task.new(action)
  local task = setmetatable({}, Task)
  task.thread = coroutine.create(function()
    local ok, result = xpcall(action, explain.handler)
    task[ok and "result" or "problem"] = result
  end)
  is_task[task.thread] = true
  return task
end

--- Lets other work go on for a moment. Outside a task there is none, so it sleeps.
function Task.give_way()
  if is_task[coroutine.running()] and coroutine.isyieldable() then
    coroutine.yield()
  else
    poll()
    system.sleep(NAP_SECONDS)
  end
end

--- Moves it on, and tells whether it has ended. Raises only if a signal interrupts it.
---@return boolean
function Task:poll()
  if coroutine.status(self.thread) == "suspended" then
    assert(coroutine.resume(self.thread))
  end
  if self.problem and self.problem.is_interruption then
    error(self.problem)
  end
  return coroutine.status(self.thread) == "dead"
end

--- Abandons it, which closes its `<close>` variables.
function Task:close()
  coroutine.close(self.thread)
end

return Task
