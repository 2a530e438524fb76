local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local SCRIPT = [[
local scale = 10
local function inner(x, ...)
  local y = x * scale
  %s
  return y
end
local function outer(label)
  local result = inner(2, "extra")
  return label .. result
end
print(outer("y = "), kept and kept())
]]

-- Runs rille on piped lines. Gives its exit code and all its output.
local function session(arguments, lines)
  local process <close> = live.start(arguments)
  process:send(lines)
  return process:finish(), process:log()
end

local function grpo(...)
  return { "grpo", "--model", "tests/fixtures/models/llama", "--data", "arithmetic", "--steps", 2,
    "--max-new-tokens", 4, "--out", support.temp_path(), "--debug", ... }
end

function T.test_a_breakpoint_reads_and_writes_the_callers_variables()
  local script = support.temp_file(".lua", SCRIPT:format("rille.breakpoint()"))
  local code, log = session({ script },
    "x, y, scale, ...\ny = y + 1\nlocals\nkept = function() return y end\nup\nlabel = 'now '\n"
    .. "y\nup 9\nup\nwhere\ndown 9\ncontinue")
  lu.assertEquals(code, 0, log)
  lu.assertStrContains(log, ("breakpoint at %s:4 in inner\n"):format(script))
  lu.assertStrContains(log, "2\t20\t10\textra\nx = 2\ny = 21\n")
  lu.assertStrContains(log, '->    8    local result = inner(2, "extra")\nnil\n')
  lu.assertStrContains(log, "error: this is the outermost frame")
  lu.assertStrContains(log, ("   2  %s:8 in outer\n->  3  %s:11\n"):format(script, script))
  lu.assertStrContains(log, "\nnow 21\t21\n")
end

function T.test_without_input_a_breakpoint_opens_once_and_quit_ends_the_program()
  local script = support.temp_file(".lua", "for i = 1, 3 do rille.breakpoint() print(i) end")
  local stdout, stderr = support.succeed({ script })
  lu.assertEquals({ stdout, select(2, stderr:gsub("breakpoint at", "")) }, { "1\n2\n3\n", 1 })
  local code, log = session({ script, "--debug" }, "continue\nquit")
  lu.assertEquals(code, 1)
  lu.assertStrContains(log, "\n1\n")
  lu.assertNotStrContains(log, "\n2\n")
end

function T.test_debug_opens_at_an_error_on_a_terminal()
  local script = support.temp_file(".lua", SCRIPT:format("y = y + {}"))
  local screen <close> = live.terminal({ "--debug", script })
  screen:await("debug>")
  lu.assertStrContains(screen:screen(), "->    4    y = y + {}")
  screen:enter("y", "\n20\ndebug>")
  screen:enter("print('on') while true do end", "\non")
  screen:press("C-c")
  screen:await("interrupted\ndebug>")
  screen:enter("up", '"extra")\ndebug>')
  screen:enter("lab\t", "y =\ndebug>")
  screen:enter("down", "{}\ndebug>")
  screen:enter("continue", "a table value\nexit 1")
end

function T.test_debug_survives_a_stack_overflow_and_ignores_wrong_usage()
  -- Under `make coverage`, the stack would overflow inside its hook.
  local script = "debug.sethook() local function f(n) return 1 + f(n + 1) end f(1)"
  local code, log = session({ "-e", script, "--debug" }, "n > 1000\ncontinue")
  lu.assertEquals(code, 1)
  lu.assertStrContains(log, "\ntrue\n")
  lu.assertNotStrContains(select(2, session({ "hooks", "--debug", "--absent" }, "")), "stopped at")
end

function T.test_debug_opens_once_in_the_frame_of_a_loss_that_is_not_finite()
  local feature = runs.feature("spoil", [[patch = function(hooks)
    hooks:replace("rl.needs_gradient", function() return true end)
    hooks:wrap("rl.loss", function(inner, batch)
      return inner(batch) + (hooks.run.step == 2 and 1 / 0 or 0)
    end) end]])
  local code, log = session(grpo("--feature", feature),
    "loss:item(), #batch.logprobs == #batch.mask, run.step\ncontinue\n'again'")
  lu.assertEquals(code, 1)
  lu.assertStrContains(log, "\ninf\ttrue\t2\n")
  lu.assertStrContains(log, "stopped (error) after step 1; saved")
  lu.assertNotStrContains(log, "again")
end

function T.test_debug_opens_once_inside_a_reward_that_raises()
  local reward = support.temp_file(".lua",
    "return function(sample)\n  local size = #sample.ids\n  return sample.absent.x\nend")
  local code, log = session(grpo("--reward", reward), "size == #sample.ids\ncontinue\n'again'")
  lu.assertEquals(code, 1)
  lu.assertStrContains(log, ("stopped at %s:3\n"):format(reward))
  lu.assertStrContains(log, "\ntrue\n")
  lu.assertNotStrContains(log, "again")
end

return T
