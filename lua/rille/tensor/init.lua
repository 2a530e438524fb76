local create = require("rille.tensor.create")
local host = require("rille.host.tensor")
local indexing = require("rille.tensor.indexing")
require("rille.tensor.arithmetic")
require("rille.tensor.format")
require("rille.tensor.matmul")
require("rille.tensor.reductions")
require("rille.tensor.views")

--- Tensors, whole: loading this module gives them all their methods.
---@class rille.tensor: rille.tensor.create, rille.tensor.indexing
local M = { is_tensor = host.is_tensor, scope = require("rille.host.scope").open }

for _, part in ipairs({ create, indexing }) do
  for name, action in pairs(part) do
    M[name] = action
  end
end

---@class rille.Tensor
local Tensor = host.methods

Tensor.backward = require("rille.autograd.backward")

--- `a` where `condition` holds and `b` elsewhere, with broadcasting.
---@param condition rille.Tensor
---@param a rille.Operand
---@param b rille.Operand
---@return rille.Tensor
function M.where(condition, a, b)
  return create.operand(a, condition):where(condition, b)
end

return M
