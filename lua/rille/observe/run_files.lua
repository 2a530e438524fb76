local Folder = require("rille.storage.folder")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local option_values = require("rille.options.values")
local yaml = require("rille.yaml")

--- Looking at runs' folders from outside, without taking their locks.
---@class rille.observe.run_files
local M = {}

---@class rille.StoredRun
---@field folder string
---@field pipeline string
---@field status string
---@field options table<string, any>

--- Reads a run's record and options.
---@param folder string
---@return rille.StoredRun
function M.read(folder)
  folder = folder:gsub("(.)/+$", "%1")
  if not fs.is_folder(folder) then
    errors.fail("%s is no folder; name the folder of a run, its --out", folder)
  end
  local _, record = Folder.inspect(folder)
  if record == nil then
    errors.fail("%s holds no run: it has no run.json", folder)
  end
  ---@cast record table
  local options = yaml.read(fs.check_ordinary(folder .. "/config.yaml"))
  if not json.is_object(options) then
    errors.fail("%s/config.yaml must be a map of options", folder)
  end
  options.out = nil
  return { folder = folder, pipeline = record.pipeline, status = record.status, options = options }
end

--- Every option of some runs, with each run's value written for people.
---@param runs rille.StoredRun[]
---@return { name: string, values: string[], differs: boolean }[]
function M.options(runs)
  local rows, seen = {}, {}
  for _, owner in ipairs(runs) do
    for _, name in ipairs(json.keys(owner.options)) do
      local row = { name = name, values = {}, differs = false }
      for i, run in ipairs(runs) do
        local value = run.options[name]
        row.values[i] = value == json.null and "unset" or option_values.show(value)
        row.differs = row.differs or row.values[i] ~= row.values[1]
      end
      rows[#rows + 1], seen[name] = not seen[name] and row or nil, true
    end
  end
  return rows
end

return M
