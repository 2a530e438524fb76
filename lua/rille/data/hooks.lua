local hooks = require("rille.hooks")

--- The hooks through which a trainer reads the run's data.
---@class rille.data.hooks
local M = {}

M.rows = hooks.declare("data.rows", "count -> the next rows of the data",
  ---@param count integer
  ---@return table[]
  function(count)
    local rows = {}
    for i, index in ipairs(hooks.run.cursor:take(count)) do
      rows[i] = hooks.run.dataset:row(index)
    end
    return rows
  end)

M.prompt = hooks.declare("data.prompt", "row -> its prompt's token ids",
  ---@param row table
  ---@return integer[]
  function(row)
    return hooks.run.prompts:ids(row)
  end)

return M
