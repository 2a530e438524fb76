local host = require("rille.host.device")

--- Devices and their memory. A device is its name, such as "cpu"; calls that take one default to
--- the current one, on which new tensors are made.
---@class rille.device
local M = {}

local current = "cpu"

--- The names of all devices, the CPU first.
---@return string[]
function M.list()
  return host.names()
end

--- How many devices there are of the current one's kind.
---@return integer
function M.count()
  local count, kind = 0, current:match("^[^:]*")
  for _, name in ipairs(host.names()) do
    count = count + (name:match("^[^:]*") == kind and 1 or 0)
  end
  return count
end

--- The device on which new tensors are made.
---@return string
function M.current()
  return current
end

--- The device of the current one's kind that has this number.
---@param id integer From 0, as ranks are.
---@return string
function M.by_id(id)
  return host.open(("%s:%d"):format(current:match("^[^:]*"), id))
end

--- Makes a device the current one.
---@param name string
function M.use(name)
  current = host.open(name)
end

--- Waits until the device has done all its work.
---@param name? string
function M.synchronize(name)
  host.synchronize(name or current)
end

--- Collects garbage, and gives the memory that no tensor uses back to the system.
---@param name? string
function M.empty_cache(name)
  collectgarbage()
  host.trim(name or current)
end

--- The bytes that tensors hold.
---@param name? string
---@return integer
function M.memory_allocated(name)
  return (host.memory(name or current))
end

--- The bytes that the device's pool holds, in use or not.
---@param name? string
---@return integer
function M.memory_reserved(name)
  return (select(2, host.memory(name or current)))
end

--- The most bytes that tensors have held since the start or `reset_peak`.
---@param name? string
---@return integer
function M.memory_peak(name)
  return (select(3, host.memory(name or current)))
end

--- Starts `memory_peak` afresh.
---@param name? string
function M.reset_peak(name)
  host.reset_peak(name or current)
end

M.threads = host.threads
M.instruction_set = host.instruction_set
M.instruction_sets = host.instruction_sets

return M
