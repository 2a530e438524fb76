local Session = require("rille.repl.session")
local console = require("rille.repl.console")
local errors = require("rille.errors")
local frames = require("rille.repl.frames")
local hooks = require("rille.hooks")
local show = require("rille.repl.show")
local terminal = require("rille.terminal")

--- The REPL in a frame of the stack: at `rille.breakpoint()`, and with `--debug` at an error.
---@class rille.repl.debugger
local M = {}

local OVERVIEW = [[
Type Lua. It reads and writes this frame's variables; `run` is the run, if there is one.
  locals       lists them
  where        lists the frames
  up, down     move to the caller and back; `up 3` moves three
  list         shows the source
  continue     goes on, as Ctrl-D does
  quit         ends the program; a run saves its last whole step
  help(x)      describes a function, module, object or hook]]

local is_off = false ---@type boolean

local function place_text(frame, radius)
  return table.concat({ frame.title, table.unpack(frames.source(frame, radius)) }, "\n")
end

--- The commands that look at the stack, and move the session within it.
local function stack_commands(stack, get_session)
  local commands, at = {}, 1
  local function move(count, end_name)
    if not stack[at + (count > 0 and 1 or -1)] then
      errors.fail("this is the %s frame", end_name)
    end
    at = math.max(1, math.min(at + count, #stack))
    get_session().frame = stack[at]
    return place_text(stack[at], 0)
  end
  commands.up = function(count) return move(count or 1, "outermost") end
  commands.down = function(count) return move(-(count or 1), "innermost") end
  commands.list = function(radius) return place_text(stack[at], radius or 5) end
  commands.where = function()
    local lines = {}
    for i, frame in ipairs(stack) do
      lines[i] = ("%s %2d  %s"):format(i == at and "->" or "  ", i, frame.title)
    end
    return table.concat(lines, "\n")
  end
  commands.locals = function()
    local lines = {}
    for i, name in ipairs(stack[at].locals) do
      lines[i] = ("%s = %s"):format(name, show.brief(stack[at].cells[name].get()))
    end
    return #lines > 0 and table.concat(lines, "\n") or "none"
  end
  return commands
end

--- Tells whether the user chose to quit.
local function converse(thread, skipped, heading)
  local stack <close> = frames.read(thread, skipped)
  if #stack == 0 then
    return false
  end
  local session, has_quit
  local commands = stack_commands(stack, function() return session end)
  session = Session.new(commands, OVERVIEW)
  session.frame, commands.run = stack[1], hooks.run
  local evaluator = console.evaluator(session, "debug")
  commands.continue = function() evaluator.is_done = true end
  commands.quit = function() evaluator.is_done, has_quit = true, true end
  commands.exit = commands.quit
  io.stdout:flush()
  terminal.status("")
  terminal.note(("%s at %s"):format(heading, place_text(stack[1], 2)))
  if console.is_interactive then
    terminal.note("type Lua, or help, locals, where, up, down, continue or quit")
  end
  console.loop(evaluator)
  if not (evaluator.is_done or console.is_interactive) then
    terminal.note("standard input is at its end, so the debugger will not open again")
    is_off = true
  end
  return has_quit
end

--- Opens the REPL beneath some Lua frames, this one included. It runs in a coroutine, so that the
--- levels of the stack stay put, and so that it has room after a stack overflow.
local function open(skipped, heading)
  if is_off then
    return false
  end
  require("rille.host.scope").expose()
  local has_quit = coroutine.wrap(converse)(coroutine.running(), skipped, heading)
  is_off = is_off or has_quit
  return has_quit
end

--- Opens the REPL here, where it can read and write the caller's locals. `continue` goes on.
function M.breakpoint()
  if open(2, "breakpoint") then
    errors.fail("quit at a breakpoint")
  end
end

--- From now on, opens the REPL where an error is raised, as `--debug` does.
function M.open_at_errors()
  local last_text ---@type string?
  local is_seen = setmetatable({}, { __mode = "k" })
  errors.observer = function(problem)
    local message, earlier = tostring(problem), last_text
    last_text = type(problem) == "string" and problem or nil
    if not (is_seen[problem] or earlier and message:find(earlier, 1, true)) then
      open(4, ("error: %s\nstopped"):format(message)) -- beneath `errors.observe` and the handler
    end
    is_seen[problem] = last_text == nil
  end
end

return M
