local hooks = require("rille.hooks")

--- The tape's hooks.
---@class rille.autograd.hooks
local M = {}

M.save = hooks.declare("autograd.save",
  "tensor -> what the tape keeps for the backward pass: a tensor, or any other value",
  ---@param tensor rille.Tensor
  ---@return any
  function(tensor)
    return tensor
  end)

M.restore = hooks.declare("autograd.restore",
  "what autograd.save gave, and whether this is its last use -> the tensor",
  ---@param kept any
  ---@param _ boolean
  ---@return rille.Tensor
  function(kept, _)
    return kept
  end)

M.grad_ready = hooks.declare("autograd.grad_ready",
  "parameter, once this backward pass has added all of its gradient -> nothing",
  ---@param _ rille.Tensor
  function(_) end)

return M
