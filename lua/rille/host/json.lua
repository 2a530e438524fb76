---@meta rille.host.json

--- JSON text to Lua values. Scripts use `rille.json`.
---@class rille.host.json
---@field max_depth integer How deeply arrays and objects may nest.
local M = {}

--- Parses `text`, or gives nil and the cause.
---@param text string
---@param null any Stands for null.
---@param array_metatable table
---@param shapes table<string, table> An object's metatable, by its keys with a NUL after each.
---@return any value
---@return string? problem
function M.decode(text, null, array_metatable, shapes) end

return M
