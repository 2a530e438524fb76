---@meta rille.host.scope

---@class rille.host.scope
local M = {}

--- Frees the tensors made while it was open, when its `<close>` variable ends.
---@class rille.Scope
local Scope = {} -- luacheck: no unused

--- Hands tensors on to the enclosing scope, and returns its arguments.
---@param ... any
---@return any ...
function Scope:keep(...) end

--- Opens a scope in the running coroutine: `local scope <close> = rille.scope()`.
---@return rille.Scope
function M.open() end

--- Makes the scopes that are now open leave their tensors to the collector, which frees only what
--- nothing refers to. Called before code that may store a tensor is given one.
function M.expose() end

return M
