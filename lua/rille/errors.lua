--- Failures that are the input's fault. They print as one message, with no position or traceback.
---@class rille.errors
---@field observer? fun(problem: rille.Failure|string) The debugger, under `--debug`.
local M = {}

---@class rille.Failure
---@field message string
---@field exit_code integer
---@field is_interruption? boolean A signal ended the work, so no code is at fault.
local Failure = {}

---@return string
function Failure:__tostring()
  return self.message
end

--- Makes a failure, to be raised with `error`. An empty message prints nothing.
---@param exit_code integer
---@param message string
---@return rille.Failure
function M.new(exit_code, message)
  return setmetatable({ message = message, exit_code = exit_code }, Failure)
end

--- Raises a failure that exits with 1: a bad file, row, model or reward.
---@param format string As for `string.format`. Names the file, line or option, and the cause.
---@param ... any
function M.fail(format, ...)
  error(M.new(1, format:format(...)))
end

--- Raises a failure that exits with 2: a wrong command, flag or option value.
---@param format string
---@param ... any
function M.usage(format, ...)
  error(M.new(2, format:format(...)))
end

--- Tells a failure raised by this module from any other error value.
---@param value any
---@return boolean
function M.is_failure(value)
  return getmetatable(value) == Failure
end

--- How the host, Lua, the C library and the loader each end a message when refused memory.
local REFUSALS = { "out of memory[%w ]*$", "not enough memory$", "Cannot allocate memory$",
  "failed to map segment from shared object$" }

--- Tells whether an error's cause is that the process was refused memory.
---@param problem any
---@return boolean
function M.lacks_memory(problem)
  local message = M.is_failure(problem) and problem.message or problem
  for _, refusal in ipairs(type(message) == "string" and REFUSALS or {}) do
    if message:find(refusal) then
      return true
    end
  end
  return false
end

local function unless_starved(ok, ...)
  if not ok and M.lacks_memory((...)) then
    error((...), 0)
  end
  return ok, ...
end

--- As `pcall`, for finding out whether input is sound. A lack of memory says nothing of that, and
--- is raised again.
---@param action function
---@param ... any
---@return boolean ok, any ...
function M.try(action, ...)
  return unless_starved(pcall(action, ...))
end

--- Lets `--debug` look at an error. Message handlers call it, while the stack is still whole.
---@param problem rille.Failure|string A string is to be raised again, within a failure's message.
function M.observe(problem)
  local is_fault = type(problem) == "string"
    or problem.exit_code == 1 and problem.message ~= "" and not problem.is_interruption
  if M.observer and is_fault then
    M.observer(problem)
  end
end

return M
