local hooks = require("rille.hooks")

--- Choosing steps, and patches that last for one step, so that they cost nothing in the others.
---@class rille.observe.steps
local M = {}

--- Reads a choice such as "3", "2-5" or "1,10-12,90-", as ranges that include both ends.
---@param text string
---@return number[][]? ranges
---@return string? problem Follows the option's name.
function M.parse(text)
  local ranges = {}
  for part in (text .. ","):gmatch("([^,]*),") do
    local first, dash, last = part:match("^%s*(%d+)%s*(%-?)%s*(%d*)%s*$")
    first = first and (dash == "-" or last == "") and math.tointeger(tonumber(first))
    last = first and (dash == "" and first or tonumber(last) or math.huge)
    if not first or first < 1 or last < first then
      return nil, ("must name steps from 1 up, such as 3, 2-5 or 1,10-12,90-, not %q"):format(text)
    end
    ranges[#ranges + 1] = { first, last }
  end
  return ranges
end

--- Why the option `name` is no choice of steps. Nil if it is one, or is unset.
---@param options table<string, any>
---@param name string
---@return string?
function M.problem(options, name)
  local _, problem = M.parse(options[name] or "1")
  return problem and ("--%s %s"):format(name:gsub("_", "-"), problem)
end

--- Tells whether a valid choice holds a step.
---@param text string
---@param step integer
---@return boolean
function M.holds(text, step)
  for _, range in ipairs(M.parse(text) or {}) do
    if step >= range[1] and step <= range[2] then
      return true
    end
  end
  return false
end

--- The name of a step's file in `folder`, without its suffix. Such names sort by step.
---@param folder string
---@param step integer
---@return string
function M.stem(folder, step)
  return ("%s/step-%06d"):format(folder, step)
end

--- Makes the function that opens a step's window: `open(describe, close)` applies the patches that
--- `describe` asks for, outside all others. When the step ends they are undone, and `close` is told
--- whether it was finished.
---@param patcher rille.Patcher The lasting patches that end a window are added to it.
---@param owner string Of the windows' patches.
---@return fun(describe: fun(hooks: rille.Patcher), close: fun(is_finished: boolean)) open
function M.window(patcher, owner)
  local pending ---@type function?
  local function shut(is_finished)
    local close = pending
    pending = nil
    if close then
      hooks.undo(owner)
      close(is_finished)
    end
  end
  for _, name in ipairs({ "run.step_end", "run.error", "run.finish" }) do
    patcher:wrap(name, function(inner, ...)
      shut(name == "run.step_end")
      return inner(...)
    end, { keeps_tensors = false })
  end
  return function(describe, close)
    hooks.apply(owner, describe)
    pending = close
  end
end

return M
