local lu = require("luaunit")
local terminal = require("rille.terminal")
local T = {}

function T.test_plain_shows_what_a_terminal_would_act_on()
  lu.assertEquals(terminal.plain("a\27[2J\r\n\7é"), "a\\x1b[2J\\r\\n\\x07é")
  lu.assertEquals(terminal.plain("\u{9b}1\x9b2\u{202e}"), "\\xc2\\x9b1\\x9b2\\xe2\\x80\\xae")
  lu.assertEquals(terminal.plain_lines("a\n\tb\r\0"), "a\n\tb\\r\\x00")
end

function T.test_shorten_counts_characters()
  lu.assertEquals(terminal.shorten("éééééé", 6), "éééééé")
  lu.assertEquals(terminal.shorten("ééééééé", 6), "ééé...")
end

function T.test_durations()
  local texts = { [0.421] = "0.42s", [42] = "42s", [59.7] = "1m00s", [7800] = "2h10m" }
  for seconds, text in pairs(texts) do
    lu.assertEquals(terminal.duration(seconds), text)
  end
end

return T
