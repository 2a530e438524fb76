local errors = require("rille.errors")
local fs = require("rille.fs")
local settings = require("rille.hub.settings")

--- One model's or data set's part of the cache, laid out and locked as huggingface_hub does it.
---@class rille.hub.Cache
---@field folder string
---@field private name string
---@field private locks string
local Cache = {}
Cache.__index = Cache

--- Tells whether a text is the full name of a commit.
---@param text string
---@return boolean
function Cache.is_commit(text)
  return #text == 40 and not text:find("[^0-9a-f]")
end

--- The cache of `owner/name`. Makes nothing.
---@param name string
---@param kind? "dataset" If it is not a model.
---@return rille.hub.Cache
function Cache.of(name, kind)
  local root, entry = settings.cache_folder(), (kind or "model") .. "s--" .. name:gsub("/", "--")
  local cache = { name = name, folder = root .. "/" .. entry, locks = root .. "/.locks/" .. entry }
  return setmetatable(cache, Cache)
end

--- Joins a folder and a name from the server or the user, which must stay inside it.
---@private
---@param folder string
---@param name string
---@return string
function Cache:inside(folder, name)
  if ("/" .. name .. "/"):find("/%.?%.?/") or name:find("[%c\\]") then
    errors.fail('%s: "%s" cannot name a file in the cache', self.name, name)
  end
  return folder .. "/" .. name
end

---@param path string
---@param text string
local function write(path, text)
  fs.make_folder(fs.parent(path))
  fs.write(path, text)
end

--- The commit that a revision last stood for.
---@param revision string
---@return string?
function Cache:commit(revision)
  local ref = self:inside(self.folder .. "/refs", revision)
  local is_saved = not Cache.is_commit(revision) and fs.exists(ref) and not fs.is_folder(ref)
  local commit = is_saved and fs.read(ref):match("%w*") or revision
  return Cache.is_commit(commit) and commit or nil
end

--- Records the commit that a revision stands for.
---@param revision string
---@param commit string
function Cache:set_commit(revision, commit)
  if self:commit(revision) ~= commit then
    write(self:inside(self.folder .. "/refs", revision), commit)
  end
end

--- The folder of a commit's files, or the path of one of them.
---@param commit string
---@param file? string
---@return string
function Cache:snapshot(commit, file)
  local folder = self.folder .. "/snapshots/" .. commit
  return file and self:inside(folder, file) or folder
end

---@private
function Cache:absence_marker(commit, file)
  return self:inside(self.folder .. "/.no_exist/" .. commit, file)
end

--- Tells whether a commit is known to lack a file.
---@param commit string
---@param file string
---@return boolean
function Cache:is_absent(commit, file)
  return fs.exists(self:absence_marker(commit, file))
end

--- Records that a commit lacks a file. That only saves a request, so a read-only cache may refuse.
---@param commit string
---@param file string
function Cache:set_absent(commit, file)
  pcall(write, self:absence_marker(commit, file), "")
end

--- Puts a file into a snapshot. Only one process at a time fetches the same content.
---@param commit string
---@param file string
---@param etag string Names the content.
---@param fetch fun(path: string) Completes the file at `path`, of which a part may be there.
function Cache:add(commit, file, etag, fetch)
  local link, blob = self:snapshot(commit, file), self:inside(self.folder .. "/blobs", etag)
  for _, folder in ipairs({ self.locks, fs.parent(link), self.folder .. "/blobs" }) do
    fs.make_folder(folder)
  end
  local lock_path = ("%s/%s.lock"):format(self.locks, etag)
  local lock = fs.lock(lock_path)
  if not lock then
    require("rille.terminal").note(("waiting for another download of %s"):format(file))
  end
  local _ <close> = lock or fs.lock(lock_path, { wait = true })
  if fs.exists(link) then
    return
  elseif not fs.exists(blob) then
    fetch(blob .. ".incomplete")
    fs.sync(blob .. ".incomplete")
    fs.rename(blob .. ".incomplete", blob)
  end
  fs.remove_tree(link) -- one whose blob was deleted
  local _, depth = file:gsub("/", "")
  if not pcall(fs.symlink, ("../"):rep(depth + 2) .. "blobs/" .. etag, link) then
    fs.rename(blob, link) -- a file system without links
  end
end

return Cache
