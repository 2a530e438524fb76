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

--- Is told of each op that goes onto the tape.
---@param _ rille.Node
function M.record(_) end
hooks.declare_field("autograd.record", "node, as its op is about to run -> nothing", M, "record")

--- Runs one node of a backward pass.
---@param node rille.Node
---@param ... rille.Tensor?
---@return rille.Tensor? ...
function M.backward(node, ...)
  return node.op.backward(node, ...)
end
hooks.declare_field("autograd.backward",
  "node, its results' gradients -> its arguments' gradients", M, "backward")

M.grad_ready = hooks.declare("autograd.grad_ready",
  "parameter, once this backward pass has added all of its gradient -> nothing",
  ---@param _ rille.Tensor
  function(_) end)

return M
