-- Takes Parquet files apart and puts them together, to make the odd and the damaged. A Thrift
-- struct is a table by field id, and a list has `is_list`. A column chunk also has `pages`, each
-- { header, bytes }.
local json = require("rille.json")
local M = {}

local TRUE, FALSE, BYTE, INTEGER, STRING, LIST, STRUCT = 1, 2, 3, 6, 8, 9, 12

function M.varint(number)
  return number >> 7 == 0 and string.char(number)
    or string.char(number & 127 | 128) .. M.varint(number >> 7)
end

function M.list(items)
  items.is_list = true
  return items
end

local function code_of(value)
  return value == true and TRUE or value == false and FALSE or math.type(value) and INTEGER
    or type(value) == "string" and STRING or value.is_list and LIST or STRUCT
end

-- A value in Thrift's compact protocol.
function M.thrift(value)
  local code, parts = code_of(value), {}
  if code == INTEGER then
    return M.varint(value << 1 ~ -(value >> 63))
  elseif code ~= LIST and code ~= STRUCT then
    return code == STRING and M.varint(#value) .. value or ""
  end
  for _, id in ipairs(json.keys(value)) do
    parts[#parts + 1] = math.type(id) and (code == LIST and ""
      or string.char(code_of(value[id])) .. M.thrift(id)) .. M.thrift(value[id])
  end
  return code == STRUCT and table.concat(parts) .. "\0"
    or string.char(0xF0 | code_of(value[1] or 0)) .. M.varint(#parts) .. table.concat(parts)
end

-- The struct at a place in some bytes, and the place after it. Raises if there is none.
local function read_struct(bytes, at)
  local function byte()
    at = at + 1
    return assert(bytes:byte(at - 1))
  end
  local function varint()
    local low = byte()
    return low < 128 and low or low & 127 | varint() << 7
  end
  local function read(code)
    if code ~= LIST and code ~= STRUCT then
      local number = code == BYTE and 2 * byte() or varint()
      at = at + (code == STRING and assert(number >= 0 and number) or 0)
      return code == STRING and bytes:sub(at - number, at - 1) or number >> 1 ~ -(number & 1)
    end
    local value, header, id = { is_list = code == LIST or nil }, byte(), 0
    for index = 1, code == STRUCT and 0 or header >> 4 == 15 and varint() or header >> 4 do
      value[index] = read(header & 15)
    end
    while code == STRUCT and header ~= 0 do
      id = header < 16 and read(INTEGER) or id + (header >> 4)
      value[id] = header & 15 == TRUE or header & 15 ~= FALSE and read(header & 15)
      header = byte()
    end
    return value
  end
  return read(STRUCT), at
end

-- The column chunks of all row groups.
function M.chunks(footer)
  local chunks = {}
  for _, group in ipairs(footer[4]) do
    table.move(group[1], 1, #group[1], #chunks + 1, chunks)
  end
  return chunks
end

-- A sound file's footer, with the pages in it.
function M.parse(bytes)
  local footer = read_struct(bytes, #bytes - 7 - string.unpack("<I4", bytes, #bytes - 7))
  for _, chunk in ipairs(M.chunks(footer)) do
    local at = math.min(chunk[3][11] or math.maxinteger, chunk[3][9]) + 1
    local limit = at + chunk[3][7]
    chunk.pages = {}
    while at < limit do
      local header, start = read_struct(bytes, at)
      at = start + math.max(0, header[3])
      table.insert(chunk.pages, { header = header, bytes = bytes:sub(start, at - 1) })
    end
  end
  return footer
end

-- Everything before the footer, whose chunks learn where they lie.
function M.body(footer)
  local parts, size = { "PAR1" }, 4
  for _, chunk in ipairs(M.chunks(footer)) do
    local start = size
    for _, page in ipairs(chunk.pages) do
      parts[#parts + 1] = M.thrift(page.header) .. page.bytes
      size = size + #parts[#parts]
    end
    chunk[3][7], chunk[3][9], chunk[3][11] = size - start, start, nil
  end
  return table.concat(parts)
end

-- The end of a file whose footer is these bytes.
function M.ending(footer_bytes)
  return footer_bytes .. string.pack("<I4", #footer_bytes) .. "PAR1"
end

function M.write(footer)
  return M.body(footer) .. M.ending(M.thrift(footer))
end

-- A data page of version 1. Its bytes begin with the levels, if the column has any.
function M.page(count, encoding, bytes, full_size)
  return { header = { 0, full_size or #bytes, #bytes, [5] = { count, encoding, 3, 3 } },
    bytes = bytes }
end

-- A file of one row group, with a list of pages for each column.
function M.file(schema, rows, columns, codec)
  local chunks = M.list({})
  for index, pages in ipairs(columns) do
    chunks[index] = { [3] = { [4] = codec or 0 }, pages = pages }
  end
  return M.write({ [2] = M.list(schema), [3] = rows, [4] = M.list({ { chunks, [3] = rows } }) })
end

return M
