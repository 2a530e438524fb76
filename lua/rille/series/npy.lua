local errors = require("rille.errors")
local series = require("rille.series")

--- NumPy's .npy files, with one or two axes of numbers.
---@class rille.series.npy
local M = {}

local FORMATS = { f4 = "f", f8 = "d", b1 = "B", u1 = "B", u2 = "I2", u4 = "I4", u8 = "I8",
  i1 = "b", i2 = "i2", i4 = "i4", i8 = "i8" }
local AT_ONCE, LONGEST_HEADER = 4096, 1 << 16

---@return string header, integer data_offset
local function header_of(file)
  local start = file:head(12)
  if #start < 12 or not start:find("^\x93NUMPY[\1\2\3]") then
    errors.fail("%s is not a .npy file of version 1 to 3", file.path)
  end
  local size, after = string.unpack(start:byte(7) == 1 and "<I2" or "<I4", start, 9)
  if size > LONGEST_HEADER or after - 1 + size > file.size then
    errors.fail("%s: its header is cut short, or longer than %d bytes", file.path, LONGEST_HEADER)
  end
  return file:read(after - 1, size), after - 1 + size
end

--- A file's array as a series: rows are steps, and a vector is one variable.
---@param path string
---@return rille.series.Table
function M.read(path)
  local file = series.open(path)
  local header, offset = header_of(file)
  local order, kind = header:match("'descr':%s*'([<>|=])(%w+)'")
  local shape = (header:match("'shape':%s*%(([%d, L]*)%)") or ""):gsub("[ L]", "")
  local rows, columns = shape:match("^(%d+),(%d*),?$")
  if not FORMATS[kind] or not rows then
    errors.fail("%s must hold one or two axes of floats, integers or booleans, not %s", path,
      require("rille.terminal").plain(series.trim(header):sub(1, 120)))
  end
  rows, columns = tonumber(rows), tonumber(columns) or 1
  series.check_count((rows + 0.0) * columns, path)
  local count, width = rows * columns, string.packsize(FORMATS[kind])
  if count == 0 or file.size - offset ~= count * width then
    errors.fail("%s has %d bytes of values, for a shape of (%s) and %d bytes each", path,
      file.size - offset, shape, width)
  end
  local add, finish = series.collector(path)
  for first = 0, count - 1, AT_ONCE do
    local some = math.min(AT_ONCE, count - first)
    local values = { string.unpack((order == ">" and ">" or "<") .. FORMATS[kind]:rep(some),
      file:read(offset + first * width, some * width)) }
    for i = 1, some do
      if kind == "u8" and values[i] < 0 then -- Lua's integers end at 2^63
        values[i] = values[i] + 2.0 ^ 64
      elseif math.abs(values[i]) > series.LARGEST then
        errors.fail("%s: value %d is %s, which does not fit f32", path, first + i, values[i])
      end
      add(values[i])
    end
  end
  local values = header:find("'fortran_order':%s*True")
    and finish():reshape(columns, rows):transpose():contiguous() or finish():reshape(rows, columns)
  return { path = path, values = values:retain() }
end

return M
