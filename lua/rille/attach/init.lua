local Server = require("rille.attach.server")
local address = require("rille.sockets.address")
local errors = require("rille.errors")
local keys = require("rille.sockets.keys")
local terminal = require("rille.terminal")

--- The job's side of `rille attach` and `--watch`.
---@class rille.attach
local M = {}

--- What the gateway needs in order to listen on tcp, and the job's public key.
local function tcp_settings(options)
  if not options.attach_tcp and not options.attach_keys then
    return { "" }
  elseif not (options.attach_tcp and options.attach_keys and options.attach) then
    errors.usage("--attach-tcp and --attach-keys go together, and not with --no-attach")
  end
  local host, port = address.parse_tcp(options.attach_tcp, "--attach-tcp")
  local lock = require("rille.sockets.guard").lock(keys.read_list(options.attach_keys))
  return { ("tcp://%s:%d"):format(host, port), lock.secret, lock.domain }, keys.encode(lock.public)
end

local function listen(server, run)
  local settings, key = tcp_settings(run.options)
  local socket = run.options.attach and address.make_socket_path() or nil
  server.socket = socket
  local tcp = server:listen(socket and "ipc://" .. socket or "", table.unpack(settings))
  if socket then
    address.write(run.folder, { socket = socket, tcp = key and tcp, key = key })
  end
  if key then
    terminal.note(("attach with: rille attach %s --job-key %s --key FILE"):format(tcp, key))
  end
end

--- Opens a run to clients, as its options say. Unless more than the default was asked for, a
--- failure is only a warning.
---@param run rille.Run
---@return rille.attach.Server?
function M.serve(run)
  local options = run.options
  local is_asked = options.watch or options.attach_tcp or options.attach_keys
  address.remove(run.folder)
  if not (options.attach or is_asked) then
    return nil
  end
  local server = Server.new(run)
  local ok, problem = pcall(listen, server, run)
  if ok then
    return server
  end
  server:close("failed")
  if is_asked then
    error(problem, 0)
  end
  terminal.warn(("%s; rille attach will not work"):format(problem))
end

return M
