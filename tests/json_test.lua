local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_a_document_is_written_back_as_it_was()
  local text = '{"z":[],"y":{},"x":null,"b":[1,2.0,false,{"":"é\\n\\u0000"}],"a":9007199254740993}'
  lu.assertEquals(json.encode(json.decode(text)), text)
  lu.assertIs(json.decode(text).x, json.null)
  lu.assertIs(json.decode("false"), false)
end

function T.test_floats_are_written_as_python_writes_them()
  local text = "[0.1,0.30000000000000004,0.3333333333333333,3.0,-0.0,1e-05,0.0001,1e+16,"
    .. "1000000000000000.0,1.2345678901234568e+16,5e-324,1.7976931348623157e+308]"
  lu.assertEquals(json.encode(json.decode(text)), text)
  lu.assertEquals(json.encode({ 0 / 0, math.huge, -math.huge }), "[null,null,null]")
end

function T.test_random_floats_keep_every_bit()
  math.randomseed(1)
  for _ = 1, 5000 do
    local x = string.unpack("d", string.pack("i8", math.random(0)))
    if x - x == 0 then
      lu.assertEquals(("%a"):format(json.decode(json.encode(x))), ("%a"):format(x))
    end
  end
end

function T.test_only_integers_beyond_64_bits_become_floats()
  local text = '[1000000000000000019884624838656,9223372036854775807,-9223372036854775808,'
    .. '9223372036854775808,"\\"99999999999999999999"]'
  lu.assertEquals(
    json.encode(json.decode(text)),
    '[1e+30,9223372036854775807,-9223372036854775808,9.223372036854776e+18,'
      .. '"\\"99999999999999999999"]'
  )
  support.raises("real number overflow", json.decode, "1e999")
end

function T.test_key_order()
  local first, second = json.decode('{"b":1,"a":2}'), json.decode('{"b":3,"a":4}')
  first.d, first.b = 5, nil
  first.c = 6
  lu.assertEquals({ json.keys(first), json.keys(second) }, { { "a", "d", "c" }, { "b", "a" } })
  local object = json.object({ y = 1, x = 2 })
  object.a = 3
  object.a = nil
  object.a = 4
  lu.assertEquals(json.encode(object), '{"x":2,"y":1,"a":4}')
  lu.assertEquals(json.encode(object, { sort_keys = true }), '{"a":4,"x":2,"y":1}')
end

function T.test_unmarked_tables()
  lu.assertEquals(json.encode({ {}, json.object(), { [2] = 1, a = 2 } }), '[[],{},{"2":1,"a":2}]')
  lu.assertFalse(json.is_array(json.null) or json.is_object(json.null) or json.is_array("a"))
end

function T.test_layouts()
  local value = { a = { 1, 2 }, b = {} }
  lu.assertEquals(json.encode(value, { spaced = true }), '{"a": [1, 2], "b": []}')
  lu.assertEquals(json.encode(value, { indent = 1 }), '{\n "a": [\n  1,\n  2\n ],\n "b": []\n}')
end

function T.test_invalid_utf8_is_replaced_as_the_unicode_standard_advises()
  local text = json.encode("a\xF1\x80\x80\xE1\x80\xC2b\x80c\x80\xBFd\xED\xA0\x80")
  lu.assertEquals(text:gsub("\u{FFFD}", "?"), '"a???b?c??d???"')
end

function T.test_unwritable_values_are_located()
  local loop = {}
  loop.next = { loop }
  support.raises("at next.1: a table contains itself", json.encode, loop)
  support.raises("at a.2: a function has no JSON form", json.encode, { a = { 1, print } })
  support.raises("the key 1.5 is not a string", json.encode, { [1.5] = 1 })
end

function T.test_bad_text_names_source_line_and_cause()
  support.raises("a.json: invalid JSON at line 2, column 1: ", json.decode, "[1,\n]", "a.json")
  support.raises("a.jsonl:7: invalid JSON at column 4: ", json.decode, "[1 2]", "a.jsonl:7")
  support.raises("duplicate object key", json.decode, '{"a":1,"a":2}')
  support.raises("deeper than 200", json.decode, ("["):rep(201) .. ("]"):rep(201))
  support.raises("maximum parsing depth", json.decode, ("["):rep(100000))
  support.raises("absent.json: No such file", json.read, "absent.json")
  support.raises("tests: Is a directory", json.read, "tests")
end

function T.test_a_file_saved_on_windows()
  lu.assertEquals(json.read(support.temp_file(".json", '\u{FEFF}{\r\n"a": 1}\r\n')), { a = 1 })
end

function T.test_keys_of_any_bytes_can_be_read_back()
  local text = json.encode({ ["\0"] = 1, ["\u{FFFD}"] = 2, ["\xfe"] = 3, ["\xff"] = 4 })
  for count, value in ipairs({ 2, 1, 3, 4 }) do
    lu.assertEquals(json.decode(text)[("\u{FFFD}"):rep(count)], value)
  end
end

return T
