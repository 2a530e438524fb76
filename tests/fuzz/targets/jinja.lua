-- Templates from a grammar that gives every filter, test, method and operator any kind of value.
local documents = require("tests.fuzz.documents")
local jinja = require("rille.text.jinja")
local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local methods = require("rille.text.jinja.methods")
local mutations = require("tests.fuzz.mutations")
local text = require("tests.support.text")

local pick, words = mutations.pick, documents.words
-- With few steps, a case that takes long has done work that it did not pay for.
local STEPS = 30000

local VALUES = words([==[0 1 2 -1 3 40 999 99999 9223372036854775807 (-9223372036854775807-1) 0.1
  -0.0 1e308 1e999 (1e999-1e999) true false none x y n.a loop missing messages messages[0] n f range
  '' 'a' 'é😀ß' '\x00' '\n\x20a\r\n' '%s' '%d%%' '{}{0}{a}' 'a.0' '0' '1e9' 'role' 'value' '%-d%'
  [] [1,2] ['b','A'] [[1],[1e999-1e999],[0],[2]] [(1,2)] [none,false] () (1,) ('a','b') {}
  {'a':1,2:[]} ('ab'*999) range(999) [0.1,'a']|reverse ''.join]==])
local RULES = {
  value = VALUES,
  name = words("x y loop f range"),
  filter = json.keys(require("rille.text.jinja.filters")),
  test = json.keys(require("rille.text.jinja.tests")),
  global = json.keys(require("rille.text.jinja.globals")),
  operator = json.keys(require("rille.text.jinja.operators")),
  method = json.keys(require("rille.tables").merged(methods.string, methods.dict, methods.list)),
  field = words("cycle index previtem nextitem kind name owner key_order __index rep a role"),
  keyword = words([[attribute default reverse indent separators sort_keys ensure_ascii width first
    blank by start case_sensitive count chars sep maxsplit value self d]]),
  argument = { "<e>", "<value>", "<value>", "'<filter>'", "'<test>'" },
  arguments = { "", "", "<argument>", "<argument>", "<argument>, <argument>", "<keyword>=<e>",
    "<argument>, <argument>, <argument>", "<argument>, <keyword>=<e>", "*<value>", "**<value>" },
  e = { "<value>", "<value>", "<value>", "<value>", "<value>", "<value>", "<value>", "<value>",
    "(<e>|<filter>(<arguments>))", "(<e>|<filter>(<arguments>))", "(<e>|<filter>)",
    "(<e> is <test>(<arguments>))", "(<e>).<method>(<arguments>)", "(<e>).<field>",
    "<global>(<arguments>)", "<name>(<arguments>)", "loop.cycle(<arguments>)",
    "(<e> <operator> <e>)", "(<e> and <e> or not <e>)", "(-<e>)", "(<e> if <e>)", "(<e>)[<e>]",
    "(<e>)[<value>:<value>:<value>]", "(<e>)[<value>:]", "[<e>, <e>]", "{<e>: <e>}" },
  s = { "{{ <e> }}", "{{ <e> }}", "{{- <e>|<filter>(<arguments>)|list -}}",
    "{% set <name> = <e> %}", "{% set x, y = <e> %}", "{% set n.a = <e> %}",
    "{% if <e> %}<s>{% else %} {% endif %}",
    "{% for x in <e> %}<s>{% endfor %}", "{% for i in range(40) %}{% set n.a = <e> %}{% endfor %}",
    "{% for x, y in <e> if <e> %}{% continue %}{% else %}<s>{% endfor %}",
    "{% macro f(x, y=<e>) %}<s>{% endmacro %}<s>", "{% set y | <filter> %}<s>{% endset %}",
    "{% filter <filter>(<arguments>) %}<s>{% endfilter %}" },
}

local function expand(rule, depth, random)
  local choice = pick(RULES[rule == "e" and depth > 4 and "value" or rule], random)
  return (choice:gsub("<(%a+)>", function(inner) return expand(inner, depth + 1, random) end))
end

local START = "{% set n = namespace(a=[1]) %}{% set x, y = 'a b', [2, 1] %}"

local function mutate(input, random)
  local way = random(6)
  if way <= 3 then -- a template ends at its first failure, so new ones get furthest
    return START .. expand("s", random(0, 3), random)
  elseif way == 4 then
    return input .. expand("s", 0, random)
  end
  local at, after = input:match("()[%w_']+()", random(#input + 1))
  return input:sub(1, (at or 1) - 1) .. expand(way == 5 and "e" or "value", 3, random)
    .. input:sub(after or 1)
end

local MESSAGES = json.decode('[{"role": "user", "content": "Hi"}, {"role": "tool", "n": [1.5]}]')

local function read(input)
  local render, usual = jinja.compile(input, "fuzz.jinja"), limits.MAX_STEPS
  local _ <close> = require("rille.cleanup")(function() limits.MAX_STEPS = usual end)
  limits.MAX_STEPS = STEPS
  assert(utf8.len(render({ messages = MESSAGES })), "the text is not UTF-8")
end

return {
  seeds = function()
    local seeds = {}
    for line in io.lines(text.FIXTURES .. "jinja-cases.txt") do
      seeds[#seeds + 1] = line:gsub("⏎", "\n")
    end
    return seeds
  end,
  words = words("{{ }} {%- -%} {# #} {%raw%} {%endraw%} {%break%} ( [ ' \\ \\U0010ffff | * ** not"),
  mutate = mutate, read = read, quick_cases = 600,
}
