--- Activation functions, as compositions of simpler ops.
local create = require("rille.tensor.create")

---@class rille.Tensor
local Tensor = require("rille.host.tensor").methods

--- The positive elements, and 0 for the others.
---@return rille.Tensor
function Tensor:relu()
  return create.operand(0, self):where(self:le(0), self)
end

--- x * sigmoid(x).
---@return rille.Tensor
function Tensor:silu()
  return self * self:sigmoid()
end

--- x times the standard normal distribution function of x.
---@return rille.Tensor
function Tensor:gelu()
  return self * 0.5 * (1 + (self * math.sqrt(0.5)):erf())
end

--- log(sigmoid(x)), without overflow.
---@return rille.Tensor
function Tensor:log_sigmoid()
  return self:minimum(0) - (-self:abs()):exp():log1p()
end
