local data = require("rille.data")
local host = require("rille.host.parquet")
local json = require("rille.json")
local lu = require("luaunit")
local parquet = require("tests.support.parquet")
local random = require("rille.random")
local rows = require("tests.support.rows")
local support = require("tests.support")
local T = {}

local FOLDER = "tests/fixtures/parquet/"
local FILES = { "snappy-1-dictionary", "zstd-2-overflow", "gzip-1-plain", "none-2-deltas" }

local function bytes_of(name)
  return support.read(FOLDER .. name .. ".parquet")
end

local function read(bytes)
  return rows.all(support.temp_file(".parquet", bytes))
end

-- A file with one column of int32, in pages that are lists of { repetition, definition, value }.
local function file_of(schema, row_count, pages, codec)
  local column = {}
  for index, entries in ipairs(pages) do
    local parts = { "", "", "" }
    for _, entry in ipairs(entries) do
      parts = { parts[1] .. "\2" .. string.char(entry[1]),
        parts[2] .. "\2" .. string.char(entry[2]),
        parts[3] .. (entry[3] and string.pack("<i4", entry[3]) or "") }
    end
    column[index] = parquet.page(#entries, 0, string.pack("<s4s4", parts[1], parts[2]) .. parts[3])
  end
  return parquet.file(schema, row_count, { column }, codec)
end

local ROOT, REPEATED = { [4] = "schema", [5] = 1 }, { 1, [3] = 2, [4] = "n" }

function T.test_rows_are_those_that_pyarrow_reads()
  for _, name in ipairs(FILES) do
    rows.assert_same(FOLDER .. name .. ".parquet", FOLDER .. "rows.jsonl")
  end
end

function T.test_the_fingerprint_follows_the_rows_alone()
  lu.assertEquals(data.open(FOLDER .. FILES[1] .. ".parquet"):fingerprint(),
    data.open(support.temp_file(".bin", bytes_of(FILES[3]))):fingerprint())
end

function T.test_a_row_may_go_on_through_further_pages()
  local pages = { { { 0, 1, 1 }, { 0, 1, 2 } }, { { 1, 1, 3 } }, { { 1, 1, 4 }, { 0, 0 } } }
  lu.assertEquals(json.encode(read(file_of({ ROOT, REPEATED }, 3, pages))),
    '[{"n":[1]},{"n":[2,3,4]},{"n":[]}]')
end

function T.test_older_lists_have_two_levels()
  local list = { [3] = 1, [4] = "l", [5] = 1, [6] = 3 }
  local pages = { { { 0, 2, 1 }, { 1, 2, 2 }, { 0, 1 }, { 0, 0 } } }
  lu.assertEquals(json.encode(read(file_of({ ROOT, list, REPEATED }, 3, pages))),
    '[{"l":[1,2]},{"l":[]},{"l":null}]')
end

function T.test_refusals_name_the_cause()
  local page, deep = { { { 0, 1, 1 } } }, { [102] = REPEATED }
  for depth = 1, 101 do
    deep[depth] = ROOT
  end
  local summed = bytes_of("zstd-2-overflow")
  for bytes, cause in pairs({
    ["a,b\n1,2\n"] = ".parquet: this is not a Parquet file",
    [summed:sub(1, -100)] = ".parquet: the file is damaged: its end is missing",
    ["PARE....PARE"] = "it is encrypted",
    ["version https://git-lfs.github.com/spec/v1\n"] = "run git lfs pull",
    [summed:gsub("\xB5/\xFD", "\xB5/?", 1)] = "does not match its checksum",
    [file_of({ ROOT, REPEATED }, 2, page)] = ", row 2: the file is damaged: a column has too few",
    [file_of({ ROOT, REPEATED }, 1, { { { 1, 1, 1 }, { 0, 1, 2 } } })] = "begins within a row",
    [file_of({ ROOT, REPEATED }, 1, page, 3)] = "compressed with LZO",
    [file_of({ ROOT, REPEATED }, 1, page, 1)] = "the compressed bytes are damaged",
    [file_of(deep, 1, page)] = "nest deeper than 100 levels",
  }) do
    support.raises(cause, read, bytes)
  end
end

function T.test_a_row_past_the_limit_is_refused()
  local file = require("rille.data.file").open(FOLDER .. FILES[1] .. ".parquet")
  file.MAX_ROW_BYTES = 3
  local source = require("rille.data.parquet").open(file)
  support.raises(", row 1: a row is over the limit of 3 bytes", source.row, source, 1)
end

function T.test_the_pages_of_all_columns_share_one_limit()
  local Column = require("rille.data.parquet.column")
  local most, page = Column.MAX_HELD_BYTES, parquet.page(1, 0, ("1234"):rep(100))
  local _ <close> = setmetatable({}, { __close = function() Column.MAX_HELD_BYTES = most end })
  Column.MAX_HELD_BYTES = 600
  lu.assertEquals(#read(parquet.file({ ROOT, { 1, [4] = "a" } }, 3, { { page, page, page } })), 3)
  support.raises("together over the limit of 600 bytes", read, parquet.file(
    { { [4] = "schema", [5] = 2 }, { 1, [4] = "a" }, { 1, [4] = "b" } }, 1, { { page }, { page } }))
end

function T.test_a_second_dictionary_is_refused()
  local function dictionary(value)
    return { header = { 2, 4, 4, [7] = { 1 } }, bytes = string.pack("<i4", value) }
  end
  local page = parquet.page(1, 8, "\0\2")
  support.raises(", row 2: the file is damaged: a dictionary is not its column's first page", read,
    parquet.file({ ROOT, { 1, [4] = "n" } }, 2, { { dictionary(1), page, dictionary(2), page } }))
end

function T.test_a_key_that_is_no_text_makes_no_object()
  local function column(bytes)
    return { parquet.page(1, 0, string.pack("<s4s4", "\2\0", "\2\1") .. bytes) }
  end
  local schema = { ROOT, { [4] = "m", [5] = 1, [6] = 1 }, { [3] = 2, [4] = "pair", [5] = 2 },
    { 5, [3] = 0, [4] = "key", [6] = 0 }, { 1, [4] = "value" } }
  lu.assertEquals(json.encode(read(parquet.file(schema, 1,
    { column(string.pack("<d", 0 / 0)), column("\7\0\0\0") }))), '[{"m":[[null,7]]}]')
end

function T.test_decoders_stay_within_random_bytes()
  local stream, decoded = random.stream(8), 0
  for _ = 1, 3000 do
    local count, bytes = stream:integer(0, 40), ""
    for _ = 1, stream:integer(0, 60) do
      bytes = bytes .. string.char(stream:integer(0, (1 << stream:integer(0, 8)) - 1))
    end
    for _, result in pairs({ host.runs(bytes, count, stream:integer(0, 32), 1 << 31, 4) or nil,
      host.deltas("\x20\x04" .. string.char(count) .. bytes, count, 4) or nil,
      host.offsets(bytes, count) or nil }) do
      lu.assertEquals(#result, 4 * count)
      decoded = decoded + 1
    end
  end
  lu.assertTrue(decoded > 500)
end

function T.test_real_files_hold_gsm8k()
  local plain = data.open(support.real_data("gsm8k/test.jsonl"))
  for _, name in ipairs({ "gsm8k_test", "gsm8k_test_tools" }) do
    local dataset = data.open(support.real_data("parquet/" .. name .. ".parquet"))
    lu.assertEquals(#dataset, 1319)
    for index = 1, #dataset, 7 do
      local row, expected = dataset:row(index), plain:row(index)
      local prompt = dataset:prompt(row)
      lu.assertStrContains(prompt[#prompt].content, expected.question)
      lu.assertEquals(dataset:answer(row), (expected.answer:match("#### (.*)"):gsub(",", "")))
    end
  end
end

return T
