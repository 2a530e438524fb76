---@meta rille.host.device

--- The calls behind `rille.device`.
---@class rille.host.device
---@field PAGE_TOKENS integer The tokens in a page of the attention cache.
local M = {}

--- Adds the devices of the back end in a shared library, under a name.
---@param name string
---@param path string
---@return string? problem Why it has none, or why one was left out.
function M.load(name, path) end

--- What a device is and can do.
---@param name string
---@return rille.DeviceFacts
function M.facts(name) end

--- Whether a device's back end has a kernel.
---@param name string
---@param kernel string
---@return boolean
function M.has_kernel(name, kernel) end

--- Sets whether every device must give the same bits in any batch and run, and gives the setting.
---@param is_on? boolean
---@return boolean
function M.deterministic(is_on) end

--- Sets whether every op waits until its device has done it, and gives the setting.
---@param is_on? boolean
---@return boolean
function M.blocking(is_on) end

--- The devices of the back ends that are loaded, the CPU first.
---@return string[]
function M.names() end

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
