local chunk = require("rille.repl.chunk")
local complete = require("rille.repl.complete")
local fs = require("rille.fs")
local interrupt = require("rille.host.interrupt")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- Reads code from the terminal or a pipe, a whole chunk at a time, and has it evaluated.
---@class rille.repl.console
local M = {}

--- What evaluates: this process, or a job at the other end of a socket.
---@class rille.repl.Evaluator
---@field prompt string
---@field evaluate fun(code: string): boolean Shows the outcome, and tells whether it succeeded.
---@field candidates fun(typed: string): string[]
---@field is_done? boolean Ends the loop.

local HISTORY_LINES = 1000

--- Whether a person is typing.
M.is_interactive = system.is_terminal(0) and system.is_terminal(2)

local function history_path()
  local state, home = os.getenv("XDG_STATE_HOME") or "", os.getenv("HOME")
  return state ~= "" and state .. "/rille/history" or home and home .. "/.local/state/rille/history"
end

local function restore_history(editor, path)
  if not fs.exists(path) then
    fs.make_folder(fs.parent(path))
    require("rille.host.private").make_file(path, "")
  end
  local lines = {}
  for line in io.lines(path) do
    lines[#lines + 1] = line
  end
  for i = math.max(#lines - HISTORY_LINES + 1, 1), #lines do
    editor:remember(lines[i])
  end
end

local function edited_lines(editor, evaluator)
  local path = history_path()
  local history = path and pcall(restore_history, editor, path) and io.open(path, "a")
  local function on_tab(typed)
    if not typed:find("%S") then
      return "  ", ""
    end
    return complete.choose(typed, evaluator.candidates(typed))
  end
  return function(prompt)
    local line = editor:read(prompt, on_tab)
    if not line then
      io.stderr:write("\n")
    elseif line:find("%S") then
      editor:remember((line:gsub("\n$", "")))
      if history then
        history:write(line)
        history:flush()
      end
    end
    return line
  end
end

local function plain_line(prompt)
  io.stderr:write(M.is_interactive and prompt or "")
  local line = io.stdin:read("L")
  return line and line:gsub("^\xef\xbb\xbf", ""):gsub("^#!", "--")
end

--- The next chunk, "" after Ctrl-C, or nil when the input is over.
local function read_chunk(read_line, prompt)
  local code = ""
  repeat
    io.stdout:flush()
    local line = read_line(code == "" and prompt .. "> " or prompt:gsub(".", ".") .. "> ")
    if not line then
      return line == false and "" or code ~= "" and code or nil
    end
    code = code .. line
  until not chunk.is_incomplete(code)
  return code
end

--- Evaluates chunks until the input is over or the evaluator is done.
---@param evaluator rille.repl.Evaluator
---@return boolean ok False if piped code failed.
function M.loop(evaluator)
  local opened, problem
  if M.is_interactive then
    opened, problem = require("rille.host.editor").open()
  end
  local editor <close> = opened
  if problem then
    terminal.warn(problem)
  end
  local read_line, ok = editor and edited_lines(editor, evaluator) or plain_line, true
  while not evaluator.is_done do
    local code = read_chunk(read_line, evaluator.prompt)
    if code == nil then
      break
    end
    ok = (not code:find("%S") or evaluator.evaluate(code)) and ok
  end
  return ok or M.is_interactive
end

--- Shows an evaluation's outcome: results on standard output, an error on standard error.
---@param ok boolean
---@param text string
---@return boolean ok
function M.report(ok, text)
  io.stdout:write(ok and terminal.plain_lines(text) or "")
  io.stdout:flush()
  if not ok then
    terminal.note("error: " .. text)
  end
  return ok
end

--- An evaluator in this process, which Ctrl-C interrupts.
---@param session rille.repl.Session
---@param prompt string
---@return rille.repl.Evaluator
function M.evaluator(session, prompt)
  local function evaluate(code)
    local _ <close> = session.without_debugger()
    local ok, text
    if interrupt.guard(function() ok, text = session:evaluate(code) end) then
      io.stderr:write(M.is_interactive and "\n" or "")
      ok, text = false, "interrupted"
    end
    return M.report(ok, text)
  end
  return { prompt = prompt, evaluate = evaluate, candidates = function(typed)
    return complete.candidates(session, typed)
  end }
end

return M
