---@meta rille.host.http

--- One HTTP exchange. libcurl is loaded by the first.
---@class rille.host.http
local M = {}

---@class rille.host.http.Options
---@field timeout integer Seconds to connect, and seconds of silence afterwards.
---@field head_only? boolean
---@field headers? string[] "Name: value" each.
---@field certificates? string A file of trusted certificates, in place of the system's.

--- Sends a request and passes on its answer, whatever the status. Follows no redirect. An error in
--- either function abandons the exchange and is raised again.
---@param url string
---@param options rille.host.http.Options
---@param on_header fun(line: string) Gets the status line and each header.
---@param on_body fun(bytes: string)
---@return string? problem Why no whole answer came.
---@return boolean? is_transient Whether the same request might work if sent again.
function M.send(url, options, on_header, on_body) end

return M
