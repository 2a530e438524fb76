---@meta rille.host.patch_table

--- Dispatch for `rille.hooks`.
---@class rille.host.patch_table
local M = {}

--- Holds the function that a hook means now.
---@class rille.Slot
local Slot = {} -- luacheck: no unused

--- Makes later calls go to `target`. Calls under way are not disturbed.
---@param target function
function Slot:set(target) end

--- How often the slot was called, and the time taken by the calls that returned.
---@return integer calls
---@return number seconds
function Slot:usage() end

--- Makes a slot, and a function that calls whatever the slot then holds. The call may yield.
---@param target function
---@return rille.Slot slot
---@return function caller
function M.slot(target) end

return M
