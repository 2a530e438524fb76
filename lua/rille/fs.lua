local errors = require("rille.errors")
local host = require("rille.host.fs")
local system = require("rille.host.system")

--- Files and folders. A failure is one message that names the path and the cause.
---@class rille.fs
local M = {}

local BLOCK_BYTES, MOST_FILE_BYTES, MOST_STREAM_BYTES = 1 << 16, 1 << 30, 1 << 28

--- Passes on a result, or raises the message that came in its place, which begins with the path.
local function checked(action, result, message)
  if result == nil then
    errors.fail("cannot %s %s", action, message)
  end
  return result
end

--- The folder that holds `path`.
---@param path string
---@return string
function M.parent(path)
  return path:match("^(.*[^/])/+[^/]+/*$") or (path:sub(1, 1) == "/" and "/" or ".")
end

--- Tells whether a file or folder is there.
---@param path string
---@return boolean
function M.exists(path)
  return host.stat(path) ~= nil
end

--- Tells whether `path` leads to a folder.
---@param path string
---@return boolean
function M.is_folder(path)
  local status = host.stat(path)
  return status ~= nil and status.is_folder
end

--- A file's size in bytes.
---@param path string
---@return integer
function M.size(path)
  return checked("read", host.stat(path)).size
end

--- Refuses a device, a pipe or a socket, for which even `io.open` might wait for ever.
---@param path string
---@return string path
function M.check_ordinary(path)
  local status = host.stat(path)
  if status and not (status.is_file or status.is_folder) then
    errors.fail("cannot read %s: it is a device, a pipe or a socket", path)
  end
  return path
end

--- A file's bytes.
---@param path string
---@param most_bytes? integer By default 1 GiB, or 256 MiB of a pipe or device.
---@return string
function M.read(path, most_bytes)
  local file <close> = checked("read", io.open(path, "rb"))
  local status, parts, size = checked("read", host.stat(path)), {}, 0
  most_bytes = most_bytes or status.is_file and MOST_FILE_BYTES or MOST_STREAM_BYTES
  while math.max(size, status.is_file and status.size or 0) <= most_bytes do
    local part, cause = file:read(math.max(BLOCK_BYTES, status.is_file and status.size - size or 0))
    if not part then
      checked("read", not cause or nil, ("%s: %s"):format(path, cause))
      return #parts == 1 and parts[1] or table.concat(parts)
    end
    parts[#parts + 1], size = part, size + #part
  end
  error(errors.new(1, ("%s is over the limit of %d bytes"):format(path, most_bytes)))
end

--- Waits until a file's bytes, or a folder's names, are on disk.
---@param path string
function M.sync(path)
  checked("sync", host.sync(path))
end

--- Replaces a file whole: after a crash or on a full disk it has the old text or the new.
---@param path string
---@param text string
function M.write(path, text)
  local there = host.stat(path)
  if there and not (there.is_file or there.is_folder) then -- the rename would take its place
    errors.fail("cannot write %s: it is a device, a pipe or a socket", path)
  end
  local draft = ("%s.%d.partial"):format(path, system.pid())
  local file, cause = io.open(draft, "wb")
  local ok = file ~= nil ---@type boolean?
  if file then
    local written, write_cause = file:write(text)
    local closed, close_cause = file:close()
    ok, cause = written and closed, write_cause or close_cause
  end
  if ok then
    ok, cause = host.sync(draft)
  end
  if ok then
    ok, cause = os.rename(draft, path)
  end
  if not ok then
    os.remove(draft)
    errors.fail("cannot write %s: %s", path, tostring(cause):match("[^:]*$"):match("^ ?(.*)"))
  end
end

--- Cuts a file to `size` bytes.
---@param path string
---@param size integer
function M.truncate(path, size)
  checked("cut", host.truncate(path, size))
end

--- The names in a folder, sorted.
---@param folder string
---@return string[]
function M.list(folder)
  local names = checked("list", host.list(folder))
  table.sort(names)
  return names
end

--- Makes a folder and any missing parents. Tells whether this call made it.
---@param path string
---@return boolean made
function M.make_folder(path)
  local parent = M.parent(path)
  if parent ~= path and not M.exists(parent) then
    M.make_folder(parent)
  end
  local made, message = host.make_folder(path)
  checked("make the folder", made or M.is_folder(path) or nil, message)
  return made == true
end

local function temporary_parent()
  return (os.getenv("TMPDIR") or ""):match(".+") or "/tmp"
end

--- Makes a new folder that only this user can enter, under TMPDIR or /tmp.
---@return string path
function M.temporary_folder()
  local prefix = temporary_parent() .. "/rille-"
  return checked("make the folder", require("rille.host.private").make_folder(prefix))
end

--- Opens a file with no name under TMPDIR or /tmp, which goes when it is closed.
---@return file* file
---@return fun(bytes: string) write Raises unless they have reached the file.
function M.temporary_file()
  local parent = temporary_parent()
  local file = checked("make a file in", require("rille.host.private").open_unlinked(parent))
  file:setvbuf("no")
  return file, function(bytes)
    local written, cause = file:write(bytes)
    if not written then
      errors.fail("cannot write a temporary file in %s: %s; TMPDIR can name another folder", parent,
        cause)
    end
  end
end

--- Removes a file, or a folder with all that it holds, if it is there. Links are not followed.
---@param path string
function M.remove_tree(path)
  local status = host.stat((path:gsub("(.)/+$", "%1")), true)
  if status == nil then
    return
  end
  for _, name in ipairs(status.is_folder and M.list(path) or {}) do
    M.remove_tree(path .. "/" .. name)
  end
  checked("remove", os.remove(path))
end

--- Moves a file or folder within one file system, in one atomic step.
---@param from string
---@param to string
function M.rename(from, to)
  local moved, cause = os.rename(from, to)
  checked("rename", moved, ("%s to %s: %s"):format(from, to, cause))
end

--- Makes `path` a symbolic link to `target`.
---@param target string
---@param path string
function M.symlink(target, path)
  checked("make the link", host.symlink(target, path))
end

--- The absolute form of a path, which need not exist. Links are followed.
---@param path string
---@return string
function M.absolute(path)
  local real, message = host.real_path(path)
  if real or M.parent(path) == path then
    return checked("find", real, message)
  end
  return M.absolute(M.parent(path)):gsub("/$", "") .. "/" .. (path:match("([^/]+)/*$") or "")
end

--- Locks a file, making it if need be, until the result is closed or the process ends.
---@param path string
---@param options? { wait: boolean? } Without `wait`, gives nil if another holds the lock.
---@return file*?
function M.lock(path, options)
  return checked("lock", host.lock(path, options and options.wait)) or nil
end

--- Writes a command's result to a file, whose folder it makes; or, with none, to standard output.
---@param path string?
---@param text string
function M.write_result(path, text)
  if path then
    M.make_folder(M.parent(path))
    M.write(path, text)
  else
    io.write(text)
  end
end

return M
