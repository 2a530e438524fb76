local Loop = require("rille.run.loop")
local Tracked = require("rille.storage.tracked")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local run_hooks = require("rille.run.hooks")
local system = require("rille.host.system")

--- The loop of every rank but 0. It decides nothing: it carries out rank 0's orders.
---@class rille.Follower: rille.Loop
---@field private is_stale? boolean It has live changes that are not in force yet.
---@field private deadline? number
local Follower = setmetatable({}, { __index = Loop })
Follower.__index = Follower

--- After the loop, rank 0 may work alone for as long as it likes.
local YEAR_SECONDS = 365 * 24 * 3600

--- A loop that has not begun.
---@param run rille.Run
---@return rille.Follower
function Follower.new(run)
  return setmetatable(Loop.new(run), Follower) --[[@as rille.Follower]]
end

--- Rank 0 says how long is left.
---@return number
function Follower:seconds_left()
  return (self.deadline or math.huge) - system.now()
end

--- Takes rank 0's live changes and tracked objects.
---@private
---@param order rille.Order
function Follower:catch_up(order)
  local run, tracked = self.run, self.run.state.tracked
  for _, line in ipairs(order.changes) do
    table.insert(run.changes.list, json.decode(line))
    self.is_stale = true
  end
  if self.is_stale then
    run.changes:enforce()
    self.is_stale = false
  end
  run.last_metrics, self.deadline = order.metrics, system.now() + order.seconds_left
  local states, differing = tracked:snapshot(), {}
  for name, state in pairs(order.states) do
    differing[name] = not Tracked.is_same(state, states[name]) and state or nil
  end
  tracked:load_states(differing, run.options)
  local is_repeat = self.snapshot and self.snapshot.step == order.step - 1
  local changed = is_repeat and tracked:changed_since(self.snapshot.versions)
  if order.checkpoint then
    tracked:restore_heavy(order.checkpoint)
  elseif changed then
    errors.fail("step %d cannot be repeated, since it had already changed %s", order.step, changed)
  end
  self.snapshot = { step = order.step - 1, versions = tracked:versions() }
end

---@private
---@param order rille.Order
function Follower:obey(order)
  if order.kind == "start" then
    self:together("run.start", run_hooks.start)
    self.requests = {} -- rank 0 has asked the same, and acts on it before the first step
  elseif order.kind == "finish" then
    self:together("run.finish", run_hooks.finish, order.reason)
    meeting.comm:set_timeout(YEAR_SECONDS)
  elseif order.kind == "evaluate" then
    self.run.crew:answer(order)
  elseif order.kind == "step" then
    self:guard_shared(function()
      self:catch_up(order)
      self:attempt_step()
      self.run.last_samples = self.run.samples
    end)
    self.phase, self.requests, self.verdicts, self.run.metrics = "after", {}, {}, nil
  end
end

--- Carries out orders, and ends the program when rank 0 ends: what follows the loop is its alone.
---@param work fun(step: integer)
function Follower:go(work)
  self.work, self.is_going = work, true
  system.catch_signals(true)
  local _ <close> = cleanup(function() self.is_going = false end)
  repeat
    meeting.recover()
    local order = meeting.from_first("rank 0's next order") ---@type rille.Order
    self:obey(order)
  until order.kind == "leave"
  meeting.comm = nil
  error(errors.new(0, ""))
end

return Follower
