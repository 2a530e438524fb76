local errors = require("rille.errors")
local fs = require("rille.fs")

--- A file of JSON lines that only grows, by whole lines. It is open only while it is written, so
--- it may be emptied or deleted at any time to make room.
---@class rille.Journal
---@field path string
---@field size integer Its bytes, after the last write.
local Journal = {}
Journal.__index = Journal

local BLOCK_BYTES, HEAD_BYTES = 1 << 16, 40

---@return file*
local function open(path)
  local file, problem = io.open(path, "a+b")
  return file or errors.fail("cannot write %s", problem) --[[@as file*]]
end

local function read_at(file, offset, size)
  file:seek("set", offset)
  return file:read(size) or ""
end

--- Iterates over the offsets at which lines begin, going back from `from`.
local function line_starts(file, from)
  local starts = {}
  return function()
    while #starts == 0 and from > 0 do
      local size = math.min(BLOCK_BYTES, from)
      local block = read_at(file, from - size, size)
      from = from - size
      starts[1] = from == 0 and 0 or nil
      local at = block:find("\n", 1, true)
      while at do
        starts[#starts + 1], at = from + at, block:find("\n", at + 1, true)
      end
    end
    return table.remove(starts)
  end
end

--- The end of the last whole line before `from` that is not known to come after `last_step`.
local function end_of_step(file, from, last_step)
  local previous_start = line_starts(file, from)
  local finish = previous_start() or 0
  for start in previous_start do
    local step = tonumber(read_at(file, start, HEAD_BYTES):match('^{ ?"step": ?(%d+)'))
    if not step or step <= last_step then
      break
    end
    finish = start
  end
  return finish
end

--- Opens a journal, making it if need be, and cuts off whatever comes after `size` bytes. If it has
--- been edited since it had that size, its lines' own steps say where to cut.
---@param path string
---@param size integer
---@param last_step? integer The step that it had reached.
---@return rille.Journal
function Journal.open(path, size, last_step)
  local file <close> = open(path)
  local is_line_end = size == 0 or read_at(file, size - 1, 1) == "\n"
  local found = end_of_step(file, is_line_end and size or file:seek("end"), last_step or math.huge)
  if found ~= size then
    require("rille.terminal").warn(path .. " is not as the checkpoint left it")
  end
  fs.truncate(path, found)
  return setmetatable({ path = path, size = found }, Journal)
end

--- Appends lines, all or none.
---@param lines string[]
function Journal:append(lines)
  local text = #lines > 0 and table.concat(lines, "\n") .. "\n" or ""
  local file = open(self.path)
  local before = file:seek("end")
  local written, write_cause = file:write(text)
  local closed, close_cause = file:close()
  if not (written and closed) then
    fs.truncate(self.path, before)
    errors.fail("cannot write %s: %s", self.path, write_cause or close_cause)
  end
  self.size = before + #text
end

return Journal
