local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local keys = require("rille.sockets.keys")
local private = require("rille.host.private")
local system = require("rille.host.system")

--- Where a job listens: attach.json in its folder, and the private folder of its socket. Another
--- `service` than attach has the same under its own name.
---@class rille.sockets.address
local M = {}

---@class rille.sockets.Address
---@field format? integer
---@field folder? string The run's, which tells it from a copy.
---@field socket? string The path of the ipc socket.
---@field tcp? string
---@field key? string The job's public key, for tcp.

local FORMAT, MAX_TEMPORARY_PATH = 1, 80 -- a socket's whole path has at most 107 bytes
local START_SECONDS = 2

--- The path of a socket, in a new folder that only this user can enter.
---@param service? string
---@return string
function M.make_socket_path(service)
  local chosen = os.getenv("TMPDIR") or ""
  local fits = chosen:find("^/") and #chosen <= MAX_TEMPORARY_PATH and fs.is_folder(chosen)
  local folder, cause = private.make_folder((fits and chosen or "/tmp") .. "/rille-")
  return (folder or errors.fail("cannot make a folder for the socket: %s", cause))
    .. "/" .. (service or "attach")
end

--- Removes a socket, those beside it and their folder, if `make_socket_path` could have made them.
---@param path any
function M.remove_socket(path)
  local folder = type(path) == "string" and path:match("^(.*/rille%-%w%w%w%w%w%w)/%l+$")
  if folder and private.is_private(folder) then
    for _, name in ipairs(fs.list(folder)) do
      if (folder .. "/" .. name):gsub("%-%d+$", "") == path then
        os.remove(folder .. "/" .. name)
      end
    end
    os.remove(folder)
  end
end

--- The host and the port of an option's value.
---@param text string
---@param flag string
---@return string host, integer port
function M.parse_tcp(text, flag)
  local host, port = text:gsub("^tcp://", ""):match("^([%w.*_-]+):(%d%d?%d?%d?%d?)$")
  if not host or tonumber(port) > 65535 then
    errors.usage("%s must be an IPv4 address or interface and a port, such as 10.0.0.5:7777, "
      .. "not %s", flag, text)
  end
  return host == "localhost" and "127.0.0.1" or host, math.tointeger(port) --[[@as integer]]
end

local function record_path(folder, service)
  return ("%s/%s.json"):format(folder, service or "attach")
end

local function read(folder, service)
  local path = record_path(folder, service)
  local address = json.read(path)
  if not json.is_object(address) or address.format ~= FORMAT then
    errors.fail("%s is not of format %d, which this rille reads", path, FORMAT)
  end
  return address
end

--- Records a job's address.
---@param folder string
---@param address rille.sockets.Address
---@param service? string
function M.write(folder, address, service)
  address.format, address.folder = FORMAT, fs.absolute(folder)
  fs.write(record_path(folder, service), json.encode(address) .. "\n")
end

--- Removes the record of a folder that this process holds, with its socket: this job's, or what a
--- killed one left.
---@param folder string
---@param service? string
function M.remove(folder, service)
  local ok, address = pcall(read, folder, service)
  if ok and address.folder == fs.absolute(folder) then
    M.remove_socket(address.socket)
  end
  os.remove(record_path(folder, service))
end

local function refuse_absent(folder, service)
  local _, record = require("rille.storage.folder").inspect(folder)
  if record == nil then
    errors.fail("%s is not the folder of a run", folder)
  elseif record.status ~= "running" then
    errors.fail("%s is not running: it %s after step %s", folder, record.status, record.step)
  elseif service then
    errors.fail("%s has no %s: its job opens none, is still loading, or has died", folder, service)
  end
  errors.fail("%s takes no attach: its job has --no-attach, is past its last step, or has died",
    folder)
end

--- The address of the job in a folder. One that is only starting gets a moment.
---@param folder string
---@param service? string
---@return rille.sockets.Address
function M.find(folder, service)
  local deadline = system.now() + START_SECONDS
  while not fs.exists(record_path(folder, service)) do
    local _, record = require("rille.storage.folder").inspect(folder)
    if system.now() >= deadline or record and record.status ~= "running" then
      refuse_absent(folder, service)
    end
    system.sleep(0.02)
  end
  local address = read(folder, service)
  if address.folder ~= fs.absolute(folder) and fs.exists(record_path(address.folder, service)) then
    errors.fail("%s is not running: it is a copy of %s", folder, address.folder)
  end
  return address
end

--- The ipc endpoint of an address, once it is sure that only this user could have put it there.
---@param address rille.sockets.Address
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

--- Where a client connects, and for tcp with which keys.
---@param name string A run's folder, ipc://PATH or tcp://ADDRESS:PORT.
---@param options { key?: string, job_key?: string }
---@param service? string
---@return string endpoint, rille.sockets.ClientKeys? keys
function M.resolve(name, options, service)
  local found = name:find("^tcp://") and { tcp = name }
    or name:find("^ipc://") and { socket = name:sub(7) } or M.find(name, service)
  if not (options.key or options.job_key or found.tcp == name) then
    return M.ipc(found, name)
  elseif not found.tcp then
    errors.usage("%s was started without --%s-tcp, so it takes no key", name, service or "attach")
  elseif not (options.key and (options.job_key or found.key)) then
    errors.usage("tcp needs --key FILE, and with an address also the --job-key that the job prints")
  end
  return found.tcp, keys.for_client(options.key, options.job_key or found.key --[[@as string]])
end

return M
