local lu = require("luaunit")
local support = require("tests.support")
local templates = require("rille.cluster.templates")
local T = {}

local function read(text)
  return templates.read(support.temp_file(".txt", text))
end

function T.test_a_template_as_editors_save_it()
  lu.assertEquals(read('\u{FEFF}#!/usr/bin/env rille\r\nreturn { command = { "é" } }\r\n'),
    { command = { "é" } })
end

function T.test_characters_that_a_word_processor_puts_in_are_named()
  for _, text in ipairs({ "return { command = { “a” } }", "return\u{A0}{}" }) do
    support.raises("retype any curly quote or no-break space", read, text)
  end
end

return T
