--- Whether ops are recorded for the backward pass. Each coroutine has its own setting.
---@class rille.autograd.mode
local M = {}

local is_off = setmetatable({}, { __mode = "k" })

local function restoring(value)
  return setmetatable({}, { __close = function() is_off[coroutine.running()] = value end })
end
local BACK_TO_ON, BACK_TO_OFF = restoring(nil), restoring(true)

--- Whether ops are being recorded.
---@return boolean
function M.is_enabled()
  return not is_off[coroutine.running()]
end

--- Turns recording on or off until the result, a `<close>` variable, ends.
---@param enabled boolean
---@return table guard
function M.set(enabled)
  local running = coroutine.running()
  local guard = is_off[running] and BACK_TO_OFF or BACK_TO_ON
  is_off[running] = not enabled or nil
  return guard
end

return M
