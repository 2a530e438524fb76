-- Lua code runs in the middle of a binding: in a finaliser at any allocation, or in a function that
-- it was given. This is the worst that such code can do to the call under way.
local eviction = require("rille.host.eviction")
local host = require("rille.host.tensor")
local values = require("tests.fuzz.bindings.values")
local M = {}

local call, is_recursing

local function again()
  return call.action(table.unpack(call.arguments, 1, call.arguments.n))
end

local function harm(value)
  if values.is_live(value) then
    values.choose({ value.free, eviction.evict, function()
      host.exchange(value, host.allocate({ 1, 1, 3 }, value.dtype))
    end })(value)
  elseif type(value) == "userdata" and io.type(value) == nil then
    local events = debug.getmetatable(value) or {}
    if events.__gc then
      events.__gc(value)
    end
    for _ = 1, events.__newindex and 40 or 0 do
      value[#value + 1] = -1
    end
  elseif type(value) == "table" and getmetatable(value) == nil then
    harm(value[1])
    value[1] = nil
  end
end

function values.callback()
  if call == nil then
    return
  end
  is_recursing = is_recursing or values.one_in(20)
  if is_recursing or values.one_in(4) then
    again()
  elseif call.arguments.n > 0 then
    harm(values.choose(call.arguments))
  end
end

-- Makes a call and gives what `pcall` does. If `is_disturbed`, a finaliser runs at the call's first
-- allocation: a restart makes a collection due, and that of the young objects is done at once.
function M.run(action, arguments, is_disturbed)
  call, is_recursing = { action = action, arguments = arguments }, false
  local _ <close> = require("rille.cleanup")(function() call = nil end)
  if is_disturbed then
    collectgarbage("step")
    setmetatable({}, { __gc = values.callback })
    collectgarbage("restart")
  end
  return pcall(action, table.unpack(arguments, 1, arguments.n))
end

return M
