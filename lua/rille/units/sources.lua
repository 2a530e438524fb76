local errors = require("rille.errors")
local fs = require("rille.fs")
local terminal = require("rille.terminal")

--- Finds the files that tasks name, and says where the missing ones are published.
---@class rille.units.sources
local M = {}

local LIBRARY = "the data sets linked from https://github.com/thuml/Time-Series-Library"
local IN_LIBRARY = { ["electricity.csv"] = true, ["traffic.csv"] = true, ["weather.csv"] = true,
  ["exchange_rate.csv"] = true, ["national_illness.csv"] = true }

--- A file that a task needs.
---@class rille.units.Wanted
---@field name string As it is published.
---@field fits? fun(name: string, is_own_folder: boolean): boolean Other names, in lower case.

--- The name of a .ts file says which split it is. Beside other sets' files, it must say whose.
local function split_of(stem, split)
  return { name = ("%s_%s.ts"):format(stem, split:upper()), fits = function(name, is_own_folder)
    return name:find("%.ts$") and name:find("%f[%a]" .. split .. "%f[%A]") and is_own_folder
  end }
end

--- The archive calls GluonTS's nn5_daily_without_missing nn5_daily_dataset_without_missing_values.
local function archived(name)
  return { name = name .. ".tsf", fits = function(other)
    return other:gsub("_dataset", ""):gsub("_values", "") == name:lower() .. ".tsf"
  end }
end

local function named(...)
  local wanted = {}
  for i, name in ipairs({ ... }) do
    wanted[i] = { name = name }
  end
  return wanted
end

---@return rille.units.Wanted[], string? publisher
local function wanted_by(task)
  local loader = task.data
  if loader == "UEA" then
    local stem = task.root_path:match("([^/]*[^/.][^/]*)/*$") or task.dataset
    return { split_of(stem, "train"), split_of(stem, "test") },
      "the UEA and UCR archives at https://www.timeseriesclassification.com"
  elseif loader == "gluonts" then
    return { task.data_path and { name = task.data_path } or archived(task.dataset_name) },
      "the Monash archive at https://forecastingdata.org"
  elseif loader == "custom" then
    return named(task.data_path), IN_LIBRARY[task.data_path] and LIBRARY or nil
  elseif loader:find("^ETT") then
    return named(task.data_path or loader .. ".csv"), "https://github.com/zhouhaoyi/ETDataset"
  end
  return loader == "PSM" and named("train.csv", "test.csv", "test_label.csv")
    or loader == "SWAT" and named("swat_train2.csv", "swat2.csv")
    or named(loader .. "_train.npy", loader .. "_test.npy", loader .. "_test_label.npy"), LIBRARY
end

--- With `--data`, the task's folder is looked for there, by ever less of its path.
local function folders_for(task, data)
  if not data then
    return { task.root_path }
  end
  local folders, rest = {}, task.root_path:gsub("^[./]*/", ""):gsub("/+$", "")
  while rest and rest:find("[^.]") do
    folders[#folders + 1], rest = data .. "/" .. rest, rest:match("/(.*)")
  end
  folders[#folders + 1] = data
  return folders
end

local function find_in(folder, wanted, is_own_folder)
  local path, found = folder:gsub("/*$", "/", 1), {}
  if fs.exists(path .. wanted.name) then
    return path .. wanted.name
  end
  for _, name in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
    local lower = name:lower()
    found[#found + 1] = (lower == wanted.name:lower()
      or wanted.fits and not name:find("^%.") and wanted.fits(lower, is_own_folder)) and name or nil
  end
  if #found > 1 then
    errors.fail("%s has no %s, and any of %s could be meant", folder, wanted.name,
      table.concat(found, ", "))
  end
  return found[1] and path .. found[1]
end

local function find(folders, wanted, data)
  for _, folder in ipairs(folders) do
    local path = find_in(folder, wanted, folder ~= data or #folders == 1)
    if path then
      return path
    end
  end
end

--- `--data` shortens the tasks' folders, which can make two of them one.
local function claim(owners, path, task)
  local owner = owners[path] or task
  if folders_for(owner, "")[1] ~= folders_for(task, "")[1] then
    terminal.warn(("%s and %s name different folders, but both read %s"):format(owner.key, task.key,
      path))
  end
  owners[path] = owner
end

--- The paths of each task's files. Fails with a list of all that are missing.
---@param tasks rille.units.Task[]
---@param data? string A folder to look in, in place of each `root_path`.
---@return string[][]
function M.locate(tasks, data)
  if data and not fs.is_folder(data) then
    errors.fail("--data is the folder that holds the tasks' files, and %s is none", data)
  end
  local all, publishers, missing, is_listed, owners = {}, {}, {}, {}, {}
  for i, task in ipairs(tasks) do
    local folders, files, publisher = folders_for(task, data), wanted_by(task)
    publisher, all[i] = publisher and "published in " .. publisher or "your own files", {}
    for j, wanted in ipairs(files) do
      local expected = (data or task.root_path):gsub("/*$", "/", 1) .. wanted.name
      all[i][j] = find(folders, wanted, data)
      if all[i][j] then
        claim(owners, all[i][j], task)
      elseif not is_listed[expected] then
        publishers[#publishers + 1] = not missing[publisher] and publisher or nil
        is_listed[expected], missing[publisher] = true,
          ("%s\n    %s, for %s"):format(missing[publisher] or "", expected, task.key)
      end
    end
  end
  for i, publisher in ipairs(publishers) do
    publishers[i] = ("\n  %s:%s"):format(publisher, missing[publisher])
  end
  if publishers[1] then
    errors.fail("the tasks name data that is not here; --data FOLDER says where else to look%s",
      table.concat(publishers))
  end
  return all
end

return M
