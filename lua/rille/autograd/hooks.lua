local hooks = require("rille.hooks")
local view = require("rille.host.tensor").view

--- The tape's hooks.
---@class rille.autograd.hooks
local M = {}

M.save = hooks.declare("autograd.save",
  "tensor -> what the tape keeps of it for the backward pass",
  ---@param tensor rille.Tensor
  ---@return any
  function(tensor)
    return view(tensor):retain()
  end)

M.restore = hooks.declare("autograd.restore",
  "what autograd.save gave, and whether this is its last use -> the tensor",
  ---@param kept any
  ---@param is_last_use boolean
  ---@return rille.Tensor
  function(kept, is_last_use)
    local tensor = view(kept)
    if is_last_use then
      kept:free()
    end
    return tensor
  end)

M.grad_ready = hooks.declare("autograd.grad_ready",
  "parameter, once this backward pass has added all of its gradient -> nothing",
  ---@param _ rille.Tensor
  function(_) end)

return M
