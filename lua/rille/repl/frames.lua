local Session = require("rille.repl.session")
local fs = require("rille.fs")
local home = require("rille.home")

--- The Lua frames of a coroutine that is waiting, with their variables.
---@class rille.repl.frames
local M = {}

---@class rille.repl.Frame
---@field title string "file:line in function 'name'".
---@field path string?
---@field line integer
---@field cells table<string, rille.repl.Cell> Its locals and upvalues.
---@field locals string[] In the order of their declarations.
---@field varargs { n: integer }

local STARTS_SCRIPTS = {
  ["@" .. home .. "/lua/rille/main.lua"] = true, ["@" .. home .. "/lua/rille/start.lua"] = true,
}
local MAX_FRAMES = 200

--- A local's cell. Once `stack.thread` is gone it holds the last value, for closures that stay.
local function local_cell(stack, level, index)
  local last
  local function get()
    if stack.thread then
      last = select(2, debug.getlocal(stack.thread, level, index))
    end
    return last
  end
  return { get = get, set = function(value)
    last = value
    if stack.thread then
      debug.setlocal(stack.thread, level, index, value)
    end
  end }
end

local function varargs_of(thread, level)
  local varargs = { n = 0 }
  while debug.getlocal(thread, level, -varargs.n - 1) do
    varargs.n = varargs.n + 1
    varargs[varargs.n] = select(2, debug.getlocal(thread, level, -varargs.n))
  end
  return varargs
end

local function read_frame(stack, level, info)
  local path = info.source:match("^@(.*)")
  local shown = path and (path:sub(1, #home + 1) == home .. "/" and path:sub(#home + 2) or path)
  local frame = { path = path, line = info.currentline, cells = {}, locals = {},
    title = ("%s:%d%s"):format(shown or info.short_src, info.currentline,
      info.name and info.namewhat ~= "metamethod" and " in " .. info.name or "") }
  for index = 1, info.nups do
    frame.cells[debug.getupvalue(info.func, index)] = Session.upvalue_cell(info.func, index)
  end
  local index, is_listed = 1, {}
  while debug.getlocal(stack.thread, level, index) do
    local name = debug.getlocal(stack.thread, level, index) --[[@as string]]
    if not name:find("^%(") then -- those are the compiler's own
      frame.cells[name] = local_cell(stack, level, index)
      frame.locals[#frame.locals + 1], is_listed[name] = not is_listed[name] and name or nil, true
    end
    index = index + 1
  end
  frame.varargs, frame.cells._ENV = varargs_of(stack.thread, level), nil
  return frame
end

local function let_go(stack)
  for _, frame in ipairs(stack) do
    for _, cell in pairs(frame.cells) do
      cell.get()
    end
  end
  stack.thread = nil
end

--- The frames from the inside out, for a `<close>` variable that ends before the thread goes on.
---@param thread thread Not the running one.
---@param skipped integer How many of the innermost Lua frames are the debugger's own.
---@return rille.repl.Frame[]
function M.read(thread, skipped)
  local stack = setmetatable({ thread = thread }, { __close = let_go })
  for level = 0, MAX_FRAMES do
    local info = debug.getinfo(thread, level, "Slnuf")
    if info and info.what ~= "C" and skipped > 0 then
      skipped = skipped - 1
    elseif info == nil or STARTS_SCRIPTS[info.source] then
      break
    elseif info.what ~= "C" and info.source ~= "@" .. home .. "/lua/rille/errors.lua" then
      stack[#stack + 1] = read_frame(stack, level, info)
    end
  end
  return stack
end

--- The lines of source around a frame's own, which is marked.
---@param frame rille.repl.Frame
---@param radius integer
---@return string[]
function M.source(frame, radius)
  local ok, text = pcall(fs.read, frame.path)
  local lines, number = {}, 0
  for line in (ok and text:gsub("[^\n]$", "%0\n") or ""):gmatch("(.-)\r?\n") do
    number = number + 1
    if math.abs(number - frame.line) <= radius then
      lines[#lines + 1] = ("%s %4d  %s"):format(number == frame.line and "->" or "  ", number, line)
    end
  end
  return lines
end

return M
