local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- A run's checkpoints on disk. One is written under a hidden name, synced and then renamed, so any
--- folder named `step-N` is whole.
---@class rille.storage.checkpoints
local M = {}

local FORMAT, KEPT_BY_DEFAULT = 1, 3

--- The state between two steps.
---@class rille.Snapshot
---@field step integer The steps done.
---@field states table<string, any> The light objects'.
---@field versions table<string, integer> The heavy objects'.
---@field journals table<string, integer> The bytes of metrics.jsonl and samples.jsonl.

---@class rille.Checkpoint
---@field path string
---@field step integer
---@field states table<string, any>
---@field journals table<string, integer>
---@field files table<string, integer> The bytes of each file of the heavy objects.

--- The paths of a run's checkpoints, oldest first.
---@param run_folder string
---@return string[]
function M.list(run_folder)
  local folder, paths = run_folder .. "/checkpoints", {}
  for _, name in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
    paths[#paths + 1] = name:find("^step%-%d+$") and folder .. "/" .. name or nil
  end
  table.sort(paths, function(a, b)
    return #a < #b or #a == #b and a < b
  end)
  return paths
end

--- Clears away what a killed save left, and puts back a checkpoint that it was replacing.
---@param run_folder string
function M.tidy(run_folder)
  local folder = run_folder .. "/checkpoints/"
  for _, name in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
    local original, stage = name:match("^%.(step%-%d+)%.(%a+)$")
    if stage == "replaced" and not fs.exists(folder .. original) then
      fs.rename(folder .. name, folder .. original)
    elseif stage then
      fs.remove_tree(folder .. name)
    end
  end
end

local function hidden(path, stage)
  return (path:gsub("[^/]+$", ".%0." .. stage))
end

--- Takes the name away first, so that no half-removed checkpoint is ever seen.
local function remove(path)
  fs.rename(path, hidden(path, "removed"))
  fs.remove_tree(hidden(path, "removed"))
end

local function sync_tree(root, relative, sizes)
  local path = root .. "/" .. relative
  if fs.is_folder(path) then
    for _, name in ipairs(fs.list(path)) do
      sync_tree(root, relative .. "/" .. name, sizes)
    end
  else
    sizes[relative] = fs.size(path)
  end
  fs.sync(path)
end

local function write(draft, snapshot, tracked, is_automatic)
  local state = json.object({ format = FORMAT, step = snapshot.step })
  state.journals, state.states, state.files = snapshot.journals, snapshot.states, json.object()
  fs.make_folder(draft)
  for _, name in ipairs(tracked.names) do
    if snapshot.versions[name] then
      fs.make_folder(draft .. "/" .. name)
      tracked.heavy[name]:save(draft .. "/" .. name)
      sync_tree(draft, name, state.files)
    end
  end
  if is_automatic then
    fs.write(draft .. "/.automatic", "")
  end
  fs.write(draft .. "/state.json", json.encode(state, { indent = 1 }) .. "\n")
  fs.sync(draft)
end

--- Writes a checkpoint of a snapshot, whose heavy objects must not have changed since.
---@param run_folder string
---@param snapshot rille.Snapshot
---@param tracked rille.Tracked
---@param is_automatic boolean Nobody asked for this one, so newer ones may displace it.
---@return string path
function M.save(run_folder, snapshot, tracked, is_automatic)
  local path = ("%s/checkpoints/step-%06d"):format(run_folder, snapshot.step)
  local _ <close> = cleanup(function()
    M.tidy(run_folder)
  end)
  for name in pairs(snapshot.journals) do
    if fs.exists(run_folder .. "/" .. name) then -- it may have been deleted to make room
      fs.sync(run_folder .. "/" .. name)
    end
  end
  local is_replacing = fs.exists(path)
  is_automatic = is_automatic and (not is_replacing or fs.exists(path .. "/.automatic"))
  write(hidden(path, "partial"), snapshot, tracked, is_automatic)
  if is_replacing then
    fs.rename(path, hidden(path, "replaced"))
  end
  fs.rename(hidden(path, "partial"), path)
  fs.sync(fs.parent(path))
  fs.sync(run_folder)
  return path
end

--- Removes all but the newest `keep` checkpoints. Without `keep`, only automatic ones ever go.
---@param run_folder string
---@param keep? integer
function M.prune(run_folder, keep)
  local paths = M.list(run_folder)
  for i = 1, #paths - (keep or KEPT_BY_DEFAULT) do
    if keep or fs.exists(paths[i] .. "/.automatic") then
      remove(paths[i])
    end
  end
end

local function read_checked(path)
  local state = json.read(path .. "/state.json")
  if json.is_object(state) and state.format ~= FORMAT then
    errors.fail("it has format %s, and this rille reads format %d", state.format, FORMAT)
  elseif not (json.is_object(state) and math.type(state.step) == "integer"
      and json.is_object(state.states) and json.is_object(state.journals)
      and json.is_object(state.files)) then
    errors.fail("state.json lacks a field")
  end
  for _, name in ipairs(json.keys(state.journals)) do
    if math.type(state.journals[name]) ~= "integer" or state.journals[name] < 0 then
      errors.fail("state.json gives %s no count of bytes", name)
    end
  end
  for _, name in ipairs(json.keys(state.files)) do
    local size = fs.size(path .. "/" .. name)
    if size ~= state.files[name] then
      errors.fail("%s has %d bytes, and was written with %s", name, size, state.files[name])
    end
  end
  return { path = path, step = state.step, states = state.states, journals = state.journals,
    files = state.files }
end

--- Reads a checkpoint's state, and checks that its files are all there.
---@param path string
---@return rille.Checkpoint
function M.read(path)
  local ok, result = errors.try(read_checked, path)
  if not ok then
    errors.fail("cannot resume from %s: %s; move it away to resume from the checkpoint before it",
      path, result)
  end
  return result
end

return M
