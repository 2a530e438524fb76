local chunks = require("rille.images.chunks")
local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.image")
local json = require("rille.json")
local tensor = require("rille.tensor")

--- Image files: finding their bytes, and decoding them.
---@class rille.images.file
local M = {}

local JPEG, PNG = "^\xFF\xD8", "^\x89PNG"
local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

local function from_base64(text)
  local digits = text:gsub("[%s=]", "")
  return not digits:find("[^%w+/]") and digits:gsub("..?.?.?", function(quad)
    local bits = 0
    for at = 1, 4 do
      bits = bits << 6 | BASE64:find(quad:sub(at, at), 1, true) - 1
    end
    return string.pack(">I3", bits):sub(1, #quad - 1)
  end) or nil
end

local function read_file(path, where)
  local status, problem = require("rille.host.fs").stat(path)
  if not (status and status.is_file) then
    errors.fail("%s: cannot read the image %s", where, problem or path .. ": it is not a file")
  elseif status.size > host.max_bytes then
    errors.fail("%s: the image %s is over the limit of %d bytes", where, path, host.max_bytes)
  end
  return fs.read(path)
end

local function is_image(bytes)
  return bytes:find(JPEG) or bytes:find(PNG) or bytes:find("^GIF8[79]a")
    or bytes:find("^BM....\0\0\0\0")
end

--- The fields that hold an image, in the layouts of Hugging Face's data sets, verl and OpenAI.
local FIELDS = { "bytes", "image", "image_url", "url", "path" }

--- What an object says its image is, if it says.
---@param holder table
---@return any
function M.source_in(holder)
  for _, field in ipairs(FIELDS) do
    if holder[field] ~= nil and holder[field] ~= json.null and holder[field] ~= "" then
      return holder[field]
    end
  end
end

--- An image's bytes, and its path if it has one.
---@param source any A path, a `file:` or `data:` URL, bytes, or an object that holds one of those.
---@param folder string Where a relative path starts.
---@param where string
---@return string bytes, string? path
function M.fetch(source, folder, where)
  while json.is_object(source) do
    source = M.source_in(source)
  end
  if type(source) ~= "string" or source == "" then
    errors.fail('%s: an image must be a path, bytes, or an object with "path" or "bytes"', where)
  elseif is_image(source) or source:find("\0", 1, true) then
    return source
  elseif source:find("^data:") then
    local bytes = from_base64(source:match("^[^,]*;base64,(.*)$") or "?")
    if not bytes then
      errors.fail("%s: an image's data: URL must be in base64", where)
    end
    return bytes --[[@as string]]
  elseif source:find("^https?://") then
    errors.fail("%s: rille does not download images; save %s and give its path", where, source)
  elseif #source > 4096 then
    errors.fail("%s: an image's text is too long for a path; base64 goes in a data: URL", where)
  end
  local path = source:gsub("^file://", "")
  path = (path:find("^/") or folder == ".") and path or folder .. "/" .. path
  return read_file(path, where), path
end

--- A JPEG's or a PNG's EXIF data, which is laid out as a TIFF file.
local function exif_of(bytes)
  local at = bytes:find(JPEG) and 3 or math.huge
  while at + 3 <= #bytes and bytes:byte(at) == 0xFF and bytes:byte(at + 1) ~= 0xDA do
    local marker, size = string.unpack(">xBI2", bytes, at --[[@as integer]])
    if marker == 0xE1 and bytes:sub(at + 4, at + 9) == "Exif\0\0" then
      return bytes:sub(at + 10, at + 1 + size)
    end
    at = at + (marker == 0xFF and 1 or 2 + size)
  end
  return chunks.of_png(bytes, "eXIf") or ""
end

local ORIENTATION_TAG, ENTRY_BYTES = 0x0112, 12

--- Damaged EXIF data counts as none, as in Pillow.
local function orientation_of(bytes)
  local exif = exif_of(bytes)
  local order = exif:find("^II") and "<" or ">"
  local start = #exif >= 8 and string.unpack(order .. "I4", exif, 5) + 1 or #exif + 1
  local count = start < #exif and string.unpack(order .. "I2", exif, start) or 0
  for at = start + 2, math.min(start + count * ENTRY_BYTES, #exif - ENTRY_BYTES + 1), ENTRY_BYTES do
    local tag, kind = string.unpack(order .. "I2I2", exif, at)
    local value = string.unpack(order .. (kind == 4 and "I4" or "I2"), exif, at + 8)
    if tag == ORIENTATION_TAG and value >= 1 and value <= 8 then
      return value
    end
  end
  return 1
end

--- The height and width of an image that has been turned upright.
---@param bytes string
---@param name string Begins a message.
---@return integer, integer
function M.size(bytes, name)
  if not is_image(bytes) then
    errors.fail("%s is not a PNG, JPEG, GIF or BMP file%s", name,
      bytes:find("^RIFF....WEBP") and "; convert it from WebP" or "")
  end
  local height, width = host.size(bytes)
  if not height then
    errors.fail("%s: %s", name, width)
  end
  ---@cast height integer
  ---@cast width integer
  if orientation_of(bytes) > 4 then
    return width, height
  end
  return height, width
end

--- An image's RGB pixels: upright, laid on white where it is transparent, and resized.
---@param bytes string
---@param name string Begins a message.
---@param height integer
---@param width integer
---@param device? string
---@return rille.Tensor pixels [height, width, 3] of u8.
function M.pixels(bytes, name, height, width, device)
  local pixels = tensor.empty({ height, width, 3 }, { dtype = "u8", device = device })
  local whole = chunks.with_whole_palette(bytes) or errors.fail("%s: it lacks its palette", name)
  ---@cast whole string
  local is_read, problem = host.read(whole, orientation_of(bytes), pixels)
  if not is_read then
    errors.fail("%s: %s", name, problem)
  end
  return pixels
end

return M
