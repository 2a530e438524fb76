local Session = require("rille.repl.session")
local console = require("rille.repl.console")
local errors = require("rille.errors")
local terminal = require("rille.terminal")

--- The REPL that `rille` opens without arguments.
---@class rille.repl
local M = {}

local OVERVIEW = [[
Type Lua. An expression prints its value, and locals last between lines.
  help(x)      describes a function, module or object: help(rille), help(rille.load)
  help("name") describes a hook or a class: help("rl.advantage"), help("rille.Tensor")
  Tab          completes a name; Up and Ctrl-R recall lines
  Ctrl-C       stops what is running
  exit         leaves, as Ctrl-D does]]

--- Runs the REPL until the input is over. Raises if piped code failed.
function M.main()
  local commands = {}
  local evaluator = console.evaluator(Session.new(commands, OVERVIEW), "rille")
  function commands.exit()
    evaluator.is_done = true
  end

  commands.quit = commands.exit
  if console.is_interactive then
    terminal.note(("rille %s, %s. Type help, or Ctrl-D to leave."):format(rille.version, _VERSION))
  end
  if not console.loop(evaluator) then
    error(errors.new(1, ""))
  end
end

return M
