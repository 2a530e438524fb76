local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local process = require("rille.process")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- Work on many hosts at once. A task is plain code that waits for programs; while it does, the
--- others run. Ctrl-C ends every program before it ends the command.
---@class rille.cluster.tasks
local M = {}

local TURN_SECONDS = 0.02
--- How long a remote shell gets to end its command, once its input is closed.
M.HANG_UP_SECONDS = 3
local EXIT_CODES = { SIGHUP = 129, SIGINT = 130, SIGTERM = 143, SIGUSR1 = 138, SIGPIPE = 141 }

--- The programs under way, each with whether closing its input ends it.
---@type table<rille.Process, boolean>
local live = {}

--- As `process.start`. A program whose `stdin` is a pipe must end when that is closed.
---@param arguments (string|number)[]
---@param options rille.ProcessOptions
---@return rille.Process
function M.start(arguments, options)
  local program = process.start(arguments, options)
  live[program] = options.stdin == "pipe"
  return program
end

--- Lets the other tasks run until `is_done`, or for `seconds`. Tells whether it is done.
---@param is_done fun(): any
---@param seconds? number
---@return boolean
function M.wait(is_done, seconds)
  local deadline = system.now() + (seconds or math.huge)
  while not is_done() do
    if system.now() >= deadline then
      return false
    end
    coroutine.yield()
  end
  return true
end

--- Waits for a program's end, or for `seconds`. Tells whether it has ended.
---@param program rille.Process
---@param seconds? number
---@return boolean
function M.wait_for(program, seconds)
  return M.wait(function() return program:poll() end, seconds)
end

local function running_programs()
  local programs = {}
  for program in pairs(live) do
    if program.code then
      live[program] = nil
    else
      programs[#programs + 1] = program
    end
  end
  return programs
end

local function end_programs()
  local programs, deadline = running_programs(), system.now() + M.HANG_UP_SECONDS
  for _, program in ipairs(programs) do
    (live[program] and program.close_input or program.stop)(program)
  end
  for _, program in ipairs(programs) do
    program:wait(deadline - system.now())
    program:close()
  end
end

local function pause()
  local programs = running_programs()
  if #programs > 0 then
    process.wait_any(programs, TURN_SECONDS)
  else
    system.sleep(TURN_SECONDS)
  end
  local signal = system.pending_signal()
  if signal then
    local failure = errors.new(EXIT_CODES[signal],
      signal == "SIGPIPE" and "the reader of the output has closed the pipe" or "interrupted")
    failure.is_interruption = true
    error(failure)
  end
end

--- Runs `work` on every item, `limit` at a time, and gives the results in the items' order.
---@generic T, R
---@param items T[]
---@param limit integer
---@param label string For the progress line.
---@param work fun(item: T, index: integer): R?
---@param show? fun(result: R, item: T) Gets each result once those before it are there.
---@return R[]
function M.map(items, limit, label, work, show)
  local results, tasks, started, finished, shown = {}, {}, 0, 0, 0
  local progress <close> = terminal.progress({ label = label, total = #items })
  system.catch_signals(true)
  local _ <close> = cleanup(function()
    end_programs()
    for _, task in pairs(tasks) do
      coroutine.close(task)
    end
    system.catch_signals(false)
  end)
  while shown < #items do
    for index = started + 1, math.min(#items, finished + limit) do
      started, tasks[index] = index, coroutine.create(work)
    end
    for index = shown + 1, started do
      local task = tasks[index]
      local ok, result = true, nil
      if task then
        ok, result = coroutine.resume(task, items[index], index)
      end
      if not ok then
        error(result, 0)
      elseif task and coroutine.status(task) == "dead" then
        results[index], tasks[index], finished = result, nil, finished + 1
      end
    end
    while shown < started and tasks[shown + 1] == nil do
      shown = shown + 1
      if show then
        progress:finish()
        show(results[shown], items[shown])
      end
    end
    progress:update(finished)
    if finished < started then
      pause()
    end
  end
  return results
end

return M
