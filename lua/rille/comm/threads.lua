local arguments = require("rille.comm.arguments")
local comm = require("rille.comm")
local errors = require("rille.errors")
local explain = require("rille.explain")
local home = require("rille.home")
local host = require("rille.host.comm")
local now = require("rille.host.system").now
local thread = require("rille.host.thread")
local values = require("rille.comm.values")

--- Ranks that are threads. Each shares a communicator of two with the thread that started it, on
--- which its work comes and its outcome goes back.
---@class rille.comm.threads
local M = {}

local MOST_THREADS = 256

local function line_to(name, side)
  return comm.domain("rille/threads/" .. name,
    { rank = side, size = 2, threads = true, timeout = math.huge })
end

local function refuse_outer_variables(action)
  if type(action) ~= "function" or debug.getinfo(action, "S").what == "C" then
    errors.fail("threads: give the number of ranks, and then a Lua function")
  end
  for index = 1, debug.getinfo(action, "u").nups do
    local name = debug.getupvalue(action, index)
    if name ~= "_ENV" then
      errors.fail("threads: the function cannot use '%s', a variable from outside it; "
        .. "pass it as an argument, or require it inside", name)
    end
  end
end

--- See `rille.comm.threads`.
---@param size integer
---@param action function
---@param ... any
---@return any[]
function M.run(size, action, ...)
  size = arguments.integer("threads", "the number of ranks", size)
  if size < 1 or size > MOST_THREADS then
    errors.fail("threads: there can be from 1 to %d ranks, not %d", MOST_THREADS, size)
  end
  refuse_outer_variables(action)
  local group = host.prepare_threads()
  local work = values.encode({ group = group, size = size, code = string.dump(action),
    arguments = table.pack(...), path = package.path })
  local threads, lines = {}, {}
  local _ <close> = require("rille.cleanup")(function()
    for i, line in ipairs(lines) do
      line:close()
      threads[i]:join()
    end
  end)
  for i = 1, size do
    local name = ("%d/%d"):format(group, i - 1)
    threads[i] = thread.start(home, "rille.comm.thread", name)
    lines[i] = line_to(name, 0)
  end
  for _, line in ipairs(lines) do
    line.host:broadcast_text(work, 0)
  end
  local results, first = {}, nil
  for i, line in ipairs(lines) do
    local outcome = values.decode(line.host:broadcast_text("", 1))
    results[i] = outcome.result
    if outcome.message and (first == nil or outcome.time < first.time) then
      first = outcome
    end
  end
  if first then -- the others may have failed only because it did
    error(errors.new(first.exit_code, first.message))
  end
  return results
end

local function perform(work, world)
  _G.rille, package.path = require("rille"), work.path
  comm.set_world(world)
  local action = assert(load(work.code, "=threads", "b"))
  local result = action(world, table.unpack(work.arguments, 1, work.arguments.n))
  return values.encode({ result = result })
end

--- The life of one rank.
---@param name string "GROUP/RANK".
function M.serve(name)
  local line <close> = line_to(name, 1)
  local has_work, text = pcall(line.host.broadcast_text, line.host, "", 0)
  if not has_work then -- not all threads could start
    return
  end
  local work, rank, world = values.decode(text), tonumber(name:match("%d+$")), nil
  local succeeded, outcome = xpcall(function()
    world = comm.domain("rille/threads/" .. work.group,
      { rank = rank --[[@as integer]], size = work.size, threads = true })
    return perform(work, world)
  end, explain.handler)
  if not succeeded then
    local failure = outcome --[[@as rille.Failure]]
    outcome = values.encode({ message = ("rank %d: %s"):format(rank, failure),
      exit_code = failure.exit_code or 1, time = now() })
  end
  if world then
    world:close()
  end
  collectgarbage() -- so that it leaves its other groups too
  line.host:broadcast_text(outcome, 1)
end

return M
