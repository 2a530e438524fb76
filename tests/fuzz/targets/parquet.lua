-- The seeds are single columns of pyarrow's files, compressed and not. A change goes into a page's
-- bytes, its header or the footer, and the sizes and offsets around it are made true again.
local File = require("rille.data.file")
local Parquet = require("rille.data.parquet")
local host = require("rille.host.parquet")
local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local parquet = require("tests.support.parquet")
local support = require("tests.support")

local FILES = { "snappy-1-dictionary", "zstd-2-overflow", "gzip-1-plain", "none-2-deltas" }
local CODECS, ROWS_READ, pick = { "snappy", "gzip", [6] = "zstd" }, 80, mutations.pick

local function set_bytes(page, bytes)
  page.bytes, page.header[2], page.header[3], page.header[4] = bytes, #bytes, #bytes, nil
end

local function decompress(chunk)
  for _, page in ipairs(CODECS[chunk[3][4]] and chunk.pages or {}) do
    local version_2 = page.header[8]
    local levels = version_2 and version_2[5] + version_2[6] or 0
    local rest, size = page.bytes:sub(levels + 1), page.header[2] - levels
    set_bytes(page, page.bytes:sub(1, levels) .. (version_2 and version_2[7] == false and rest
      or host.decompress(rest, CODECS[chunk[3][4]], size)))
  end
  chunk[3][4] = 0
end

-- A footer for each child of the schema's root.
local function columns_of(whole)
  local footers, elements, at, leaves = {}, whole[2], 2, 0
  while elements[at] do
    local schema, first, missing = parquet.list({ { [4] = "schema", [5] = 1 } }), leaves + 1, 1
    while missing > 0 do
      schema[#schema + 1], missing = elements[at], missing - 1 + (elements[at][5] or 0)
      leaves, at = leaves + (elements[at][5] and 0 or 1), at + 1
    end
    local groups = parquet.list({})
    for index, group in ipairs(whole[4]) do
      groups[index] = { table.move(group[1], first, leaves, 1, parquet.list({})), [3] = group[3] }
    end
    footers[#footers + 1] = { [2] = schema, [3] = whole[3], [4] = groups }
  end
  return footers
end

local function seeds()
  local files = {}
  for _, name in ipairs(FILES) do
    local whole = parquet.parse(support.read("tests/fixtures/parquet/" .. name .. ".parquet"))
    for index, footer in ipairs(columns_of(whole)) do
      for _, chunk in ipairs(parquet.chunks(footer)) do
        chunk[3] = { [4] = chunk[3][4] }
        if index % 8 ~= 0 then
          decompress(chunk)
        end
      end
      files[#files + 1] = parquet.write(footer)
    end
  end
  return files
end

local function change_field(struct, random)
  local id = random(6) > 1 and next(struct) and pick(json.keys(struct), random)
  id = math.type(id) and id or random(struct.is_list and #struct + 1 or 15)
  local old = struct[id]
  if type(old) == "table" and random(8) > 1 then
    change_field(old, random)
  elseif struct.is_list then
    table.insert(struct, random(2) == 1 and table.remove(struct, id) or old)
  elseif math.type(old) or old == nil then
    struct[id] = random(2) == 1 and random(0, 21) or mutations.integer(old or 0, random)
  else
    struct[id] = ({ {}, true, false, "", { [random(15)] = {} } })[random(6)]
  end
end

local function change(input, random)
  local footer, kind = parquet.parse(input), random(10)
  local pages = pick(parquet.chunks(footer), random).pages
  local page = pick(pages, random)
  if kind <= 4 then
    set_bytes(page, mutations.apply(page.bytes, random))
  elseif kind <= 6 then
    change_field(kind == 5 and page.header or page.header[5] or page.header[8], random)
  elseif kind == 7 then
    table.insert(pages, random(#pages), random(2) == 1 and page or table.remove(pages))
  end
  local body = parquet.body(footer)
  if kind >= 8 then
    change_field(kind == 8 and footer or footer[2], random)
  end
  return body .. parquet.ending(parquet.thrift(footer))
end

return {
  seeds = seeds,
  words = { "PAR1", "PARE", "\0", "\xFF\xFF\xFF\xFF\x07", "\x19\xFC", "\x1C", "\x1B" },
  mutate = function(input, random)
    local is_whole, changed = pcall(change, input, random)
    return is_whole and changed or nil
  end,
  read = function(_, path)
    local file = File.open(path)
    local _ <close> = setmetatable({}, { __close = function() file:release() end })
    local source, in_order = Parquet.open(file), {}
    for index = 1, math.min(source.count, ROWS_READ) do
      in_order[index] = source:digested(index)
    end
    for index = source.count, 1, -(source.count // 4 + 1) do
      local row = source:digested(index)
      assert(row == (in_order[index] or row), "a row depends on the order of reading")
    end
  end,
}
