---@meta rille.host.unicode

--- What needs the Unicode tables.
---@class rille.host.unicode
local M = {}

--- The general category of a code point, such as "Lu".
---@param character integer
---@return string
function M.category(character) end

--- The simple, one-to-one upper case of a code point.
---@param character integer
---@return integer
function M.upper(character) end

--- The simple, one-to-one lower case of a code point.
---@param character integer
---@return integer
function M.lower(character) end

--- Normalisation form C of valid UTF-8.
---@param text string
---@return string
function M.nfc(text) end

return M
