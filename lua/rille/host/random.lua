---@meta rille.host.random

---@class rille.host.random
local M = {}

--- 64 random bits that depend on the two arguments alone.
---@param key integer
---@param counter integer
---@return integer
function M.bits(key, counter) end

return M
