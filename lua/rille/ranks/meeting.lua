local errors = require("rille.errors")
local interrupt = require("rille.host.interrupt")
local system = require("rille.host.system")

--- Where the ranks of a run wait for each other. Each wait begins with a round of short notes, so
--- a rank that has failed, or that needs something of the others, reaches them wherever they wait.
---@class rille.ranks.meeting
---@field comm? rille.Communicator Nil while the run has one rank.
---@field mesh? rille.Mesh Their layout, if the command divides its models.
---@field services table<string, fun(argument: any, is_wanted_here: boolean)> All ranks run one
--- together when any asks for it.
---@field failure? rille.SharedFailure What every rank knows to have ended the work under way.
---@field is_broken? boolean A rank is dead or out of step, so there are no more meetings.
---@field is_over? boolean The other ranks have ended.
---@field is_attached? boolean This rank is running attached code.
---@field is_apart? boolean It is in a reward or a tool, which the rest of its team do not run.
---@field waited number The seconds that this rank has spent in them.
---@field help_others? fun() Does what other ranks need of this one before they can come too.
---@field leave_others? fun() Makes the ranks raise that wait for this one anywhere but here.
local M = { services = {}, waited = 0 }

---@class rille.SharedFailure: rille.Explained
---@field rank integer Where it was raised.
---@field signal? string The one that was pending there.
---@field is_echo? boolean That rank only found that another had failed.
---@field abandons? boolean It is no error: that rank gave the step up, since the run must stop.

--- No client's ticket, so that attach cannot interrupt this rank half way through a round.
local NO_TICKET = math.mininteger

--- Calls `action(...)`, which talks to other ranks. If it raises, the meetings are over.
---@param action function
---@param ... any
---@return any result
function M.protect(action, ...)
  local started, ok, result, arguments = system.now(), nil, nil, table.pack(...)
  local waited = M.waited
  interrupt.guard(function()
    ok, result = pcall(action, table.unpack(arguments, 1, arguments.n))
  end, NO_TICKET)
  M.waited = waited + system.now() - started
  if not ok then
    M.is_broken, M.failure = true, errors.new(1, tostring(result)) --[[@as rille.SharedFailure]]
    M.failure.rank, M.failure.traceback = M.comm.rank, ""
    error(M.failure)
  end
  return result
end

local function shared_failure(rank, fields)
  local failure = errors.new(fields.exit_code, "") --[[@as rille.SharedFailure]]
  for key, value in pairs(fields) do
    failure[key] = value
  end
  failure.rank, failure.traceback = rank, fields.traceback or ""
  failure.message = rank > 0 and ("rank %d: %s"):format(rank, fields.message) or fields.message
  return failure
end

--- Runs each service that is asked for once, and tells whether there was any.
local function serve(notes, own)
  local is_done = {}
  for _, note in ipairs(notes) do
    local key = note.service and note.service .. " " .. tostring(note.argument)
    if key and not is_done[key] then
      is_done[key] = true
      M.services[note.service](note.argument,
        note.service == own.service and note.argument == own.argument)
    end
  end
  return next(is_done) ~= nil
end

--- Gives the notes of a round in which no rank asked for anything.
local function round(own)
  local notes = M.comm:gather_values(own)
  for place, note in ipairs(notes) do
    if note.failure and (not M.failure or M.failure.is_echo and not note.failure.is_echo) then
      M.failure = shared_failure(place - 1, note.failure)
    end
  end
  if M.failure or serve(notes, own) then
    return nil
  end
  for place, note in ipairs(notes) do
    if note.place ~= notes[1].place then
      error(("the ranks are out of step: rank %d is at %s, and rank 0 at %s"):format(place - 1,
        note.place, notes[1].place), 0)
    end
  end
  return notes
end

local function named_round(own)
  local ok, result = pcall(round, own)
  if not ok then
    error(("%s%s"):format(result, own.place and "; this rank was at " .. own.place or ""), 0)
  end
  return result
end

--- A rank that has left is no cause of its own: its failure comes with the next round.
local function help_others()
  local ok, problem = pcall(M.help_others)
  if not ok and not tostring(problem):find("died or left") then
    error(problem, 0)
  elseif not ok then
    M.leave_others()
  end
end

local function checked_round(own)
  if M.help_others and not M.failure then
    help_others()
  end
  local notes = not M.failure and M.protect(named_round, own)
  return M.failure and error(M.failure) or notes
end

--- Waits until every rank is at `place`. Raises if one has failed.
---@param place string Names the point in messages.
function M.wait(place)
  repeat
    local is_everyone_here = not M.comm or checked_round({ place = place })
  until is_everyone_here
end

--- As `wait`, and gives every rank's value, in rank order.
---@generic T
---@param place string
---@param value T Plain data other than nil.
---@return T[]
function M.gather(place, value)
  M.wait(place)
  return M.comm and M.protect(M.comm.gather_values, M.comm, value) or { value }
end

--- As `wait`, and gives rank 0's value.
---@generic T
---@param place string
---@param value? T
---@return T
function M.from_first(place, value)
  M.wait(place)
  return M.comm and M.protect(M.comm.broadcast_value, M.comm, value or false, 0) or value
end

--- Has all ranks run a service, as soon as each of the others waits or asks for one too.
---@param service string
---@param argument integer|string
function M.ask(service, argument)
  checked_round({ service = service, argument = argument })
end

--- Tells the other ranks of this one's failure, unless they already know of one.
---@param failure rille.Failure|rille.Explained
---@param abandons? boolean
---@return rille.Explained cause Another rank's failure, if this one's only follows from that.
function M.report(failure, abandons)
  local is_echo = M.leave_others ~= nil and failure.message:find("died or left") ~= nil
  if M.leave_others then
    M.leave_others()
  end
  if M.comm and not M.failure then
    pcall(checked_round, { failure = {
      message = failure.message, exit_code = failure.exit_code, signal = system.pending_signal(),
      file = failure.file, line = failure.line, cause = failure.cause,
      traceback = failure.traceback, abandons = abandons, is_echo = is_echo,
    } })
  end
  return is_echo and M.failure or failure --[[@as rille.Explained]]
end

--- Tells whether the other ranks run the same code as this one, and not only wait for its orders.
---@return boolean
function M.is_together()
  local run = require("rille.hooks").run
  return M.comm ~= nil and not M.is_attached
    and not (run and (run.reason or run.driver.phase == "between"))
end

--- Calls `action(...)`, in which the rest of this rank's team take no part.
---@param action function
---@param ... any
---@return any ...
function M.apart(action, ...)
  local outer = M.is_apart
  local _ <close> = require("rille.cleanup")(function() M.is_apart = outer end)
  M.is_apart = true
  return action(...)
end

--- Refuses attached code the help of the other ranks in mid-step, when they are not listening.
---@param need string
function M.check_idle(need)
  local run = require("rille.hooks").run
  if M.is_attached and run and run.driver.phase == "step" then
    errors.fail("the other ranks are needed to %s, and they are in mid-step; pause() first", need)
  end
end

--- Lets meetings go on after a failure that all ranks know of.
function M.recover()
  M.failure = M.is_broken and M.failure or nil
end

return M
