local interrupt = require("rille.host.interrupt")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- Code that runs in a job between steps. It is a coroutine, so that it can wait for steps.
---@class rille.attach.Task
---@field client string Empty for the job's own.
---@field id string
---@field limit number The seconds for which it may hold the job at a time.
---@field folder string The client's working folder.
---@field awaited_step? integer
---@field is_dropped? boolean
---@field finish fun(ok: boolean, text: string)
---@field write fun(text: string)
---@field thread thread
local Task = {}
Task.__index = Task

--- The time limit of code that was given none.
Task.DEFAULT_SECONDS = 20

local MAX_OUTPUT_BYTES = 16 << 20

--- A task that has not begun.
---@param fields table All but its thread.
---@param action fun(): boolean, string
---@return rille.attach.Task
function Task.new(fields, action)
  local write, room = fields.write, MAX_OUTPUT_BYTES
  fields.thread = coroutine.create(action)
  fields.write = function(text)
    if room > 0 then
      room = room - #text - 100 -- each message has its own weight
      write(text .. (room > 0 and "" or "(the rest of the output is left out)\n"))
    end
  end
  return setmetatable(fields, Task)
end

--- Runs it until it ends or waits for a step.
---@param ticket integer By which the gateway interrupts it.
---@return boolean? ok Nil if it waits.
---@return string text
function Task:advance(ticket)
  local _ <close> = require("rille.repl.session").without_debugger()
  local started, is_alive, ok, text = system.now(), nil, nil, nil
  self.awaited_step = nil
  local was_interrupted = interrupt.guard(function()
    is_alive, ok, text = coroutine.resume(self.thread)
    if not self.awaited_step then
      coroutine.close(self.thread)
    end
  end, ticket)
  local seconds = system.now() - started
  if was_interrupted then
    terminal.warn(("stopped attached code after %s"):format(terminal.duration(seconds)))
    return false, seconds < self.limit and "interrupted"
      or ("the code held the job for over %g s; --timeout allows more"):format(self.limit)
  elseif self.awaited_step then
    return nil, ""
  elseif not is_alive or type(text) ~= "string" then
    return false, is_alive and "attempt to yield from outside a coroutine" or tostring(ok)
  end
  return ok == true, text
end

return Task
