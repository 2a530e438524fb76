local limits = require("tests.support.limits")
local lu = require("luaunit")
local parquet = require("tests.support.parquet")
local support = require("tests.support")
local T = {}

local READ = "local rows = require('rille.data').open((...)) return #rows, #rows:row(#rows).n"
local INT32, BYTES, REQUIRED, REPEATED, PLAIN, DICTIONARY, ZSTD = 1, 6, 0, 2, 0, 8, 6

local function root(children)
  return { [4] = "schema", [5] = children or 1 }
end

local function leaf(kind, repetition, name)
  return { kind, [3] = repetition, [4] = name or "n" }
end

local function run(count, value)
  return parquet.varint(count << 1) .. string.char(value)
end

-- The levels of one row that is a list of `count` values.
local function one_list(count, definition)
  return string.pack("<s4s4", run(1, 0) .. run(count - 1, 1), run(count, definition))
end

local function refused(part, bytes)
  limits.refused(part, READ, support.temp_file(".parquet", bytes))
end

local function one_page(page, codec, rows)
  return parquet.file({ root(), leaf(INT32, REQUIRED) }, rows or 1, { { page } }, codec)
end

function T.test_a_footer_that_is_long_or_deep()
  local path = support.temp_file(".parquet", "PAR1")
  local file = assert(io.open(path, "r+b"))
  file:seek("set", 1 << 29)
  file:write(string.pack("<I4", (1 << 28) + 1), "PAR1"):close()
  limits.refused("its footer is over the limit of 268435456 bytes", READ, path)
  refused("its metadata cannot be decoded", "PAR1" .. parquet.ending(("\xFC"):rep(1 << 20)))
  refused("its footer is cut short",
    "PAR1" .. parquet.ending("\x29\xFC" .. parquet.varint(1 << 60)))
end

function T.test_more_rows_than_a_file_of_its_size_may_have()
  refused("more rows than the limit of 16777216",
    one_page(parquet.page(1, PLAIN, "1234"), 0, 1 << 40))
end

function T.test_a_page_that_claims_too_much()
  refused("a page is over the limit", one_page(parquet.page(1 << 27, PLAIN, "1234")))
  refused("a page is over the limit", one_page(parquet.page(1, PLAIN, "1234", 1 << 31), ZSTD))
  for _, codec in ipairs({ 1, 2, ZSTD, 7 }) do
    refused("too short for the size", one_page(parquet.page(1, PLAIN, "1234", 1 << 30), codec))
  end
end

function T.test_a_page_is_decompressed_no_further_than_its_claim()
  local function zeros(blocks) -- of 128 KiB each
    return "\x28\xB5\x2F\xFD\0\x58" .. ("\2\0\x10\0"):rep(blocks - 1) .. "\3\0\x10\0"
  end
  limits.accepted("require('rille.data').open((...)):row(1)",
    support.temp_file(".parquet", one_page(parquet.page(1, PLAIN, zeros(2), 1 << 18), ZSTD)))
  refused("bytes are damaged", one_page(parquet.page(1, PLAIN, zeros(1 << 16), 1 << 18), ZSTD))
end

function T.test_a_row_of_too_many_values()
  local count = (1 << 24) + 1
  local dictionary = { header = { 2, 4, 4, [7] = { 1 } }, bytes = "1234" }
  local function list_under(schema, size)
    schema[#schema + 1] = leaf(INT32, REPEATED)
    return parquet.file(schema, 1, { { dictionary,
      parquet.page(size, DICTIONARY, one_list(size, 1) .. "\0" .. parquet.varint(size << 1)) } })
  end
  refused("over the limit of 16777216 values in one column", list_under({ root() }, count))
  local deep = { root() }
  for depth = 2, 100 do
    deep[depth] = root()
  end
  refused("each counted at every level", list_under(deep, 1 << 20))
end

function T.test_row_groups_cannot_share_their_bytes()
  local footer = parquet.parse(one_page(parquet.page(1, PLAIN, ("1234"):rep(1000))))
  local body = parquet.body(footer)
  footer[4][2], footer[3] = footer[4][1], 2
  refused("its columns overlap", body .. parquet.ending(parquet.thrift(footer)))
end

function T.test_many_pages_and_many_columns_take_linear_time()
  local pages, schema, columns, count = {}, { root(5000) }, {}, 5000
  for index = 1, count do
    pages[index] = parquet.page(1, PLAIN, string.pack("<s4", "ab"))
    schema[index + 1] = leaf(BYTES, REQUIRED, index == 1 and "n" or tostring(index))
    columns[index] = { pages[index] }
  end
  lu.assertEquals(limits.accepted(READ, support.temp_file(".parquet",
    parquet.file({ root(), schema[2] }, count, { pages }))), "5000\t2")
  lu.assertEquals(limits.accepted(READ,
    support.temp_file(".parquet", parquet.file(schema, 1, columns))), "1\t2")
end

return T
