local encodings = require("rille.data.parquet.encodings")
local errors = require("rille.errors")
local host = require("rille.host.parquet")
local shapes = require("rille.data.parquet.shapes")
local thrift = require("rille.data.parquet.thrift")
local unless = require("rille.data.parquet.damage").unless

--- Reads the pages of a column.
---@class rille.data.parquet.page
local M = {}

--- A page has entries: values, nulls and empty lists. A string of levels has a byte for each.
---@class rille.data.parquet.Page
---@field count integer Of entries.
---@field repetitions? string Absent if the column is in no list.
---@field row_starts? string The entries that begin a row, likewise.
---@field definitions? string Absent if every entry is a value.
---@field defined? string The entries that are values, likewise.
---@field values rille.data.parquet.Values

local CODECS = { "snappy", "gzip", [4] = "brotli", [6] = "zstd", [7] = "lz4" }
local OTHER_CODECS = { [3] = "LZO", [5] = "Hadoop's LZ4" }
-- The most that a codec's format can make of one byte. Brotli's is beyond any page's size.
local GROWTH = { snappy = 22, gzip = 1032, zstd = 1 << 15, lz4 = 255 }
local KINDS, RUNS = { [0] = "version_1", [2] = "dictionary", [3] = "version_2" }, 3
local MAX_HEADER_BYTES = 1 << 24

--- Reads the header at an offset, and adds where the page's bytes start.
---@param file rille.data.File
---@param offset integer
---@param limit integer The offset at which the column ends.
---@return table
function M.header(file, offset, limit)
  local room, size, header, used = math.min(limit - offset, MAX_HEADER_BYTES), 64, nil, 0
  while not header do -- statistics give a header any length
    unless(size // 4 < room, "a page's header has no end")
    header, used = thrift.read(file:read(offset, math.min(size, room)), shapes.page_header)
    size = 4 * size
  end
  local details = header.version_1 or header.version_2 or header.dictionary
  unless(details == header[KINDS[header.type]], "a page is not what its header says")
  header.start, header.count = offset + used, details and details.count or 0
  unless(header.size <= limit - header.start, "a page goes past its column's end")
  if math.max(header.size, header.full_size) > host.max_bytes or header.count > host.max_values then
    errors.fail("a page is over the limit of %d bytes or %d values", host.max_bytes,
      host.max_values)
  end
  return header
end

local function stored_bytes(file, header)
  local bytes = file:read(header.start, header.size)
  if header.checksum then
    local sum, problem = host.checksum(bytes)
    unless((sum or errors.fail("%s", problem)) == header.checksum & 0xFFFFFFFF,
      "a page does not match its checksum")
  end
  return bytes
end

---@return string
local function decompress(bytes, codec, size)
  if codec == 0 or size == 0 then
    return bytes
  end
  local name = CODECS[codec] or errors.fail("it is compressed with %s, which rille does not read; "
    .. "write it with snappy or zstd", OTHER_CODECS[codec] or ("codec " .. codec))
  unless(size <= #bytes * (GROWTH[name] or size), "a page is too short for the size that it claims")
  local full, problem = host.decompress(bytes, name, size)
  if not full then
    errors.fail("%s", problem)
  end
  return full --[[@as string]]
end

--- Reads a dictionary page.
---@param file rille.data.File
---@param header table
---@param codec integer
---@param leaf rille.data.parquet.Node
---@return { count: integer, values: rille.data.parquet.Values }
function M.dictionary(file, header, codec, leaf)
  local bytes = decompress(stored_bytes(file, header), codec, header.full_size)
  return { count = header.count, values = encodings.plain(bytes, header.count, leaf.type) }
end

--- Version 1 compresses all three parts together, and each list of levels begins with its size.
local function parts_of_version_1(bytes, header, codec, leaf)
  bytes = decompress(bytes, codec, header.full_size)
  local levels, at = {}, 1
  for _, name in ipairs({ "repetition", "definition" }) do
    if leaf[name] > 0 and header.version_1[name .. "_encoding"] ~= RUNS then
      errors.fail("its levels have an obsolete encoding; write it anew with pyarrow")
    elseif leaf[name] > 0 then
      levels[name], at = encodings.sized_part(bytes, at)
    end
  end
  return levels.repetition, levels.definition, bytes:sub(at)
end

local function parts_of_version_2(bytes, header, codec)
  local details, room = header.version_2, math.min(#bytes, header.full_size)
  unless(details.repetition_size <= room - details.definition_size, "a page's levels are too long")
  local size = details.repetition_size + details.definition_size
  return bytes:sub(1, details.repetition_size), bytes:sub(details.repetition_size + 1, size),
    decompress(bytes:sub(size + 1), details.is_compressed == false and 0 or codec,
      header.full_size - size)
end

local function decode_levels(bytes, count, most)
  local bits = 1
  while most >> bits > 0 do
    bits = bits + 1
  end
  return unless(host.runs(bytes, count, bits, most, 1), "a page's levels cannot be decoded")
end

--- Reads a data page.
---@param file rille.data.File
---@param header table
---@param codec integer
---@param leaf rille.data.parquet.Node
---@param get_dictionary fun(): table?
---@return rille.data.parquet.Page
function M.data(file, header, codec, leaf, get_dictionary)
  local split = header.version_1 and parts_of_version_1 or parts_of_version_2
  local repetitions, definitions, bytes = split(stored_bytes(file, header), header, codec, leaf)
  local page, value_count = { count = header.count }, header.count
  if leaf.repetition > 0 then
    page.repetitions = decode_levels(repetitions, page.count, leaf.repetition)
    page.row_starts = host.places(page.repetitions, 0)
  end
  if leaf.definition > 0 then
    page.definitions = decode_levels(definitions, page.count, leaf.definition)
    page.defined = host.places(page.definitions, leaf.definition)
    value_count = #page.defined // 4
  end
  local encoding = (header.version_1 or header.version_2).encoding
  if value_count > 0 then
    page.values = encodings.decode(encoding, bytes, value_count, leaf.type,
      encodings.uses_dictionary(encoding) and get_dictionary() or nil)
  end
  return page
end

return M
