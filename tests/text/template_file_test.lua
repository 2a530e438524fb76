local lu = require("luaunit")
local support = require("tests.support")
local template_file = require("rille.text.template_file")
local T = {}

local function read(suffix, text)
  return template_file(support.temp_file(suffix, text))
end

function T.test_a_template_as_windows_saves_it_and_inside_json()
  lu.assertEquals(read(".jinja", "\u{FEFF}{{ a }}\r\n"), "{{ a }}\n")
  lu.assertEquals(read(".JSON", '\u{FEFF}{\r\n "chat_template": "{{ \\"a\\" }}\\n"}'),
    '{{ "a" }}\n')
end

function T.test_what_would_make_all_prompts_alike_is_refused()
  support.raises("is no Jinja template", read, ".txt", "User: {prompt}")
  support.raises("is no Jinja template", read, ".jinja", "")
  support.raises("has no text under chat_template", read, ".json", '{"a": "{{ a }}"}')
  support.raises("is not text in UTF-8", read, ".jinja", "{\0{\0")
end

return T
