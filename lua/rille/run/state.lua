local Journal = require("rille.storage.journal")
local Tracked = require("rille.storage.tracked")
local checkpoints = require("rille.storage.checkpoints")
local errors = require("rille.errors")
local fs = require("rille.fs")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- All that a run has done so far, and how it gets into and out of checkpoints.
---@class rille.RunState
---@field step integer The steps whose lines are written.
---@field tracked rille.Tracked
---@field resumed rille.Checkpoint? Where this launch began.
---@field saved? { path: string, snapshot: rille.Snapshot } The newest checkpoint.
---@field private run rille.Run
---@field private journals? table<string, rille.Journal> Open once the loop has begun.
---@field private is_restored? boolean
---@field private saved_at number
local State = {}
State.__index = State

local METRICS, SAMPLES = "metrics.jsonl", "samples.jsonl"

--- The state of a run that begins afresh, or at a checkpoint that is not restored yet.
---@param run rille.Run
---@param resumed? rille.Checkpoint
---@return rille.RunState
function State.new(run, resumed)
  return setmetatable({ run = run, resumed = resumed, step = resumed and resumed.step or 0,
    tracked = Tracked.new() }, State)
end

---@private
function State:restore_object(name)
  local resumed, heavy = self.resumed --[[@as rille.Checkpoint]], self.tracked.heavy[name]
  if heavy and fs.is_folder(resumed.path .. "/" .. name) then
    heavy:restore(resumed.path .. "/" .. name)
  elseif not heavy and resumed.states[name] ~= nil then
    self.tracked:load_states({ [name] = resumed.states[name] }, self.run.options)
  else
    terminal.warn(("%s holds no %s, which starts afresh"):format(resumed.path, name))
  end
end

--- Adds an object. One that comes after the checkpoint was restored catches up at once.
---@param name string
---@param object any
function State:track(name, object)
  local is_new = not (self.tracked.light[name] or self.tracked.heavy[name])
  self.tracked:add(name, object)
  local resumed = self.is_restored and self.resumed
  if is_new and resumed and (resumed.states[name] or fs.exists(resumed.path .. "/" .. name)) then
    self:restore_object(name)
  end
end

--- Restores the checkpoint, if there is one.
function State:restore()
  -- Light objects come first, since they may refuse the checkpoint.
  for _, kind in ipairs(self.resumed and { "light", "heavy" } or {}) do
    for _, name in ipairs(self.tracked.names) do
      if self.tracked[kind][name] then
        self:restore_object(name)
      end
    end
  end
  self.is_restored = true
end

--- Opens the journals, and cuts them back to the checkpoint that has been restored.
function State:begin()
  local resumed, journals = self.resumed, {}
  for _, name in ipairs({ METRICS, SAMPLES }) do
    journals[name] = Journal.open(self.run.folder .. "/" .. name,
      resumed and resumed.journals[name] or 0, self.step)
  end
  self.journals, self.saved_at = journals, system.now()
  self.saved = resumed and { path = resumed.path, snapshot = self:snapshot() }
end

--- The state as it is now, which must be between steps.
---@return rille.Snapshot
function State:snapshot()
  local states, versions = self.tracked:snapshot(), self.tracked:versions()
  local sizes = { [METRICS] = self.journals[METRICS].size, [SAMPLES] = self.journals[SAMPLES].size }
  return { step = self.step, states = states, versions = versions, journals = sizes }
end

--- Writes a finished step's lines.
---@param step integer
---@param metrics_line string
---@param sample_lines string[]
function State:commit(step, metrics_line, sample_lines)
  self.journals[SAMPLES]:append(sample_lines)
  self.journals[METRICS]:append({ metrics_line })
  self.step = step
end

--- Tells whether the newest checkpoint holds a snapshot's heavy objects.
---@private
function State:holds_heavy(snapshot)
  local saved = self.saved and self.saved.snapshot
  return saved ~= nil and saved.step == snapshot.step
    and Tracked.is_same(saved.versions, snapshot.versions)
end

--- Tells whether `--save-interval` has passed since the last checkpoint.
---@return boolean
function State:is_save_due()
  local interval = self.run.options.save_interval
  return interval > 0 and self.step > 0 and system.now() - self.saved_at >= interval
end

--- Says where a run that cannot be saved will go on from.
---@return string
function State:way_on()
  return self.saved and "--resume goes on from the last good checkpoint, " .. self.saved.path
    or "there is no checkpoint, so --resume starts again"
end

--- Saves a snapshot, unless the newest checkpoint is the same.
---@param snapshot rille.Snapshot
---@param is_automatic boolean
---@return string path
function State:save(snapshot, is_automatic)
  local run = self.run
  if self:holds_heavy(snapshot) and fs.exists(self.saved.path)
    and Tracked.is_same(self.saved.snapshot.states, snapshot.states) then
    if not is_automatic then
      fs.remove_tree(self.saved.path .. "/.automatic")
    end
    return self.saved.path
  end
  run.display:show_activity("saving", snapshot.step)
  local ok, result = pcall(checkpoints.save, run.folder, snapshot, self.tracked, is_automatic)
  if not ok then
    errors.fail("cannot save step %d: %s", snapshot.step, result)
  end
  self.saved, self.saved_at = { path = result, snapshot = snapshot }, system.now()
  checkpoints.prune(run.folder, run.options.keep)
  return result
end

--- Tells whether `rewind` can go back to a snapshot.
---@param snapshot rille.Snapshot
---@return boolean
function State:can_rewind(snapshot)
  return not self.tracked:changed_since(snapshot.versions) or self:holds_heavy(snapshot)
end

--- Goes back to the start of the step under way, through the checkpoint if need be.
---@param snapshot rille.Snapshot
function State:rewind(snapshot)
  self.tracked:load_states(snapshot.states, self.run.options)
  if self.tracked:changed_since(snapshot.versions) then
    self.tracked:restore_heavy(self.saved.path)
    self.saved.snapshot.versions = self.tracked:versions()
  end
end

return State
