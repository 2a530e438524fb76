local checkpoints = require("rille.storage.checkpoints")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local yaml = require("rille.yaml")

--- A run's folder, locked for one process.
---@class rille.Folder
---@field path string
---@field has_work boolean It holds results, which only `--resume` may touch.
---@field private pipeline string
---@field private was_made boolean
---@field private lock file*
local Folder = {}
Folder.__index = Folder

local FORMAT = 1
local OWN_FILES = { "changes.jsonl", "samples.jsonl", "metrics.jsonl", "config.yaml", "run.json" }

--- Tells whether a folder holds a run with results. One that ended before its first step has none.
---@param path string
---@return boolean
---@return { pipeline: string, status: string, step: integer }? record Its run.json.
function Folder.inspect(path)
  if not fs.exists(path .. "/run.json") then
    return false
  end
  local record = json.read(fs.check_ordinary(path .. "/run.json"))
  local metrics = path .. "/metrics.jsonl"
  if not json.is_object(record) or record.format ~= FORMAT then
    errors.fail("%s/run.json is not of format %d, which this rille reads", path, FORMAT)
  end
  return record.status == "finished" or #checkpoints.list(path) > 0 or fs.exists(path .. "/model")
    or fs.exists(metrics) and fs.size(metrics) > 0, record
end

local function make_fresh(name)
  local prefix, last = name:gsub("[^%w_-]", "-") .. "-", 0
  for _, entry in ipairs(fs.is_folder("runs") and fs.list("runs") or {}) do
    local number = entry:sub(1, #prefix) == prefix and entry:match("^%d%d?%d?%d?%d?$", #prefix + 1)
    last = math.max(last, tonumber(number) or 0)
  end
  repeat
    last = last + 1
  until fs.make_folder("runs/" .. prefix .. last)
  return "runs/" .. prefix .. last
end

local function refuse_foreign(path)
  for _, name in ipairs({ "checkpoints", "model", table.unpack(OWN_FILES) }) do
    if fs.exists(path .. "/" .. name) and not fs.exists(path .. "/run.json") then
      errors.usage("%s already holds %s, and is no rille run; choose another --out", path, name)
    end
  end
end

--- Makes or takes a run's folder, and locks it.
---@param path string? By default, a fresh runs/NAME-N.
---@param pipeline string
---@param resume boolean
---@return rille.Folder
function Folder.claim(path, pipeline, resume)
  local was_made = path == nil or fs.make_folder(path)
  path = path and path:gsub("(.)/+$", "%1") or make_fresh(pipeline)
  refuse_foreign(path)
  local lock = fs.lock(path .. "/.lock")
    or errors.fail("%s is in use by a running job; stop that, or choose another --out", path)
  checkpoints.tidy(path)
  local has_work = Folder.inspect(path)
  local folder = setmetatable({ path = path, pipeline = pipeline, was_made = was_made, lock = lock,
    has_work = has_work }, Folder)
  if has_work and not resume then
    folder.lock:close()
    errors.usage("%s already holds a run; add --resume to continue it, or choose another --out",
      path)
  end
  return folder
end

--- Writes run.json.
---@param status "running"|"finished"|"stopped"|"failed"
---@param step integer
function Folder:set_status(status, step)
  local record = { format = FORMAT, pipeline = self.pipeline, status = status, step = step }
  fs.write(self.path .. "/run.json", json.encode(record) .. "\n")
end

--- The text of config.yaml: a recipe with every option of the command and of the features in use.
---@param command rille.Command
---@return string
function Folder.config_text(command)
  local lines = { "pipeline: " .. yaml.encode(command.pipeline) }
  for _, group in ipairs(command.plan.schema.groups) do
    local title = "\n# " .. group.title:gsub("%c", " ") ---@type string?
    for _, option in ipairs(group) do
      local value, feature = command.options[option.name], option.feature
      local is_switch = feature and feature.key == option.name
      local is_unused = is_switch and value == nil
        or feature and not is_switch and command.plan.why_off[feature.name]
      if not is_unused and not option.per_launch then
        lines[#lines + 1], title = title, nil
        lines[#lines + 1] = ("%s: %s"):format(option.name, yaml.encode(value))
      end
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

--- Unlocks the folder.
---@param discard boolean Takes back what was written, if that is no results and nothing else came.
function Folder:release(discard)
  local _ <close> = self.lock
  if not discard or Folder.inspect(self.path) then
    return
  end
  os.remove(self.path .. "/checkpoints")
  if not fs.exists(self.path .. "/checkpoints") then
    for _, name in ipairs(OWN_FILES) do
      fs.remove_tree(self.path .. "/" .. name)
    end
    os.remove(self.path .. "/.lock")
  end
  if self.was_made then
    os.remove(self.path)
  end
end

return Folder
