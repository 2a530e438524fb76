local errors = require("rille.errors")
local fs = require("rille.fs")
local random = require("rille.random")

--- Users' Lua files, as a run has them in force. No code goes through the dock: a worker gets a
--- path and a digest, and reads the text from its own disk, at that path or in the run's folder.
---@class rille.workers.sources
local M = {}

---@alias rille.workers.Source { path: string, digest: integer }

local function digest_of(text)
  return random.stream(0, text).key
end

local function copy_path(folder, digest)
  return ("%s/workers/%016x.lua"):format(folder, digest)
end

--- Keeps a copy of a text in the run's folder, since its file may be edited at any time.
---@param folder string
---@param path string
---@param text string
---@return rille.workers.Source
function M.offer(folder, path, text)
  local source = { path = path, digest = digest_of(text) }
  if not fs.exists(copy_path(folder, source.digest)) then
    fs.make_folder(folder .. "/workers")
    fs.write(copy_path(folder, source.digest), text)
  end
  return source
end

--- The text that a run has offered, and where it is.
---@param folder string The run's.
---@param source rille.workers.Source
---@return string text, string path
function M.find(folder, source)
  for _, path in ipairs({ source.path, copy_path(folder, source.digest) }) do
    local text = fs.exists(path) and fs.read(path)
    if text and digest_of(text) == source.digest then
      return text, path
    end
  end
  error(errors.new(1, ("%s is missing here, or is not as the run has it; copy it from the run's "
    .. "host, or let this host see %s"):format(source.path, folder)))
end

--- Removes the copies, and the folders of workers that have ended. What features wrote there stays.
---@param folder string
function M.tidy(folder)
  local Folder, own = require("rille.storage.folder"), folder .. "/workers"
  for _, name in ipairs(fs.is_folder(own) and fs.list(own) or {}) do
    local path = own .. "/" .. name
    if name:find("^%l+%-%d+$") then
      pcall(function() Folder.claim(path, "worker", true):release(true) end) -- unless it is in use
    end
    if name:find("^%l+%-%d+$") or name:find("^%x+%.lua$") then
      os.remove(path)
    end
  end
  os.remove(own)
end

return M
