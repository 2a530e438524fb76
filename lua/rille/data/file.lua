local errors = require("rille.errors")
local fs = require("rille.fs")

--- A file of data, read at any offset or from start to end.
---@class rille.data.File
---@field path string
---@field size integer
---@field private handle? file*
---@field private is_copy boolean
local File = {}
File.__index = File

--- No line or row may be longer.
File.MAX_ROW_BYTES = 1 << 28

local BLOCK_BYTES, BYTE_ORDER_MARK = 1 << 16, "\xEF\xBB\xBF"

---@return file*
local function open(path)
  local handle, problem = io.open(path, "rb")
  if not handle then
    errors.fail("cannot read %s", problem)
  end
  return handle --[[@as file*]]
end

local function copy_of(handle, path)
  local pipe <close>, copy, write = handle, fs.temporary_file()
  repeat
    local block, problem = pipe:read(BLOCK_BYTES)
    if problem then
      errors.fail("cannot read %s: %s", path, problem)
    end
    write(block or "")
  until block == nil
  return copy
end

--- Opens a file, or takes a copy of a pipe.
---@param path string
---@return rille.data.File
function File.open(path)
  local handle = open(path)
  local is_copy = not handle:seek("set")
  handle = is_copy and copy_of(handle, path) or handle
  local size = handle:seek("end") or 0
  return setmetatable({ path = path, handle = handle, is_copy = is_copy, size = size }, File)
end

--- Reads bytes that the file must have.
---@param offset integer
---@param size integer
---@return string
function File:read(offset, size)
  self.handle = self.handle or open(self.path)
  local bytes, problem = "", nil ---@type string?, string?
  if size > 0 and self.handle:seek("set", offset) then
    bytes, problem = self.handle:read(size)
  end
  if #(bytes or "") < size then
    errors.fail("cannot read %s: %s", self.path, problem or "it was cut short while in use")
  end
  return bytes --[[@as string]]
end

--- Up to `size` bytes from the start.
---@param size integer
---@return string
function File:head(size)
  return self:read(0, math.min(size, self.size))
end

--- Closes the file until it is next read, so that a folder may have any number.
function File:release()
  if self.handle and not self.is_copy then
    self.handle:close()
    self.handle = nil
  end
end

--- Fails if a row is over the limit.
---@param size integer
---@param line integer
function File:check_row_size(size, line)
  if size > File.MAX_ROW_BYTES then
    errors.fail("%s:%d: a row is over the limit of %d bytes", self.path, line, File.MAX_ROW_BYTES)
  end
end

--- Iterates over the file in blocks, with their offsets.
---@return fun(): string?, integer
function File:blocks()
  local offset = self:head(3) == BYTE_ORDER_MARK and 3 or 0
  return function()
    local size = math.min(BLOCK_BYTES, self.size - offset)
    offset = offset + size
    return size > 0 and self:read(offset - size, size) or nil, offset - size
  end
end

--- Iterates over the lines, each with its line end, its number and its offset. Any may begin with a
--- byte order mark, as when files were joined, which is left out.
---@return fun(): string?, integer, integer
function File:lines()
  local next_block, number = self:blocks(), 0
  local at, block, block_offset = 1, next_block()
  return function()
    local parts, offset, size = {}, block_offset + at - 1, 0
    number = number + 1
    while block do
      local last = block:find("\n", at, true)
      parts[#parts + 1] = block:sub(at, last or -1)
      size = size + #parts[#parts]
      self:check_row_size(size, number)
      if last then
        at = last + 1
        break
      end
      at, block, block_offset = 1, next_block()
    end
    local line = #parts == 1 and parts[1] or table.concat(parts)
    if line:sub(1, 3) == BYTE_ORDER_MARK then
      return line:sub(4), number, offset + 3
    end
    return size > 0 and line or nil, number, offset
  end
end

return File
