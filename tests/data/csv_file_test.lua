local data = require("rille.data")
local json = require("rille.json")
local lu = require("luaunit")
local rows = require("tests.support.rows")
local support = require("tests.support")
local T = {}

local function read(text, options)
  return rows.all(support.temp_file(".csv", text), options)
end

local CLEAN = 'prompt,answer\n"Say ""a"", then\n\nb; c",007\n2 + 2?,\n'

function T.test_cells_are_text_or_null()
  local found, places = read(CLEAN)
  lu.assertEquals(json.encode(found),
    '[{"prompt":"Say \\"a\\", then\\n\\nb; c","answer":"007"},{"prompt":"2 + 2?","answer":null}]')
  lu.assertEquals({ places[1]:match(":.*"), places[2]:match(":.*") }, { ":2", ":5" })
end

function T.test_files_as_spreadsheets_save_them()
  local clean = data.open(support.temp_file(".csv", CLEAN)):fingerprint()
  local cell = '"Say ""a"", then\n\nb; c"'
  for _, text in ipairs({
    "\u{FEFF}" .. CLEAN:gsub("\n", "\r\n"),
    "sep=;\rprompt;answer\r" .. cell .. ";007\r2 + 2?;\r",
    '"prompt\n",answer\n' .. cell .. ",007\n2 + 2?,\n",
    "\n,\n" .. CLEAN .. ",\n \n",
    "prompt;answer\n" .. cell .. ";007\n2 + 2?;",
    "prompt\tanswer\n" .. cell .. "\t007\n2 + 2?\t\n",
    "sep=:\r\nprompt:answer\n" .. cell .. ":007\n2 + 2?:\n",
    "My questions,\n\n\"Made, by me\"\n" .. CLEAN,
    '"prompt","answer"\n' .. cell .. ',"007"\n"2 + 2?",""\n',
    "prompt, answer\n" .. cell .. ", 007\n2 + 2?, \n",
    ",prompt,answer,\n0," .. cell .. ",007,\n1,2 + 2?,,\n",
    CLEAN:gsub("007\n", "007\nprompt,answer\n") .. "",
  }) do
    lu.assertEquals(data.open(support.temp_file(".CSV", text)):fingerprint(), clean, text)
  end
end

function T.test_headers()
  local dataset = data.open(support.temp_file(".tsv", "Title\nQ\tANSWER\nq\ta\n"),
    { prompt_key = "q" })
  lu.assertEquals({ dataset:prompt(dataset:row(1)), dataset:answer(dataset:row(1)) }, { "q", "a" })
  lu.assertEquals(read("prompt\nOne, two\n"), { { prompt = "One, two" } })
  lu.assertEquals(read('Title\nprompt;"Level\r\n(1-5)"\r\n"a\rb";2\r\n'),
    { { prompt = "a\rb", ["Level\n(1-5)"] = "2" } })
  lu.assertEquals(read("a,b\ntext,1\n"), { { a = "text", b = "1" } })
end

function T.test_messages_in_a_cell()
  lu.assertEquals(read('prompt\n"[{""role"": ""user"", ""content"": ""a""}]"\n[1]'),
    { { prompt = { { role = "user", content = "a" } } }, { prompt = "[1]" } })
end

function T.test_what_is_ambiguous_is_refused()
  for text, cause in pairs({
    ["prompt,answer\nOne, two,3\n"] = ":2: the row has 3 cells, but the header on line 1 has 2",
    ["prompt,answer\nOne\ntwo,3\n"] = ":2: the row has 1 cell,",
    ['prompt,answer\na,1\n"b,2\nc,3\n'] = ":3: a quote opens a cell and is not closed",
    ['prompt,answer\n"a" b,1\n'] = ":2: text follows the quote that closes cell 1",
    ['"prompt,answer\na,1\n'] = ":1: a quote opens a cell",
    ["prompt,Prompt\na,b\n"] = ':1: two columns are named "Prompt"',
    ['prompt,"answer\na,1\n'] = ":1: a quote opens a cell",
    ["\xFF\xFEp\0\n\0"] = ":1: this is not text in UTF-8; save it as UTF-8",
    ["p\0\n\0"] = ":1: this is not text in UTF-8",
    ["prompt\ncaf\xE9\n"] = ":2: this is not text in UTF-8",
    ["prompt\n[{'role': 'user'}]\n"] = ':2: "prompt" holds messages as Python prints them',
    ["prompt,answer\na,1\nTotal:,1\n\n"] = ':3: the last row, "Total:", looks like a sum',
    ["PK\3\4"] = ": it is a workbook",
    ["prompt,answer\n"] = " has no rows",
  }) do
    support.raises(".csv" .. cause, read, text)
  end
end

return T
