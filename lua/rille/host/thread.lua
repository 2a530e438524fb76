---@meta rille.host.thread

--- Threads, each with a Lua state of its own. They get no signals, and talk through sockets.
---@class rille.host.thread
local M = {}

---@class rille.Thread
local Thread = {} -- luacheck: no unused

--- Waits for the thread to end, as the collector also does.
function Thread:join() end

--- Whether its module has returned or failed.
---@return boolean
function Thread:has_ended() end

--- Starts a thread that calls `require(module)({ argument })`.
---@param home string The folder that holds lua/.
---@param module string
---@param argument string
---@return rille.Thread
function M.start(home, module, argument) end

return M
