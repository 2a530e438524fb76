local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local yaml = require("rille.yaml")
local T = {}

local function decode(text)
  return yaml.value(yaml.parse(text, "a.yaml"))
end

function T.test_only_booleans_null_and_decimal_numbers_are_special()
  local value =
    decode("[1e-6, 010, -.5, TRUE, ~, no, 1:30, 0x10, 1e-6x, '7', !!str 7, .inf, 1e999]")
  lu.assertEquals(json.encode(value),
    '[1e-06,10,-0.5,true,null,"no","1:30","0x10","1e-6x","7","7",".inf","1e999"]')
end

function T.test_a_file_as_windows_saves_it_reads_the_same()
  local text = "\xef\xbb\xbf---\r\nb: 1\r\n\r\na: |\r\n  x\r\n  y\r\n---\r\n"
  lu.assertEquals(json.encode(decode(text)), '{"b":1,"a":"x\\ny\\n"}')
  lu.assertIs(decode("# nothing\n"), json.null)
end

function T.test_own_keys_beat_merged_ones_and_earlier_sources_beat_later()
  local value = decode("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
  lu.assertEquals(json.encode(value.c), '{"x":3,"y":1,"z":2}')
end

function T.test_faults_name_their_line()
  support.raises("a.yaml:3: the key a is already on line 1", decode, "a: 1\nb: 2\na: 3")
  support.raises("a.yaml:2: not valid YAML", decode, "a:\n\tb: 2")
  support.raises("a.yaml:2: not valid YAML: invalid", decode, "a: 1\nb: caf\xe9 x\n")
  support.raises("a.yaml:1: no anchor &a", decode, "&a [*a]")
  support.raises("a.yaml:1: the tag !x is not supported", decode, "a: !x 1")
  support.raises("a.yaml:3: a second document", decode, "a: 1\n---\nb: 2")
  support.raises("a.yaml:1: a key must be text", decode, "[a]: 1")
end

function T.test_nesting_and_expansion_are_bounded()
  support.raises("deeper than 64", decode, ("["):rep(1e6))
  local wide, deep = { "a0: &a0 x" }, { "a0: &a0 x" }
  for i = 1, 70 do
    wide[i + 1] = ("a%d: &a%d [%s]"):format(i, i, ("*a" .. i - 1):rep(9, ", "))
    deep[i + 1] = ("a%d: &a%d [*a%d]"):format(i, i, i - 1)
  end
  support.raises("too large", decode, table.concat(wide, "\n"))
  support.raises("deeper than 64", decode, table.concat(deep, "\n"))
  support.raises("at most 4 MiB", yaml.read, support.temp_file(".yaml", ("#"):rep(5 << 20)))
end

function T.test_what_is_written_reads_back_exactly()
  local values = { 1 / 3, 1e-6, 1e22, 3.0, math.mininteger, true, json.null, "", "null", "no",
    "1e5", "a: b #c", " x ", "\0\t\r\n\"\\\127", "é\u{85}\u{2028}\u{feff}\u{ffff}😀", "<<",
      "a/b-c.d",
    { "x", { 1 } }, json.object(), { ["a b"] = false, ["<<"] = 1 } }
  for _, value in ipairs(values) do
    lu.assertEquals(json.encode(decode("key: " .. yaml.encode(value)).key), json.encode(value))
  end
  lu.assertEquals({ yaml.encode(1e-6), yaml.encode("no") }, { "1.0e-06", '"no"' })
end

function T.test_causes_that_cannot_be_seen_are_named()
  for text, cause in pairs({ ["a:\r\n\tb: 2"] = "line 2 is indented with a tab",
    ["x: 1\na:\u{A0}1\nb: 2"] = "line 2 has a no-break space",
    ["a:\n\u{A0}\u{A0}b: 1"] = ":2: the line is indented with no-break spaces",
    ["```yaml\na: 1\n```"] = "line 1 is a fence", ['a: "C:\\data"'] = "use single ones" }) do
    support.raises(cause, decode, text)
  end
end

return T
