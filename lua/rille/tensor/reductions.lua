--- Sums, extremes and softmax. Without an axis, a reduction takes all elements; with `keep`, the
--- axis stays, with size 1.
local autograd = require("rille.autograd")
local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local shapes = require("rille.tensor.shapes")

---@class rille.Tensor
local Tensor = host.methods

--- Runs an op that reduces the last axis on any axis, which stays with size 1.
local function along(name, x, axis)
  return ops[name](x:detach():transpose(axis, -1)):unsqueeze(-1):transpose(axis, -1)
end

local function reduce(action, x, axis, keep)
  if axis == nil then
    local ones = {}
    for each = 1, keep and x:dim() or 0 do
      ones[each] = 1
    end
    return action(x:flatten(), 1):reshape(ones)
  end
  local result = action(x, shapes.axis(x.shape, axis))
  return keep and result or result:squeeze(axis)
end

local sum = autograd.builtin("sum", function(node, x, axis)
  node.shape = x.shape
  return along("sum", x, axis)
end, function(node, grad)
  return grad:expand(node.shape)
end)

--- The sum, accumulated in double precision.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:sum(axis, keep)
  return reduce(sum, self, axis, keep)
end

--- The mean.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:mean(axis, keep)
  if self.dtype == "f16" or self.dtype == "bf16" then
    return self:to("f32"):mean(axis, keep):to(self.dtype) -- the sum may not fit
  end
  return self:sum(axis, keep) / (axis and self:size(axis) or self:numel())
end

--- The sample variance, which divides by the count less one.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:var(axis, keep)
  local centred = self - self:mean(axis, true)
  return (centred * centred):sum(axis, keep) / ((axis and self:size(axis) or self:numel()) - 1)
end

--- The square root, with a gradient of 0 at 0, where the true one would make NaN of a whole pass.
local function root(squares)
  local is_positive = squares:ne(0)
  return squares:where(is_positive, 1):sqrt():where(is_positive, 0)
end

--- The sample standard deviation.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:std(axis, keep)
  return root(self:var(axis, keep))
end

--- The Euclidean norm.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:norm(axis, keep)
  return root((self * self):sum(axis, keep))
end

local function extreme(name)
  return function(x, axis)
    return x.requires_grad and x:gather(axis, along("arg" .. name, x, axis)) or along(name, x, axis)
  end
end

--- The largest element. Its gradient goes to the first of those that tie.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:max(axis, keep)
  return reduce(extreme("max"), self, axis, keep)
end

--- The smallest element.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:min(axis, keep)
  return reduce(extreme("min"), self, axis, keep)
end

--- The index, from 0, of the first largest element.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:argmax(axis, keep)
  return reduce(function(x, at) return along("argmax", x, at) end, self, axis, keep)
end

--- The index, from 0, of the first smallest element.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:argmin(axis, keep)
  return reduce(function(x, at) return along("argmin", x, at) end, self, axis, keep)
end

--- The indexes, from 0, that sort an axis upwards; ties keep their order.
---@param axis? integer The last by default.
---@return rille.Tensor
function Tensor:argsort(axis)
  return ops.argsort(self:detach():transpose(axis or -1, -1)):transpose(axis or -1, -1)
end

--- The `count` largest elements along an axis, largest first; of those that tie, the first.
---@param count integer
---@param axis? integer The last by default.
---@return rille.Tensor values, rille.Tensor indexes From 0.
function Tensor:topk(count, axis)
  axis = axis or -1
  local size = self:size(axis)
  if type(count) ~= "number" or count < 0 or count > size then
    shapes.fail("topk: the count is from 0 to %d, not %s", size, shapes.describe(count))
  end
  local from_end = self:detach():flip(axis):argsort(axis):flip(axis)
  local indexes = size - 1 - from_end:narrow(axis, 1, count)
  return self:gather(axis, indexes), indexes
end

--- Whether any element is not 0, as a bool tensor. In an `if`, use its `item()`.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:any(axis, keep)
  return self:ne(0):sum(axis, keep):gt(0)
end

--- Whether no element is 0, as a bool tensor. In an `if`, use its `item()`.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:all(axis, keep)
  return self:eq(0):sum(axis, keep):eq(0)
end

local cumsum = autograd.builtin("cumsum", function(node, x, axis)
  node.axis = axis
  return ops.cumsum(x:transpose(axis, -1)):transpose(axis, -1)
end, function(node, grad)
  return grad:flip(node.axis):cumsum(node.axis):flip(node.axis)
end)

--- Running sums along an axis.
---@param axis? integer The last by default.
---@return rille.Tensor
function Tensor:cumsum(axis)
  return cumsum(self, axis or -1)
end

--- The log of the sum of the exponentials, without overflow.
---@param axis? integer
---@param keep? boolean
---@return rille.Tensor
function Tensor:logsumexp(axis, keep)
  return reduce(function(x, at)
    local top = x:detach():max(at, true)
    top = top:where(top:isfinite(), 0)
    return (x - top):exp():sum(at, true):log() + top
  end, self, axis, keep)
end

--- The log of the softmax along an axis.
---@param axis? integer The last by default.
---@return rille.Tensor
function Tensor:log_softmax(axis)
  local shifted = self - self:detach():max(axis or -1, true)
  return shifted - shifted:logsumexp(axis or -1, true)
end

--- The softmax along an axis.
---@param axis? integer The last by default.
---@return rille.Tensor
function Tensor:softmax(axis)
  local weights = (self - self:detach():max(axis or -1, true)):exp()
  return weights / weights:sum(axis or -1, true)
end
