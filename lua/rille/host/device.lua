---@meta rille.host.device

--- The calls behind `rille.device`.
---@class rille.host.device
local M = {}

--- Every device, the CPU first.
---@return string[]
function M.names() end

--- Makes a device ready, and gives its usual name.
---@param name string
---@return string
function M.open(name) end

--- Waits for the device's work.
---@param name string
function M.synchronize(name) end

--- Gives the pool's unused memory back to the system.
---@param name string
function M.trim(name) end

--- The bytes in tensors, in the pool, and the most that have been in tensors.
---@param name string
---@return integer allocated, integer reserved, integer peak
function M.memory(name) end

--- Starts the peak afresh.
---@param name string
function M.reset_peak(name) end

--- Sets the number of threads, if it is given, and gives it.
---@param count? integer
---@return integer
function M.threads(count) end

--- The instruction sets that this processor runs, fastest first.
---@return string[]
function M.instruction_sets() end

--- Chooses an instruction set, if one is given, and gives the one in use.
---@param name? string
---@return string
function M.instruction_set(name) end

--- Has every thread do `rounds` of multiply-adds in registers. Gives the operations done.
---@param rounds integer
---@return number
function M.exercise(rounds) end

return M
