local host = require("rille.host.device")

--- Finds the shared libraries that give rille devices, and loads each when it is first needed.
--- The back end NAME is the file NAME.so in the first folder that has one.
---@class rille.backends
local M = {}

--- Where to look: the folders of RILLE_BACKEND_PATH, then lib/rille beside the program's folder.
---@type string[]
M.folders = {}
for folder in (os.getenv("RILLE_BACKEND_PATH") or ""):gmatch("[^:]+") do
  M.folders[#M.folders + 1] = folder
end
local program = require("rille.host.process").executable() or "."
M.folders[#M.folders + 1] = program:gsub("[^/]*/[^/]*$", "") .. "lib/rille"

local NOT_BUILT = {
  cuda = "rille was built without it; put nvcc 12 or later on the path and run make again",
}

--- By path: why a library that was tried lacks devices, or false.
---@type table<string, string|false>
local problems = {}

--- Loads a back end, unless that was done.
---@param name string
---@return string? problem Why it has no device, or why one was left out.
function M.load(name)
  local fs = require("rille.fs")
  for _, folder in ipairs(M.folders) do
    local path = ("%s/%s.so"):format(folder, name)
    if name:match("^[%w_-]+$") and fs.exists(path) then
      if problems[path] == nil then
        problems[path] = host.load(name, path) or false
      end
      return problems[path] or nil
    end
  end
  return NOT_BUILT[name]
end

--- The names of the back ends that were found or come with rille, in order.
---@return string[]
function M.names()
  local fs, names, seen = require("rille.fs"), { "cuda" }, { cuda = true }
  for _, folder in ipairs(M.folders) do
    for _, file in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
      local name = file:match("^([%w_-]+)%.so$")
      if name and not seen[name] then
        names[#names + 1], seen[name] = name, true
      end
    end
  end
  table.sort(names)
  return names
end

return M
