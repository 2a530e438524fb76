---@meta rille.host.editor

--- Line editing on the terminal, through libedit. It reads standard input and draws on standard
--- error.
---@class rille.host.editor
local M = {}

--- For a `<close>` variable. While it is open, Ctrl-C does not end the process.
---@class rille.Editor
local Editor = {} -- luacheck: no unused

--- Reads a line, with its end. Gives false for Ctrl-C, and nil when the input is over.
---@param prompt string
---@param complete fun(typed: string): string, string At Tab, gives text to insert, or else to list.
---@return string|false|nil
function Editor:read(prompt, complete) end

--- Adds a line to the history.
---@param line string
function Editor:remember(line) end

--- Opens an editor, or says why libedit did not load.
---@return rille.Editor?, string?
function M.open() end

return M
