local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local private = require("rille.host.private")
local system = require("rille.host.system")

--- Where a job listens: attach.json in its folder, and the private folder of its socket.
---@class rille.attach.address
local M = {}

---@class rille.attach.Address
---@field format? integer
---@field folder? string The run's, which tells it from a copy.
---@field socket? string The path of the ipc socket.
---@field tcp? string
---@field key? string The job's public key, for tcp.

local FORMAT, MAX_TEMPORARY_PATH = 1, 80 -- a socket's whole path has at most 107 bytes
local START_SECONDS = 2

--- The path of a socket, in a new folder that only this user can enter.
---@return string
function M.make_socket_path()
  local chosen = os.getenv("TMPDIR") or ""
  local fits = chosen:find("^/") and #chosen <= MAX_TEMPORARY_PATH and fs.is_folder(chosen)
  local folder, cause = private.make_folder((fits and chosen or "/tmp") .. "/rille-")
  return (folder or errors.fail("cannot make a folder for the socket: %s", cause)) .. "/attach"
end

--- Removes a socket and its folder, if `make_socket_path` could have made them.
---@param path any
function M.remove_socket(path)
  local folder = type(path) == "string" and path:match("^(.*/rille%-%w%w%w%w%w%w)/attach$")
  if folder and private.is_private(folder) then
    os.remove(path)
    os.remove(folder)
  end
end

local function read(folder)
  local path = folder .. "/attach.json"
  local address = json.read(path)
  if not json.is_object(address) or address.format ~= FORMAT then
    errors.fail("%s is not of format %d, which this rille reads", path, FORMAT)
  end
  return address
end

--- Records a job's address.
---@param folder string
---@param address rille.attach.Address
function M.write(folder, address)
  address.format, address.folder = FORMAT, fs.absolute(folder)
  fs.write(folder .. "/attach.json", json.encode(address) .. "\n")
end

--- Removes the record of a folder that this process holds, with its socket: this job's, or what a
--- killed one left.
---@param folder string
function M.remove(folder)
  local ok, address = pcall(read, folder)
  if ok and address.folder == fs.absolute(folder) then
    M.remove_socket(address.socket)
  end
  os.remove(folder .. "/attach.json")
end

local function refuse_absent(folder)
  local _, record = require("rille.run.folder").inspect(folder)
  if record == nil then
    errors.fail("%s is not the folder of a run", folder)
  elseif record.status ~= "running" then
    errors.fail("%s is not running: it %s after step %s", folder, record.status, record.step)
  end
  errors.fail("%s takes no attach: its job has --no-attach, is past its last step, or has died",
    folder)
end

--- The address of the job in a folder. One that is only starting gets a moment.
---@param folder string
---@return rille.attach.Address
function M.find(folder)
  local deadline = system.now() + START_SECONDS
  while not fs.exists(folder .. "/attach.json") do
    local _, record = require("rille.run.folder").inspect(folder)
    if system.now() >= deadline or record and record.status ~= "running" then
      refuse_absent(folder)
    end
    system.sleep(0.02)
  end
  local address = read(folder)
  if address.folder ~= fs.absolute(folder) and fs.exists(address.folder .. "/attach.json") then
    errors.fail("%s is not running: it is a copy of %s", folder, address.folder)
  end
  return address
end

--- The ipc endpoint of an address, once it is sure that only this user could have put it there.
---@param address rille.attach.Address
---@param name string Of the run, for messages.
---@return string
function M.ipc(address, name)
  local folder = address.socket and fs.parent(address.socket)
  local is_private = folder and private.is_private(folder)
  if is_private == nil then
    errors.fail("%s has no socket here: its job died or is on another machine%s", name,
      address.tcp and "; give --key FILE to use " .. address.tcp or "")
  elseif not is_private then
    errors.fail("%s is not yours alone (mode 700), and only a job's owner can attach", folder)
  end
  return "ipc://" .. address.socket
end

return M
