local errors = require("rille.errors")

--- Small files of text, as any editor saves them.
---@class rille.plain_text
local M = {}

local MAX_BYTES = 16 << 20

--- The bytes of a file or a pipe, of which no more than the limit is read.
---@param path string
---@param max_bytes? integer Whole MiB; by default 16.
---@param refuse? fun(format: string, ...: any) In place of `errors.fail`.
---@return string
function M.bytes(path, max_bytes, refuse)
  max_bytes, refuse = max_bytes or MAX_BYTES, refuse or errors.fail
  local file <close>, problem = io.open(path, "rb")
  if not file then
    refuse("cannot read %s", problem)
  end
  local bytes, cause = assert(file):read(max_bytes + 1)
  if cause then
    refuse("cannot read %s: %s", path, cause)
  elseif #(bytes or "") > max_bytes then
    refuse("%s: a file of this kind may hold at most %d MiB", path, max_bytes >> 20)
  end
  return bytes or ""
end

--- Text without a byte order mark, and with LF for every line end.
---@param text string
---@return string
function M.normal(text)
  return (text:gsub("^\u{FEFF}", ""):gsub("\r\n?", "\n"))
end

--- The normal text of a file of up to 16 MiB.
---@param path string
---@param refuse? fun(format: string, ...: any) In place of `errors.fail`.
---@return string
function M.read(path, refuse)
  local text = M.bytes(path, nil, refuse)
  if text:find("\0", 1, true) then
    (refuse or errors.fail)("%s is not text in UTF-8; save it as UTF-8", path)
  end
  return M.normal(text)
end

--- Iterates over the lines of normal text that are not blank, each with its number.
---@param text string
---@return fun(): string?, integer
function M.lines(text)
  local next_line, number = text:gmatch("([^\n]*)\n?"), 0
  return function()
    for line in next_line do
      number = number + 1
      if line:find("%S") then
        return line, number
      end
    end
    return nil, number
  end
end

--- Text without the white space at its ends.
---@param text string
---@return string
function M.trim(text)
  return text:match("^.*%S", text:find("%S") or #text + 1) or ""
end

return M
