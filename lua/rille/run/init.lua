local Changes = require("rille.run.changes")
local Crew = require("rille.run.crew")
local Display = require("rille.run.display")
local Folder = require("rille.storage.folder")
local Loop = require("rille.run.loop")
local State = require("rille.run.state")
local checkpoints = require("rille.storage.checkpoints")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")
local hooks = require("rille.hooks")
local json = require("rille.json")
local launch = require("rille.run.launch")
local meeting = require("rille.ranks.meeting")
local random = require("rille.random")
local ranks = require("rille.run.ranks")
local run_hooks = require("rille.run.hooks")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- A run: a command with a folder, steps, metrics, checkpoints and live changes.
---@class rille.run
local M = { poll = require("rille.poll") }

---@class rille.Run
---@field options table<string, any> Live changes show in this same table.
---@field step integer The step under way, or between steps the last one done.
---@field folder string On a rank other than 0, a folder of its own inside the run's.
---@field comm rille.Communicator All ranks of the run; without `--ranks`, this one alone.
---@field models table<string, any> The pipeline's models, by name, for hooks to reach.
---@field random rille.Stream Checkpointed.
---@field metrics table<string, any>? Those of the step under way; nil outside a step.
---@field samples table[] Those logged in the step under way.
---@field last_metrics table<string, any>? Those of the last finished step.
---@field last_samples table[]?
---@field command rille.Command
---@field changes rille.Changes
---@field state rille.RunState
---@field display rille.Display
---@field opened_at number
---@field sample_lines string[]
---@field driver rille.Loop
---@field crew rille.Crew
---@field server rille.attach.Server?
---@field called_elsewhere table<string, boolean>? Patched hooks that its workers have called.
---@field package claim? rille.Folder On rank 0.
---@field package config string The text of config.yaml.
---@field package warned table<string, boolean>
---@field package has_looped boolean?
---@field reason string? Why the loop ended.
local Run = {}
Run.__index = Run

--- Sets a metric of the step under way; the last value wins. Outside a step there is no line to
--- put it in, so hooks that also serve evaluation may call it freely.
---@param key string
---@param value number|boolean|string|table|nil `json.null` is written as null.
function Run:log(key, value)
  if type(key) ~= "string" or key == "step" then
    errors.fail("log: a metric's name is a string other than \"step\", not %s", key)
  elseif type(value) == "function" or type(value) == "userdata" then
    errors.fail("log: %s must be a number, not a %s; a tensor has :item()", key, type(value))
  elseif type(value) == "table" then
    json.encode(value) -- raises here, where the caller's line is known
  end
  if self.metrics then
    self.metrics[key] = value
  end
end

--- Sets several metrics.
---@param metrics table<string, any>
---@param prefix? string Goes before their names.
function Run:log_all(metrics, prefix)
  for _, name in ipairs(json.keys(metrics)) do
    self:log((prefix or "") .. name, metrics[name])
  end
end

--- Adds a line to samples.jsonl, with the step, once the step under way is finished.
---@param record table<string, any>
function Run:log_sample(record)
  if self.metrics then
    local line = json.object({ step = self.step })
    for _, key in ipairs(json.keys(record)) do
      line[key] = key == "step" and self.step or record[key]
    end
    self.sample_lines[#self.sample_lines + 1] = json.encode(line)
    self.samples[#self.samples + 1] = line
  end
end

local function finish_stage(run, key, started, ...)
  if run.metrics then
    run.metrics[key] = (run.metrics[key] or 0) + system.now() - started
  end
  return ...
end

--- Calls `action(...)`, and adds its time to the metric `NAME_seconds`.
---@param name string
---@param action function
---@param ... any
---@return any ...
function Run:stage(name, action, ...)
  if self.metrics then
    self.display:show_activity(name, self.step - 1)
  end
  return finish_stage(self, name .. "_seconds", system.now(), run_hooks.stage(name, action, ...))
end

--- Prints a warning, once for each text.
---@param text string
function Run:warn(text)
  if not self.warned[text] then
    self.warned[text] = true
    terminal.warn(text)
  end
end

--- Puts an object into every checkpoint. On resuming, it is restored when the loop begins.
---@generic T
---@param name string A heavy object's folder in the checkpoint.
---@param object T A plain table, a `rille.LightObject` or a `rille.HeavyObject`.
---@return T object
function Run:track(name, object)
  self.state:track(name, object)
  return object
end

---@private
function Run:request(...)
  if self.reason then
    errors.fail("the run is over, so it cannot change")
  elseif self.driver.phase == "between" then
    self.driver:change({ ... })
  else
    table.insert(self.driver.requests, { ... })
  end
end

--- Switches a feature on. Like `disable`, `reload` and `set`, it acts at once between steps, whole
--- or not at all; asked in mid-step, it waits for the step's end, and a refusal is then a warning.
---@param name string A feature, or its file.
---@param options? table<string, any>
function Run:enable(name, options)
  self:request("enable", name, options)
end

--- Switches a feature off. Its state is kept.
---@param name string
function Run:disable(name)
  self:request("disable", name)
end

--- Reads a feature's file again, and swaps its patches. Its state is kept.
---@param name string A feature or its file; or "reward" or its file, for `run.reward`.
function Run:reload(name)
  self:request("reload", name)
end

--- Changes an option that is declared `live`.
---@param name string
---@param value any Nil gives the default.
function Run:set(name, value)
  self:request("set", name, value)
end

--- Sets `--steps` before the loop, as if it had been given: for a count that follows from the data.
---@param count integer
function Run:plan_steps(count)
  table.insert(self.command.layers, require("rille.options.settings").table({ steps = count }))
  self.changes:enforce()
  self.config = self.config:gsub("\nsteps: %d+\n", ("\nsteps: %d\n"):format(count))
end

--- Saves a checkpoint: at once between steps, and otherwise at the step's end.
---@return string? path
function Run:save()
  if self.driver.phase == "between" then
    return self.state:save(self.state:snapshot(), false)
  end
  self.driver.verdicts.save = true
end

--- Ends the loop, with a checkpoint, once no step is under way.
function Run:stop()
  self.driver.verdicts.stop = true
end

--- Calls `work` for each step that is left. A signal or an error saves the last whole step and
--- raises. `work` may be called again for the same step, after the tracked objects are put back.
--- Only rank 0 returns.
---@param work fun(step: integer)
---@return string reason "finished", "stop" or "max-time".
function Run:loop(work)
  if self.has_looped then
    errors.fail("a run has one loop; raise --steps, and choose the work by the step")
  end
  self.changes:enforce_reward()
  self.state:restore()
  meeting.wait("the start of the loop")
  self.has_looped = true
  if self.claim then
    self.state:begin()
    self.changes:write()
    fs.write(self.folder .. "/config.yaml", self.config)
    self.claim:set_status("running", self.step)
  end
  self.reason = self.driver:go(work)
  return self.reason
end

--- Records how the run ended, and lets go of its folder and patches. It happens at exit by itself.
---@param failure? any What ended it.
function Run:close(failure)
  if hooks.run ~= self then
    return
  elseif self.driver.is_going then
    errors.fail("a run cannot be closed or replaced inside its loop; stop() ends the loop")
  end
  run_hooks.close()
  hooks.run = nil
  if self.server then
    self.server:close(failure and "failed" or "ended")
  end
  self.crew:dismiss()
  self.command.patches:remove()
  if not self.claim then
    return ranks.leave_folder(self.folder)
  end
  local _ <close> = cleanup(function() self.claim:release(failure ~= nil) end)
  if self.has_looped or not self.claim.has_work then
    local is_stop = failure and errors.is_failure(failure) and failure.is_interruption
      or not failure and self.reason and self.reason ~= "finished"
    local is_recorded, problem = pcall(self.claim.set_status, self.claim,
      is_stop and "stopped" or failure and "failed" or "finished", self.state.step)
    if not (is_recorded or failure) then -- a full disk must not hide the failure that it has caused
      error(problem)
    end
  end
end

Run.__close = Run.close

--- The checkpoint to resume from, if the folder has one.
local function find_checkpoint(folder)
  local paths = checkpoints.list(folder.path)
  local _, record = Folder.inspect(folder.path)
  if #paths == 0 and record and record.status == "finished" then
    errors.fail("%s holds a finished run, but no checkpoint to resume from", folder.path)
  end
  return #paths > 0 and checkpoints.read(paths[#paths]) or nil
end

--- Takes up a stored run's live changes, with this launch's own changes after them.
local function resume_changes(run, changed_options)
  local changes = run.changes
  if next(changed_options) then
    local change = { step = run.step + 1, action = "resume", options = changed_options }
    table.insert(changes.list, change)
  end
  run.crew:share_changes()
  if #changes:in_force() > 0 then
    changes:enforce()
    changes:announce()
  end
end

--- Reads and checks the options, opens the run's folder and applies the features.
---@param spec rille.CommandSpec
---@return rille.Run
function M.open(spec)
  if hooks.run then
    hooks.run:close()
  end
  local opened_at = system.now()
  local command, folder, changed_options = launch.prepare(spec)
  local run = setmetatable({
    command = command, claim = folder, options = command.options, comm = ranks.world(),
    models = {}, samples = {}, warned = {}, opened_at = opened_at,
  }, Run)
  local checkpoint = folder and find_checkpoint(folder)
  run.folder, checkpoint = ranks.agree_on_folder(command, checkpoint)
  run.random, run.config = random.stream(run.options.seed, "run"), Folder.config_text(command)
  ranks.take_places(run.options)
  run.state, run.crew = State.new(run, checkpoint), Crew.new(run)
  run.display = Display.new(run)
  run.driver = (folder and Loop or require("rille.run.follower")).new(run)
  run.step, hooks.run = run.state.step, run
  if folder and not folder.has_work then
    folder:set_status("running", 0)
    fs.write(run.folder .. "/config.yaml", run.config)
  end
  random.seed(run.options.seed)
  math.randomseed(run.options.seed)
  run:track("run_random", run.random)
  run:track("default_random", random.default)
  run:track("features", command.states)
  local resumed = run.state.resumed
  local is_restart = folder and folder.has_work
  terminal.note(("%s: %s"):format(command.name, resumed and "resuming from " .. resumed.path
    or (is_restart and "no checkpoint, so starting again in " or "writing to ") .. run.folder))
  run.changes = Changes.read(command, run.folder, folder and resumed and run.step + 1 or nil)
  command.patches:apply()
  resume_changes(run, changed_options)
  terminal.note(require("rille.options.listing").patch_summary(command.plan))
  run.server = folder and require("rille.attach").serve(run)
  run_hooks.open()
  return run
end

return M
