local errors = require("rille.errors")
local fs = require("rille.fs")

--- A file of JSON lines that only grows, by whole lines.
---@class rille.Journal
---@field path string
---@field size integer Its bytes.
---@field private file file*
local Journal = {}
Journal.__index = Journal

--- Opens a journal, making it if need be, and cuts off whatever comes after `size` bytes.
---@param path string
---@param size integer
---@return rille.Journal
function Journal.open(path, size)
  local file, problem = io.open(path, "a+b")
  if file == nil then
    errors.fail("cannot write %s", problem)
  end
  ---@cast file file*
  file:setvbuf("no")
  if size > 0 and not (file:seek("set", size - 1) and file:read(1) == "\n") then
    require("rille.terminal").warn(path .. " is not as the checkpoint left it")
    size = #(fs.read(path):sub(1, size):match("^.*\n") or "")
  end
  fs.truncate(path, size)
  return setmetatable({ path = path, size = size, file = file }, Journal)
end

--- Appends lines, all or none.
---@param lines string[]
function Journal:append(lines)
  local text = #lines > 0 and table.concat(lines, "\n") .. "\n" or ""
  local written, problem = self.file:write(text)
  if not written then
    fs.truncate(self.path, self.size)
    errors.fail("cannot write %s: %s", self.path, problem)
  end
  self.size = self.size + #text
end

--- Closes the file.
function Journal:close()
  self.file:close()
end

return Journal
