local chunk = require("rille.repl.chunk")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local explain = require("rille.explain")
local json = require("rille.json")
local show = require("rille.repl.show")
local tables = require("rille.tables")

--- A variable that lives elsewhere: in a closure, or in a frame of the stack.
---@class rille.repl.Cell
---@field get fun(): any
---@field set fun(value: any)

--- Evaluates lines, with locals that last between them. A name is looked up among those locals,
--- the frame's variables, the commands and the globals, in that order.
---@class rille.repl.Session
---@field locals table<string, rille.repl.Cell>
---@field frame? rille.repl.Frame Where a debugger stands.
---@field commands table<string, any> A function here may be typed without parentheses.
---@field environment table
local Session = {}
Session.__index = Session

--- A cell for a function's upvalue.
---@param action function
---@param index integer
---@return rille.repl.Cell
function Session.upvalue_cell(action, index)
  return {
    get = function() return (select(2, debug.getupvalue(action, index))) end,
    set = function(value) debug.setupvalue(action, index, value) end,
  }
end

local function value_cell(value)
  return Session.upvalue_cell(function() return value end, 1)
end

---@private
---@return rille.repl.Cell?
function Session:cell(name)
  return self.locals[name] or self.frame and self.frame.cells[name]
end

---@private
function Session:make_environment()
  local function keep(name, closure)
    local upvalue = debug.getupvalue(closure, 1)
    if upvalue ~= "_ENV" then -- a constant has none
      self.locals[name] = upvalue and Session.upvalue_cell(closure, 1) or value_cell(closure())
    end
  end
  return setmetatable({ __keep = keep }, {
    __index = function(_, name)
      local cell = self:cell(name)
      if cell then
        return cell.get()
      end
      return self.commands[name] or _G[name]
    end,
    __newindex = function(_, name, value)
      local cell = self:cell(name)
      if cell then
        cell.set(value)
      elseif self.commands[name] then
        self.locals[name] = value_cell(value)
      else
        _G[name] = value
      end
    end,
  })
end

--- A session with `help` and the given commands.
---@param commands table<string, any>
---@param overview string What `help` says by itself.
---@return rille.repl.Session
function Session.new(commands, overview)
  local session = setmetatable({ locals = {}, commands = commands }, Session)
  commands.help = function(...)
    return select("#", ...) == 0 and overview or require("rille.repl.help")(...)
  end
  session.environment = session:make_environment()
  return session
end

--- Every name that the session's code can see, in no order and perhaps repeated.
---@return string[]
function Session:names()
  local names = {}
  for _, holder in ipairs({ self.locals, self.commands, _G, self.frame and self.frame.cells }) do
    local keys = json.keys(holder)
    tables.append(names, keys)
  end
  return names
end

--- Runs code. Gives its results as text, or false and the message of its error.
---@param code string
---@return boolean ok, string text
function Session:evaluate(code)
  local word, rest = code:match("^%s*(%a+)%f[%W]%s*(.*)")
  local count = rest and rest:match("^(%d*)%s*$")
  if count and type(self.commands[word]) == "function" and not self.locals[word] then
    code = ("__commands.%s(%s)"):format(word, count)
    rawset(self.environment, "__commands", self.commands)
  end
  local action, problem = chunk.compile(code, self.environment)
  if not action then
    return false, problem --[[@as string]]
  end
  local varargs = self.frame and self.frame.varargs or { n = 0 }
  local ok, result = xpcall(function()
    return show.results(action(table.unpack(varargs, 1, varargs.n)))
  end, explain.handler)
  if ok then
    return true, result
  end
  local traceback = os.getenv("RILLE_TRACEBACK") == "1" and result.traceback or ""
  return false, tostring(result) .. traceback
end

--- Keeps `--debug` from opening at errors, until the result, a `<close>` variable, ends.
---@return table
function Session.without_debugger()
  local observer = errors.observer
  errors.observer = nil
  return cleanup(function() errors.observer = observer end)
end

return Session
