local jinja = require("rille.text.jinja")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local text = require("tests.support.text")
local T = {}

local function render(source, variables)
  return jinja.compile(source, "t.jinja")(variables or {})
end

function T.test_the_language_matches_transformers()
  local cases = {}
  for line in io.lines(text.FIXTURES .. "jinja-cases.txt") do
    cases[#cases + 1] = line:gsub("⏎", "\n")
  end
  local conversation = json.read(text.FIXTURES .. "conversations.json")[1]
  local renderings, count = text.render_all(cases, { conversation }), 0
  for line in io.lines(text.FIXTURES .. "jinja-expected.jsonl") do
    count = count + 1
    lu.assertEquals(renderings[count][1], json.decode(line), cases[count])
  end
  lu.assertEquals(count, #cases)
end

function T.test_failures_name_the_template_the_line_and_the_cause()
  for source, message in pairs({
    ["a\n{{ 'b\n' }}\n{% call f() %}"] = "t.jinja:4: the tag 'call' is not supported",
    ["\n{% for a in b %}\n\n"] = "t.jinja:2: this block has no 'endfor'",
    ["{{ 1\n 2 }}"] = "t.jinja:2: expected '}}', but found '2'",
    ["{#\n#}{{ 1|wordwrap }}"] = "t.jinja:2: the filter 'wordwrap' is not supported",
    ["\n{{ a.b }}"] = "t.jinja:2: 'a' is undefined",
    ["{{ 'a'.zfill(2) }}"] = "t.jinja:1: this string has no 'zfill'",
    ["{{ 'a' + {}.content }}"] = "this dict has no 'content'",
    ["{{ 'a'.strip(1) }}"] = "the 'chars' of strip must be string, not integer",
    ["{% macro f() %}\n{{ raise_exception('50% off') }}{% endmacro %}\n{{ f() }}"] = ":2: 50% off",
    ["{{ 2 ** 64 }}"] = "beyond 64 bits",
    ["\n\xFF"] = "t.jinja:2: the template is not valid UTF-8",
  }) do
    support.raises(message, render, source)
  end
end

function T.test_a_template_saved_on_windows()
  lu.assertEquals(render("\u{FEFF}{% if true %}\r\na\r\n{{ 'b\r\n' }}{% endif %}\r\n"), "a\nb\n")
end

function T.test_a_template_sees_nothing_of_lua()
  local probes = "{{ os }}{{ _G }}{{ require }}{{ ''.rep }}{{ ''.__class__ }}{{ {}.__newindex }}"
    .. "{{ {}.key_order }}{{ [].kind }}{{ namespace().kind }}{{ range.x }}{{ none.__tostring }}"
  lu.assertEquals(render(probes), "")
  support.raises("given a function", render, "", { escape = { print } })
  support.raises("not valid UTF-8", render, "", { bytes = "\xFF" })
end

function T.test_a_template_cannot_change_its_input()
  local data = { list = { 1 }, dict = { a = 1 } }
  render("{% set n = namespace(dict) %}{% set n.a = 2 %}{{ list|reverse|list }}", data)
  lu.assertEquals(data, { list = { 1 }, dict = { a = 1 } })
end

local function repeated(start, count, step, last)
  local source = "{%% set n = namespace(a=%s) %%}{%% for i in range(%d) %%}"
    .. "{%% set n.a = %s %%}{%% endfor %%}{{ %s }}"
  return source:format(start, count, step, last or "1")
end

function T.test_work_is_bounded()
  for _, source in ipairs({
    "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    "{{ 'a' * 9223372036854775807 }}",
    "{{ [1, 2] * 9223372036854775807 }}",
    "{{ [1]|tojson(indent=9999999999) }}",
    "{{ ('a' * 999999).replace('a', 'b' * 999999) }}",
    "{{ ('a' * 999999 + 'b') in 'a' * 9999999 }}",
    repeated("'a'", 99, "n.a ~ n.a"),
    repeated("[1]", 99, "n.a + n.a"),
    repeated("[]", 99, "[n.a, n.a]", "n.a|tojson"),
  }) do
    support.raises("steps allowed", render, source)
  end
  support.raises("writes more than", render, "{{ 'abcdefgh' * 9000000 }}")
  support.raises("a name is longer than", render, "{{ " .. ("a"):rep(257) .. " }}")
  support.raises("longer than", render, (" "):rep((1 << 20) + 1))
end

function T.test_depth_is_bounded()
  for _, source in ipairs({
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{{ " .. ("("):rep(5000) .. " }}",
    "{{ " .. ("not "):rep(5000) .. " }}",
    "{{ 1" .. (" + 1"):rep(5000) .. " }}",
    ("{% if 1 %}"):rep(5000),
    repeated("[]", 5000, "[n.a]", "n.a"),
    repeated("[]", 5000, "[n.a]", "n.a == n.a"),
  }) do
    support.raises("nests deeper than", render, source)
  end
  local loop = {}
  loop.next = loop
  support.raises("nests deeper than", render, "", { loop = loop })
end

function T.test_a_bad_pinned_date_is_named()
  local code = "require('rille.text.jinja').compile('{{ strftime_now(\"\") }}', 't')({})"
  local result = support.rille({ support.temp_file(".lua", code) }, { SOURCE_DATE_EPOCH = "today" })
  lu.assertStrContains(result.stderr, "SOURCE_DATE_EPOCH must be the seconds since 1970")
end

return T
