---@meta rille.host.yaml

--- libyaml's events. Scripts use `rille.yaml`.
---@class rille.host.yaml
local M = {}

---@class rille.YamlEvent
---@field kind "start"|"end"|"scalar"|"list"|"map"|"alias"|"problem" The stream and each document
--- have a start; they and each list and map have an end.
---@field line integer?
---@field text string? A scalar's text, or what the problem is.
---@field is_plain boolean? The scalar is neither quoted nor a block.
---@field anchor string?
---@field tag string?
---@field position integer? The byte at fault, for a problem of encoding, which has no line.
---@field context string? What was being read when the problem came.
---@field context_line integer?

--- Gives a function that gives the next event of `text` at each call.
---@param text string
---@return fun(): rille.YamlEvent
function M.events(text) end

return M
