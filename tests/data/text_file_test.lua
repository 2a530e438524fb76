local data = require("rille.data")
local lu = require("luaunit")
local rows = require("tests.support.rows")
local support = require("tests.support")
local T = {}

function T.test_each_line_is_a_prompt_or_a_text_to_learn()
  local path = support.temp_file(".txt", "\u{FEFF}[Intro] a \r\n\r\n  b")
  lu.assertEquals(rows.all(path), { { text = "[Intro] a" }, { text = "  b" } })
  local dataset = data.open(path)
  lu.assertEquals(dataset:prompt(dataset:row(2)), "  b")
  lu.assertEquals(dataset:conversation(dataset:row(2)), { text = "  b" })
end

function T.test_every_line_end_gives_the_same_rows_at_the_same_lines()
  for suffix, lines in pairs({ [".txt"] = { "é", "", "b", "c" },
    [".csv"] = { "text", "é", "b", '"c"' },
    [".jsonl"] = { '{"text": "é"}', " ", '{"text": "b"}', '{"text": "c"}' } }) do
    for _, line_end in ipairs({ "\n", "\r\n", "\r", "\r\r\n" }) do
      for _, last in ipairs({ "", line_end, line_end:rep(2) }) do
        local found, places =
          rows.all(support.temp_file(suffix, "\u{FEFF}" .. table.concat(lines, line_end) .. last))
        lu.assertEquals(found, { { text = "é" }, { text = "b" }, { text = "c" } })
        lu.assertEquals(places[3]:match(":.*"), ":4")
      end
    end
  end
end

function T.test_json_is_read_whatever_the_name()
  lu.assertEquals(rows.all(support.temp_file(".txt", '{"prompt": "a"}')), { { prompt = "a" } })
end

return T
