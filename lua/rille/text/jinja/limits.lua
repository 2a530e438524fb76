local errors = require("rille.errors")

--- The place that the template in hand has reached, and what it may still use. Templates come
--- with models, from anyone, so all work is paid for in steps, before it is done.
---@class rille.text.jinja.limits
---@field line integer
local M = { line = 1 }

M.MAX_SOURCE_BYTES = 1 << 20
M.MAX_OUTPUT_BYTES = 1 << 26
M.MAX_STEPS = 10000000
local BYTES_PER_STEP = 32
local MAX_DEPTH = 1000
local MAX_MESSAGE_CHARACTERS = 2000

local origin, steps_left, depth = "", 0, 0

--- Starts to parse or render a template. Neither yields, so there is one at a time.
---@param name string
function M.begin(name)
  origin, steps_left, depth, M.line = name, M.MAX_STEPS, 0, 1
end

--- Raises a failure that names the template and the line.
---@param format string
---@param ... any
function M.fail(format, ...)
  local message = require("rille.terminal").shorten(format:format(...), MAX_MESSAGE_CHARACTERS)
  errors.fail("%s:%d: %s", origin, M.line, message)
end

--- Pays for visiting or making `steps` values.
---@param steps number
function M.spend(steps)
  steps_left = steps_left - steps
  if steps_left < 0 then
    M.fail("the template needs more than the %d steps allowed", M.MAX_STEPS)
  end
end

--- Pays for scanning or copying text.
---@param bytes number
function M.spend_bytes(bytes)
  M.spend(bytes / BYTES_PER_STEP)
end

--- Goes one level into an expression, block, macro or value, and pays a step for it.
function M.enter()
  depth = depth + 1
  if depth > MAX_DEPTH then
    M.fail("the template or its data nests deeper than %d levels", MAX_DEPTH)
  end
  M.spend(1)
end

--- Comes back from `enter`.
---@generic T
---@param result T
---@return T result
function M.leave(result)
  depth = depth - 1
  return result
end

return M
