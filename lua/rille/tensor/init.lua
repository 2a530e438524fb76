local create = require("rille.tensor.create")
local host = require("rille.host.tensor")
local indexing = require("rille.tensor.indexing")
local shapes = require("rille.tensor.shapes")
require("rille.tensor.activations")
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

--- Whether each element of `a` equals that of `b`, or is within `atol` + `rtol` * |b| of it.
---@param a rille.Operand
---@param b rille.Operand
---@param options? { rtol?: number, atol?: number } 1e-5 and 1e-8 by default.
---@return boolean
function M.allclose(a, b, options)
  shapes.check_options("allclose", options, { rtol = true, atol = true })
  options = options or {}
  local _ <close> = M.scope()
  a, b = create.operand(a, b):detach():to("f32"), create.operand(b, a):detach():to("f32")
  local is_near = (a - b):abs():le(b:abs() * (options.rtol or 1e-5) + (options.atol or 1e-8))
  return (a:eq(b) | is_near & b:isfinite()):all():item()
end

return M
