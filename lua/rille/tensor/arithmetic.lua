--- Arithmetic element by element, with broadcasting, and its derivatives.
local autograd = require("rille.autograd")
local create = require("rille.tensor.create")
local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local shapes = require("rille.tensor.shapes")

---@alias rille.Operand rille.Tensor|number|boolean|table
---@alias rille.Unary fun(x: rille.Tensor): rille.Tensor
---@alias rille.Binary fun(a: rille.Operand, b: rille.Operand): rille.Tensor

---@class rille.Tensor
---@field neg rille.Unary
---@field abs rille.Unary
---@field sign rille.Unary
---@field floor rille.Unary
---@field ceil rille.Unary
---@field round rille.Unary Halves go to the even side.
---@field exp rille.Unary
---@field expm1 rille.Unary
---@field log rille.Unary
---@field log1p rille.Unary
---@field sqrt rille.Unary
---@field rsqrt rille.Unary
---@field tanh rille.Unary
---@field sigmoid rille.Unary
---@field sin rille.Unary
---@field cos rille.Unary
---@field erf rille.Unary
---@field isfinite rille.Unary
---@field add rille.Binary
---@field sub rille.Binary
---@field mul rille.Binary
---@field div rille.Binary
---@field idiv rille.Binary
---@field mod rille.Binary
---@field pow rille.Binary
---@field minimum rille.Binary
---@field maximum rille.Binary
---@field eq rille.Binary
---@field ne rille.Binary
---@field lt rille.Binary
---@field le rille.Binary
---@field gt rille.Binary
---@field ge rille.Binary
---@operator add(rille.Operand): rille.Tensor
---@operator sub(rille.Operand): rille.Tensor
---@operator mul(rille.Operand): rille.Tensor
---@operator div(rille.Operand): rille.Tensor
---@operator idiv(rille.Operand): rille.Tensor
---@operator mod(rille.Operand): rille.Tensor
---@operator pow(rille.Operand): rille.Tensor
---@operator unm: rille.Tensor
---@operator len: integer
---@operator band(rille.Operand): rille.Tensor
---@operator bor(rille.Operand): rille.Tensor
---@operator bnot: rille.Tensor
local Tensor = host.methods

local operand = create.operand

--- The gradient for x, from the gradient g of y.
---@type table<string, fun(g: rille.Tensor, x: rille.Tensor, y: rille.Tensor): any>
local UNARY = {
  neg = function(g) return -g end,
  abs = function(g, x) return g * x:sign() end,
  exp = function(g, _, y) return g * y end,
  expm1 = function(g, _, y) return g * (y + 1) end,
  log = function(g, x) return g / x end,
  log1p = function(g, x) return g / (x + 1) end,
  sqrt = function(g, _, y) return g / (y * 2) end,
  rsqrt = function(g, x, y) return g * y / (x * -2) end,
  tanh = function(g, _, y) return g * (1 - y * y) end,
  sigmoid = function(g, _, y) return g * y * (1 - y) end,
  sin = function(g, x) return g * x:cos() end,
  cos = function(g, x) return -g * x:sin() end,
  erf = function(g, x) return g * (-x * x):exp() * (2 / math.sqrt(math.pi)) end,
}

for name, derivative in pairs(UNARY) do
  Tensor[name] = autograd.builtin(name, function(node, x)
    local y = ops[name](x)
    node:save(x, y)
    return y
  end, function(node, grad)
    return derivative(grad, node:saved())
  end)
end

for _, name in ipairs({ "sign", "floor", "ceil", "round", "isfinite" }) do
  Tensor[name] = function(x) return ops[name](x) end
end

--- A tie gives each side half, as in PyTorch.
local function share_of_larger(g, a, b)
  return g * ((a:gt(b) + a:ge(b)) * 0.5)
end

--- The gradients for a and for b.
---@type table<string, (fun(g: rille.Tensor, a: rille.Tensor, b: rille.Tensor): any)[]>
local BINARY = {
  add = { function(g) return g end, function(g) return g end },
  sub = { function(g) return g end, function(g) return -g end },
  mul = { function(g, _, b) return g * b end, function(g, a) return g * a end },
  div = { function(g, _, b) return g / b end, function(g, a, b) return -g * (a / b) / b end },
  mod = { function(g) return g end, function(g, a, b) return -g * (a // b) end },
  pow = {
    function(g, a, b) return (g * b * a ^ (b - 1)):where(b:ne(0), 0) end,
    function(g, a, b) return (g * a ^ b * a:log()):where(a:ne(0), 0) end,
  },
  maximum = { share_of_larger, function(g, a, b) return share_of_larger(g, b, a) end },
  minimum = { function(g, a, b) return share_of_larger(g, b, a) end, share_of_larger },
}

for name, derivatives in pairs(BINARY) do
  local saves = name ~= "add" and name ~= "sub"
  local apply = autograd.builtin(name, function(node, a, b)
    if saves then
      node:save(a, b)
    end
    return ops[name](a, b)
  end, function(node, grad)
    local needs, a, b = node.needs, node:saved()
    return needs[1] and derivatives[1](grad, a, b), needs[2] and derivatives[2](grad, a, b)
  end)
  Tensor[name] = function(a, b) return apply(operand(a, b), operand(b, a)) end
end

for _, name in ipairs({ "idiv", "eq", "ne", "lt", "le", "gt", "ge" }) do
  Tensor[name] = function(a, b) return ops[name](operand(a, b), operand(b, a)) end
end

local where = autograd.builtin("where", function(node, condition, a, b)
  node:save(condition)
  return ops.where(condition, a, b)
end, function(node, grad)
  local condition, zero = node:saved(), operand(0, grad)
  return nil, ops.where(condition, grad, zero), ops.where(condition, zero, grad)
end)

--- This tensor's elements where `condition` holds, and `otherwise` elsewhere.
---@param condition rille.Operand
---@param otherwise rille.Operand
---@return rille.Tensor
function Tensor:where(condition, otherwise)
  return where(operand(condition, self), self, operand(otherwise, self))
end

--- Limits each element to a range; either end may be nil. An element at an end keeps its gradient.
---@param low? rille.Operand
---@param high? rille.Operand
---@return rille.Tensor
function Tensor:clamp(low, high)
  local x = self
  if low then
    x = operand(low, x):where(x:lt(low), x)
  end
  return high and operand(high, x):where(x:gt(high), x) or x
end

--- Overwrites the elements with `source`, broadcast and converted. No gradient passes through it.
---@param source rille.Operand
---@return rille.Tensor self
function Tensor:copy_from(source)
  source = operand(source, self)
  if autograd.is_enabled() and (self.requires_grad or source.requires_grad) then
    shapes.fail("a write in place has no gradient; do it inside rille.no_grad, or detach first")
  end
  ops.copy(self, source)
  return self
end

for _, name in ipairs({ "add", "sub", "mul", "div", "idiv", "mod", "pow" }) do
  host.set_operator("__" .. name, Tensor[name])
end
host.set_operator("__unm", function(x) return x:neg() end)

local function mask(value, beside)
  local tensor = operand(value, beside)
  if tensor.dtype ~= "bool" then
    shapes.fail("&, | and ~ work on bool tensors, not %s; compare first, as in x:gt(0)",
      tensor.dtype)
  end
  return tensor
end

host.set_operator("__band", function(a, b) return mask(a, b):minimum(mask(b, a)) end)
host.set_operator("__bor", function(a, b) return mask(a, b):maximum(mask(b, a)) end)
host.set_operator("__bnot", function(x) return mask(x, x):eq(false) end)

-- Lua makes the result of < and <= a boolean, so they can only compare single numbers.
for _, name in ipairs({ "lt", "le" }) do
  host.set_operator("__" .. name, function(a, b)
    local result = Tensor[name](a, b)
    if result:numel() ~= 1 then
      shapes.fail("< and > compare single numbers; for %s use :lt, :le, :gt or :ge",
        shapes.text(result.shape))
    end
    return result:item()
  end)
end
