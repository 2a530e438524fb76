local shapes = require("rille.tensor.shapes")

--- Learning rates over the course of a run.
---@class rille.optim.schedules
local M = {}

M.names = { "linear", "cosine", "constant" }

---@type table<string, fun(progress: number): number>
local SHAPES = {
  constant = function() return 1 end,
  linear = function(progress) return 1 - progress end,
  cosine = function(progress) return (1 + math.cos(math.pi * progress)) / 2 end,
}

--- The share of the learning rate for each update, as in transformers: it rises from 0 over
--- `warmup` updates, then stays or falls to reach 0 just after the last.
---@param name "linear"|"cosine"|"constant"
---@param updates integer
---@param warmup? integer
---@return fun(update: integer): number share Updates count from 1.
function M.schedule(name, updates, warmup)
  local shape = SHAPES[name]
  warmup = warmup or 0
  if not shape then
    shapes.fail("there is no schedule %s; choose from %s", name, table.concat(M.names, ", "))
  elseif type(updates) ~= "number" or type(warmup) ~= "number" then
    shapes.fail("schedule: give a name, the number of updates, and perhaps that of warm-up updates")
  end
  return function(update)
    local done = update - 1
    if done < warmup then
      return done / warmup
    end
    return shape(math.min(1, (done - warmup) / math.max(1, updates - warmup)))
  end
end

return M
