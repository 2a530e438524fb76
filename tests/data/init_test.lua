local data = require("rille.data")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function open(text, options)
  return data.open(support.temp_file(".jsonl", text), options)
end

local function first_prompt(text, options)
  local dataset = open(text, options)
  return dataset:prompt(dataset:row(1))
end

function T.test_usual_columns_need_no_flag()
  lu.assertEquals(first_prompt('{"question": "q", "prompt": "p"}'), "p")
  lu.assertEquals(first_prompt('{"prompt": null, "problem": "x", "question": "q"}'), "q")
  lu.assertEquals(first_prompt('{"Problem": "x"}'), "x")
  lu.assertEquals(first_prompt('{"prompt": "p", "text": "t"}', { prompt_key = "text" }), "t")
end

function T.test_a_missing_column_lists_those_that_are_there()
  support.raises('.jsonl:2: no column "prompt" or "question" or "problem"; the row has text, '
    .. "prompt (null) (choose one with --prompt-key)", first_prompt,
    '\n{"text": 1, "prompt": null}')
  support.raises('no column "txt"; the row has text', first_prompt, '{"text": "a"}',
    { prompt_key = "txt" })
end

function T.test_other_columns_can_be_read_without_a_prompt()
  local dataset = open('{"completion": "c", "done": false}')
  local row = dataset:row(1)
  lu.assertEquals(dataset:column(row, "completion"), "c")
  lu.assertEquals(dataset:column(row, "done"), false)
  support.raises(':1: no column "ids"; the row has completion, done', dataset.column, dataset, row,
    "ids")
end

function T.test_an_answer_is_optional_unless_its_column_is_named()
  local text = '{"answer": 3, "gold": "x"}\n{"prompt": "p"}'
  local plain, named = open(text), open(text, { answer_key = "gold" })
  lu.assertEquals({ plain:answer(plain:row(1)), named:answer(named:row(1)) }, { 3, "x" })
  lu.assertNil(plain:answer(plain:row(2)))
  support.raises(':2: no column "gold"', named.answer, named, named:row(2))
end

function T.test_messages_are_checked()
  local turns = '[{"role":"user","content":"a"},{"role":"assistant","tool_calls":[]}]'
  lu.assertEquals(json.encode(first_prompt('{"prompt":' .. turns .. "}")), turns)
  for prompt, cause in pairs({
    ["7"] = '"prompt" must be a string or a list',
    ["[]"] = '"prompt" must be a string or a list',
    ['{"role": "user", "content": "a"}'] = '"prompt" must be a string or a list',
    ['["a"]'] = 'message 1 of "prompt" is not an object',
    ['[{"from": "human"}]'] = 'message 1 of "prompt" has no string under "role"',
    ['[{"role": "user", "content": 1}]'] = 'message 1 of "prompt" has no string under "content"',
  }) do
    support.raises(":1: " .. cause, first_prompt, '{"prompt": ' .. prompt .. "}")
  end
end

function T.test_check_finds_a_bad_row_that_was_not_yet_read()
  local dataset, seen = open('{"n": 1}\n{"n": 2}\n{"n": }\n'), {}
  support.raises(":3: invalid JSON", dataset.check, dataset, function(row, where)
    seen[#seen + 1] = row.n .. where:match(":%d+$")
  end)
  lu.assertEquals(seen, { "1:1", "2:2" })
end

function T.test_limit_keeps_the_first_rows_and_reads_no_further()
  lu.assertEquals(#open('{}\n{}\nnot JSON', { limit = 2 }), 2)
  lu.assertEquals(#open('[{}, {}, 5', { limit = 2 }), 2)
  lu.assertEquals(#open("{}", { limit = 5 }), 1)
  local task = data.open("arithmetic", { limit = 3 })
  support.raises("has rows 1 to 3, not 4", task.row, task, 4)
  support.raises("1 or more, not 0", open, "{}", { limit = 0 })
end

function T.test_dropped_rows_leave_the_rest_their_places()
  local dataset = open('{"n": 1}\n{"n": 2}\n{"n": 3}')
  lu.assertEquals(dataset:drop("they are odd", function(row) return row.n % 2 == 1 end), 2)
  lu.assertEquals({ #dataset, dataset:row(1).n, dataset:where(1):match(":%d+$") }, { 1, 2, ":2" })
  lu.assertEquals(dataset:fingerprint(), open('{"n": 2}'):fingerprint())
  support.raises("its 1 row is left out: too long", dataset.drop, dataset, "too long", tostring)
end

function T.test_the_fingerprint_follows_the_rows_alone()
  local clean = open('{"a": 1}\n{"a": 2}\n'):fingerprint()
  lu.assertEquals(open('\u{FEFF}{"a": 1}\r\n\r\n{"a": 2}'):fingerprint(), clean)
  lu.assertNotEquals(open('{"a": 1}\n{"a": 3}\n'):fingerprint(), clean)
  lu.assertNotEquals(open('{"a": 2}\n{"a": 1}\n'):fingerprint(), clean)
  lu.assertNotEquals(open('{"a": 1}\n{"a": 2}\n', { limit = 1 }):fingerprint(), clean)
end

-- Checkpoints hold these.
function T.test_fingerprints_and_orders_never_change()
  local lines = '{"prompt": "é", "n": 1}\r\n\n  {"a":12345}  \n{"a":"1234567890123456789012"}'
  lu.assertEquals(open(lines):fingerprint(), "03b0e0a468719da8")
  lu.assertEquals(open('[{"a":\r\n 1},\r\n{"b": "x"}]'):fingerprint(), "54bcb0d8512f2ebb")
  local task = data.open("arithmetic")
  lu.assertEquals(task:fingerprint(), "fb7c0faa36b28f63")
  lu.assertEquals(require("rille.data.cursor").new(task):take(6), { 6, 25, 19, 33, 39, 40 })
end

function T.test_what_is_neither_file_nor_task_is_named()
  support.raises("arithmetik: no such file", data.open, "arithmetik")
  support.raises("(arithmetic, multiplication, subtraction)", data.open, "no/such.jsonl")
  support.raises("host/text has no JSON, JSON Lines, Parquet, CSV or text", data.open, "host/text")
  support.raises("has no rows", open, " \n")
  support.raises("has no rows", open, "[]")
end

return T
