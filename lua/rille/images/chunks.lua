--- The parts of PNG and BMP files that rille looks at before it decodes them.
---@class rille.images.chunks
local M = {}

local COLOURS = 256

--- The data of a PNG's first chunk of a kind, and the place at which that chunk begins.
---@param bytes string
---@param wanted string
---@return string?, integer?
function M.of_png(bytes, wanted)
  local at = bytes:find("^\x89PNG") and 9 or #bytes
  while at + 7 <= #bytes do
    local size, kind = string.unpack(">I4c4", bytes, at)
    if kind == wanted then
      return bytes:sub(at + 8, at + 7 + size), at
    end
    at = at + 12 + size
  end
end

local function with_whole_bmp_palette(bytes)
  local pixels_offset, header_size = string.unpack("<I4I4", bytes, 11)
  local is_old, start = header_size == 12, 14 + header_size
  local size = is_old and 3 * (COLOURS + 4) or 4 * COLOURS -- stb counts four too few of the old
  if string.unpack("<I2", bytes, is_old and 25 or 29) > 8 or pixels_offset >= start + size then
    return bytes
  elseif pixels_offset <= start or pixels_offset > #bytes then
    return nil
  end
  return bytes:sub(1, 10) .. string.pack("<I4", start + size) .. bytes:sub(15, pixels_offset)
    .. ("\0"):rep(start + size - pixels_offset) .. bytes:sub(pixels_offset + 1)
end

--- An image whose palette is filled up with black, as Pillow takes it, or nil if it lacks its
--- palette. For a colour past a palette's end, stb gives whatever is on its stack.
---@param bytes string
---@return string?
function M.with_whole_palette(bytes)
  local palette, at = M.of_png(bytes, "PLTE")
  if palette == "" then
    return nil
  elseif palette and at and #palette < 3 * COLOURS and #palette % 3 == 0 then
    return bytes:sub(1, at - 1) .. string.pack(">I4", 3 * COLOURS) .. "PLTE" .. palette
      .. ("\0"):rep(3 * COLOURS - #palette) .. bytes:sub(at + 8 + #palette)
  elseif bytes:find("^BM") and #bytes >= 30 then
    return with_whole_bmp_palette(bytes)
  end
  return bytes
end

return M
