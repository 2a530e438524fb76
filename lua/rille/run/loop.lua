local Changes = require("rille.run.changes")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local explain = require("rille.explain")
local hooks = require("rille.hooks")
local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local run_hooks = require("rille.run.hooks")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- The run loop: steps, and what happens between them and when one breaks.
---@class rille.Loop
---@field run rille.Run
---@field phase "between"|"step"|"after" In "after", the step's work is done.
---@field requests table[] Live changes asked for in mid-step.
---@field verdicts { save: boolean?, stop: boolean? } What was asked for the end of the step.
---@field shelter fun(attempt: function) Calls each attempt at a step, so that a client can end it.
---@field is_going boolean?
---@field protected work fun(step: integer)
---@field private first_step integer
---@field protected snapshot rille.Snapshot The state when the step under way began.
---@field private is_abandoned boolean? A safe point has given up the step under way.
---@field private wants_repeat boolean?
local Loop = {}
Loop.__index = Loop

--- A loop that has not begun.
---@param run rille.Run
---@return rille.Loop
function Loop.new(run)
  return setmetatable({ run = run, phase = "after", requests = {}, verdicts = {},
    shelter = function(attempt) attempt() end }, Loop)
end

--- The signal that this or another rank has received, if any.
---@private
---@return string?
function Loop:signal()
  return system.pending_signal() or self.run.crew.signal
end

--- The seconds until `--max-time`. A launch always gets to finish one step in its time.
---@return number
function Loop:seconds_left()
  local run, limit = self.run, self.run.options.max_time
  local has_stepped = self.first_step and run.state.step >= self.first_step
  return limit and has_stepped and run.opened_at + limit - system.now() or math.huge
end

--- Why the run must stop short, if it must.
---@return string?
function Loop:interruption()
  return self:signal() or self:seconds_left() <= 0 and "max-time" or nil
end

--- A safe point. Gives up the step under way if the run must stop and no heavy object has changed.
function Loop:poll()
  run_hooks.poll()
  local tracked = self.run.state.tracked
  if self.phase == "step" and self:interruption()
    and not tracked:changed_since(self.snapshot.versions) then
    self.is_abandoned = true
    error(errors.new(1, "interrupted"))
  end
end

--- Calls `action(...)`. Gives the failure if it raises.
---@private
---@return rille.Explained?
function Loop:guard(action, ...)
  local ok, failure = xpcall(action, function(problem)
    local explained = explain.handler(problem)
    self.is_abandoned = self.is_abandoned or meeting.failure and meeting.failure.abandons
    if not self.is_abandoned then
      local handled, verdict = pcall(run_hooks.error, explained)
      self.wants_repeat = handled and verdict == "repeat"
      if not handled then
        terminal.warn(("the hook run.error raised: %s"):format(verdict))
      end
      errors.observe(explained)
    end
    return explained
  end, ...)
  return not ok and explain.handler(failure) or nil -- running out of memory calls no handler
end

--- As `guard`, for work that all ranks do. A failure on one is a failure on all.
---@protected
---@return rille.Explained?
function Loop:guard_shared(action, ...)
  local failure = self:guard(action, ...)
  if failure then
    failure = meeting.report(failure, self.is_abandoned)
    self.is_abandoned = self.is_abandoned or failure == meeting.failure and meeting.failure.abandons
    self.run.crew.signal = self.run.crew.signal or meeting.failure and meeting.failure.signal
    meeting.recover()
  end
  return failure
end

--- Calls a hook on this rank, and waits until the others have called it too.
---@protected
---@param name string
---@return rille.Explained?
function Loop:together(name, hook, ...)
  return self:guard_shared(function(...)
    hook(...)
    meeting.wait("the end of " .. name)
  end, ...)
end

--- Undoes the live change that is to blame for a failure, if there is one.
---@private
---@return boolean undone
function Loop:undo_culprit(failure, step)
  -- A signal may have ended a child process that sound code needed.
  if self:signal() or meeting.is_broken then
    return false
  end
  local changes = self.run.changes
  local line = changes:blame(failure, step)
  local culprit = changes.list[line]
  local undo = culprit and { step = step, action = "undo", name = culprit.name,
    undoes = line, error = failure.message }
  if undo == nil or not pcall(changes.add, changes, undo) then
    return false
  end
  terminal.warn(("%s\nundid the live change: %s"):format(failure, Changes.describe(culprit)))
  return true
end

--- Takes the failure of a hook of `step` that was called while the state was whole. If a live
--- change is to blame, that is undone and there is no failure.
---@private
---@param failure? rille.Explained
---@return rille.Explained?
function Loop:forgive(failure, step)
  if failure and self:undo_culprit(failure, step) then
    self.run.changes:write()
    return nil
  end
  return failure
end

--- Applies a live change now. The checkpoint after it lets a resumed run keep it, and lets the
--- next step be repeated even if the change raises after an update.
---@param request table The action, name and value.
---@param is_queued? boolean The caller saves the checkpoint.
function Loop:change(request, is_queued)
  local run = self.run
  local before = run.state:snapshot()
  local change = run.changes:request(request[1], request[2], request[3], run.step + 1)
  local ok, failure = xpcall(run.changes.add, explain.handler, run.changes, change)
  if not ok then
    run.state.tracked:load_states(before.states, run.options)
    error(failure)
  end
  run.changes:write()
  terminal.note(("from step %d: %s"):format(change.step, Changes.describe(change)))
  if not is_queued then
    local saved, problem = pcall(run.state.save, run.state, run.state:snapshot(), true)
    if not saved then -- the change stands, so its caller must not hear that it failed
      terminal.warn(tostring(problem))
    end
  end
end

--- Applies the changes that the last step asked for, then saves if a checkpoint is due.
---@private
function Loop:settle()
  local run, requests, is_due = self.run, self.requests, false
  self.phase, self.requests = "between", {}
  for _, request in ipairs(requests) do
    local ok, failure = pcall(self.change, self, request, true)
    -- A step that sets an option will set it again if it is repeated, so that needs no checkpoint.
    is_due = is_due or ok and request[1] ~= "set"
    if not ok then
      terminal.warn(("cannot %s %s: %s"):format(request[1], request[2], failure))
    end
  end
  local every = run.options.save_every
  local is_asked = self.verdicts.save
    or every > 0 and run.step % every == 0 and run.step >= self.first_step
  self.verdicts.save = nil
  if is_asked or is_due or run.state:is_save_due() then
    run.state:save(run.state:snapshot(), not is_asked)
  end
end

---@protected
function Loop:attempt_step()
  local run, started = self.run, system.now()
  self.phase, self.is_abandoned, run.step = "step", nil, self.snapshot.step + 1
  run.metrics, run.samples = json.object({ step = run.step }), {}
  run.metrics.step_seconds = 0
  run.sample_lines = {}
  math.randomseed(run.options.seed, run.step) -- so that scripts that use it resume exactly too
  run.display:show_activity("step " .. run.step, run.step - 1)
  run_hooks.step_begin(run.step)
  self.work(run.step)
  if self.is_abandoned then -- something between here and the safe point caught the interruption
    error(errors.new(1, "interrupted"))
  end
  meeting.wait("the end of the work of step " .. run.step)
  self.phase, run.metrics.step_seconds = "after", system.now() - started
  local verdict = run_hooks.step_end(run.metrics)
  if verdict == "save" or verdict == "stop" then
    self.verdicts[verdict] = true
  elseif type(verdict) == "string" then
    errors.fail('the hook run.step_end may give "save" or "stop", not %q', verdict)
  end
  run.crew:end_step()
end

--- A step's line. Hooks can put anything in its table, which must not cost the step.
local function metrics_line(run)
  local is_whole, line = pcall(json.encode, run.metrics)
  for _, key in ipairs(is_whole and {} or json.keys(run.metrics)) do
    local is_valid, problem = pcall(json.encode, json.object({ [key] = run.metrics[key] }))
    if not is_valid then
      run:warn(("the metric %s is left out: %s"):format(key, problem))
      run.metrics[key] = nil
    end
  end
  return is_whole and line or json.encode(run.metrics)
end

--- Writes a finished step's lines. If that raises, the step does not count.
---@private
---@return rille.Explained?
function Loop:commit()
  local run = self.run
  local metrics, samples = run.metrics, run.samples
  self.phase = "step"
  run.changes:write()
  run.state:commit(run.step, metrics_line(run), run.sample_lines)
  self.phase, run.metrics, run.last_metrics, run.last_samples = "after", nil, metrics, samples
  return self:forgive(self:guard(run_hooks.metrics, metrics, samples), run.step)
end

--- Runs a step, again if a live change broke it. Gives the failure that ends the run, if any.
---@private
---@return rille.Explained?
function Loop:step()
  local run = self.run
  self.snapshot = run.state:snapshot()
  run.crew:step(self.snapshot)
  local failure
  self.shelter(function() failure = self:guard_shared(self.attempt_step, self) end)
  if failure and not self.is_abandoned and run.state:can_rewind(self.snapshot)
    and (self.wants_repeat or self:undo_culprit(failure, run.step)) then
    terminal.note("repeating step " .. run.step)
    run.state:rewind(self.snapshot)
    self.requests, self.verdicts = {}, { stop = self.verdicts.stop }
    return self:step()
  elseif self.phase == "step" then
    return failure
  end
  failure = failure and not self:undo_culprit(failure, run.step) and failure or nil
  local later_failure = self:commit()
  return failure or later_failure
end

--- Why no further step is to be taken, if none is.
---@return string?
function Loop:reason_to_end()
  return self.run.step >= self.run.options.steps and "finished"
    or self:interruption() or self.verdicts.stop and "stop" or nil
end

--- Gives the failure of a step or a hook that ended them. One of the loop's own writes raises.
---@private
---@return rille.Explained? failure
---@return string? reason Without a failure.
function Loop:take_steps()
  self.run.crew:start()
  local failure = self:forgive(self:together("run.start", run_hooks.start), self.first_step)
  while not failure do
    self:settle()
    failure = not self:reason_to_end()
      and self:forgive(self:guard(run_hooks.between), self.run.step + 1) or nil
    local reason = self:reason_to_end()
    if reason and not failure then
      return nil, reason
    end
    failure = failure or self:step()
  end
  return failure
end

---@private
---@return string reason
---@return rille.Explained? failure
function Loop:run_steps()
  local ok, failure, reason = xpcall(self.take_steps, explain.handler, self)
  if self.phase == "step" then
    self.run.step, self.run.metrics = self.snapshot.step, nil
  end
  if reason then
    return reason
  end
  failure = ok and failure or explain.handler(failure) -- running out of memory calls no handler
  -- Ctrl-C also ends a step's child processes, so the step's failure may be only its echo.
  return self.is_abandoned and self:interruption() or self:signal() or "error", failure
end

--- Saves the last whole step, and says how the run stands.
---@private
function Loop:save_last_whole_step(reason)
  local state = self.run.state
  local snapshot = self.phase == "step" and self.snapshot or state:snapshot()
  local changed = state.tracked:changed_since(snapshot.versions)
  if changed then
    terminal.note(("step %d had already changed %s, so it cannot be saved; %s"):format(
      snapshot.step + 1, changed, state:way_on()))
  elseif snapshot.step > 0 or reason == "finished" then
    local path = state:save(snapshot, reason ~= "finished" and reason ~= "stop")
    terminal.note(("%s step %d; saved %s%s"):format(
      reason == "finished" and "finished" or ("stopped (%s) after"):format(reason), snapshot.step,
      path, reason == "finished" and "" or "; continue with --resume --out " .. self.run.folder))
  end
end

--- Calls `run.finish` on all ranks, or if one is dead, on this one.
---@private
---@return rille.Explained?
function Loop:finish(reason)
  if pcall(self.run.crew.order, self.run.crew, { kind = "finish", reason = reason }) then
    return self:together("run.finish", run_hooks.finish, reason)
  end
  return self:guard(run_hooks.finish, reason)
end

--- A command need not say which hooks it calls, so an idle feature may show only now.
local function warn_of_idle_patches(run)
  for _, set in ipairs(hooks.snapshot()) do
    local names = {}
    for _, patch in ipairs(set.patches) do
      local may_be_idle = not patch.hook:find("^run%.") and hooks.describe(patch.hook).calls == 0
        and not (run.called_elsewhere or {})[patch.hook]
      names[#names + 1] = may_be_idle and patch.hook or nil
    end
    if #names == #set.patches and #names > 0 then
      terminal.warn(("%s did nothing: this run never called %s"):format(set.owner,
        table.concat(names, ", ")))
    end
  end
end

--- Runs the steps that are left.
---@param work fun(step: integer)
---@return string reason
function Loop:go(work)
  self.work, self.first_step, self.is_going = work, self.run.step + 1, true
  system.catch_signals(true)
  local plain_print = print
  local _ <close> = cleanup(function()
    self.is_going = false
    system.catch_signals(false)
    system.outlive_closed_pipes() -- the results are still to be written
    terminal.status("")
    _G.print = plain_print
  end)
  _G.print = function(...) -- a hook's output must not run into the status line
    terminal.status("")
    plain_print(...)
  end
  local reason, failure = self:run_steps()
  local saved, save_failure = xpcall(self.save_last_whole_step, explain.handler, self, reason)
  if not saved and errors.is_failure(save_failure) then -- no other attempt follows this one
    ---@cast save_failure rille.Explained
    local is_same = tostring(save_failure) == tostring(failure)
    save_failure.message = ("%s; %s"):format(save_failure.message, self.run.state:way_on())
    failure = is_same and save_failure or failure
  end
  self.phase = "after"
  local finish_failure = self:finish(reason)
  if reason == "error" then
    if not saved and tostring(save_failure) ~= tostring(failure) then
      terminal.warn(tostring(save_failure))
    end
    error(failure)
  elseif not saved or finish_failure then
    error(saved and finish_failure or save_failure)
  elseif reason:find("^SIG") then
    local interruption = errors.new(1, "interrupted by " .. reason)
    interruption.is_interruption = true
    error(interruption)
  elseif self.run.step >= self.first_step then
    warn_of_idle_patches(self.run)
  end
  return reason
end

return Loop
