local live = require("tests.support.live")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function piped(text)
  local repl <close> = live.start({})
  repl:send(text)
  return { repl:finish(), repl:log() }
end

function T.test_piped_lines_print_their_values_and_keep_their_locals()
  lu.assertEquals(piped([[
local count, limit <const> = 1, 10
local function bump() count = count + 1 end
bump()
count, limit
count = 5; bump()
local hidden = 7 return hidden + count -- return
hidden
do local inner = 1 end
inner, _G.count
for i = 1,
  2 do print(i) end
1 +
2]]), { 0, "2\t10\n13\n7\nnil\tnil\n1\n2\n3\n" })
end

function T.test_piped_code_goes_on_after_an_error_but_fails()
  lu.assertEquals(piped("\xef\xbb\xbferror('no')\r\n\r\nx = = 1\r\n3\r\nif x then"), { 1,
    "error: repl:1: no\nerror: repl:1: unexpected symbol near '='\n3\n"
    .. "error: repl:2: 'end' expected (to close 'if' at line 1) near <eof>\n" })
  lu.assertEquals(piped("exit\nprint(1)"), { 0, "" })
end

function T.test_editing_completion_and_history_on_a_terminal()
  local state = support.temp_path()
  do
    local screen <close> = live.terminal({}, state)
    screen:await("rille>")
    screen:type("#'é' + 1")
    screen:press("Left", "Left", "Left", "Left", "Left", "BSpace")
    screen:enter("中", "\n4\nrille>")
    screen:enter("local apples = { pear = 1,", ".....>")
    screen:enter("peach = 2 }", "}\nrille>")
    screen:type("app\t.p\t")
    screen:await("rille> apples.pea")
    screen:type("\t")
    screen:await("peach  pear\nrille> apples.pea")
    screen:enter("c\t", "apples.peach\n2\nrille>")
    screen:type("rille.ones({ 2 }):su")
    screen:press("C-c")
    screen:await(":su\nrille>")
    screen:enter("6 * 7", "42\nrille>")
    screen:press("C-d")
    screen:await("exit 0")
  end
  local screen <close> = live.terminal({}, state)
  screen:await("rille>")
  screen:press("Up", "Enter")
  screen:await("6 * 7\n42\nrille>")
end

function T.test_ctrl_c_stops_the_evaluation_and_not_the_process()
  local screen <close> = live.terminal({})
  screen:await("rille>")
  screen:enter("local function spin() print('on') while true do end end", "end\nrille>")
  screen:enter("local old = coroutine.wrap(spin)", "(spin)\nrille>")
  for _, code in ipairs({ "spin()", "while true do pcall(spin) end", "old()",
    "while true do coroutine.resume(coroutine.create(function() pcall(spin) spin() end)) end",
    "print('on') require('rille.host.system').sleep(1e4) spin()",
    "rille.no_grad(spin)" }) do
    screen:enter(code, "\non")
    screen:press("C-c")
    screen:await("error: interrupted\nrille>")
  end
  screen:enter("require('rille.autograd.mode').is_enabled() and type(spin)", "function\nrille>")
end

return T
