---@meta rille.host.interrupt

--- Stops Lua code from outside, also within `pcall` and coroutines.
---@class rille.host.interrupt
local M = {}

--- Calls `action`. Once it is interrupted, code outside the library raises "interrupted" at every
--- instruction; the library runs on as far as `check`, unless Ctrl-C is pressed again.
---@param action function
---@param ticket? integer With one, `request(ticket)` interrupts, in place of Ctrl-C.
---@return boolean was_interrupted
function M.guard(action, ticket) end

--- Raises if the guarded action under way was interrupted.
function M.check() end

--- From any thread, interrupts the action with this ticket, if it is under way.
---@param ticket integer
function M.request(ticket) end

return M
