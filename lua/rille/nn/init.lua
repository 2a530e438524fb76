local autograd = require("rille.autograd")
local functional = require("rille.nn.functional")
local json = require("rille.json")
local tensor = require("rille.tensor")

--- Building blocks. A module is a table of parameters and other modules that can be called.
---@class rille.nn
local M = { functional = functional }

---@class rille.Module
---@field forward fun(self: any, ...): ...
---@field [string] any
---@overload fun(...): ...
local Module = {}
Module.__index = Module

function Module:__call(...)
  return self:forward(...)
end

--- Makes a table a module, which calling passes to `forward`.
---@param fields table
---@param forward fun(self: any, ...): ...
---@return rille.Module
function M.module(fields, forward)
  fields.forward = forward
  return setmetatable(fields, Module)
end

--- Marks a tensor as a weight to be trained.
---@param weight rille.Tensor
---@return rille.Tensor weight
function M.parameter(weight)
  weight.requires_grad, weight.is_parameter = true, true
  return weight:retain()
end

local function collect(holder, path, found, seen)
  for _, key in ipairs(json.keys(holder)) do
    local value = holder[key]
    local name = path .. tostring(math.type(key) == "integer" and key - 1 or key)
    if tensor.is_tensor(value) and value.is_parameter and not seen[value] then
      seen[value], value.name, found[#found + 1] = true, value.name or name, value
    elseif type(value) == "table" and not seen[value] then
      seen[value] = true
      collect(value, name .. ".", found, seen)
    end
  end
  return found
end

--- The parameters in a module or any table, each once, in a fixed order. Each gets its path as its
--- `name`, with lists counted from 0 as in weight files: "layers.0.mlp.up_proj.weight".
---@param holder table
---@return rille.Tensor[]
function M.parameters(holder)
  return collect(holder, "", {}, { [holder] = true })
end

Module.parameters = M.parameters

---@class rille.nn.Options
---@field bias? boolean A linear block has one unless this is false.
---@field eps? number Of a norm.
---@field unset? boolean Leaves the weights without values, as they are about to be loaded.

---@param shape integer[]
---@param options? rille.nn.Options
---@param values fun(): rille.Operand
local function weight_of(shape, options, values)
  local weight = M.parameter(tensor.empty(shape, { packed = #shape == 2 }))
  if not (options and options.unset) then
    local _ <close> = tensor.scope()
    autograd.no_grad(weight.copy_from, weight, values())
  end
  return weight
end

--- y = x Wᵀ + b, with W [outputs, inputs].
---@param inputs integer
---@param outputs integer
---@param options? rille.nn.Options
---@return rille.Module
function M.linear(inputs, outputs, options)
  local function uniform(shape)
    return weight_of(shape, options, function() return (tensor.rand(shape) * 2 - 1) / inputs ^ 0.5 end)
  end
  local fields = { weight = uniform({ outputs, inputs }) }
  fields.bias = not (options and options.bias == false) and uniform({ outputs }) or nil
  return M.module(fields, function(self, x)
    return functional.linear(x, self.weight, self.bias)
  end)
end

--- Looks up a vector for each of a list of ids, which count from 0.
---@param count integer
---@param width integer
---@param options? rille.nn.Options
---@return rille.Module
function M.embedding(count, width, options)
  local weight = weight_of({ count, width }, options, function() return tensor.randn(count, width) end)
  return M.module({ weight = weight }, function(self, ids)
    return self.weight:index_select(1, ids)
  end)
end

--- Root-mean-square normalisation of the last axis.
---@param width integer
---@param options? rille.nn.Options
---@return rille.Module
function M.rms_norm(width, options)
  local weight = weight_of({ width }, options, function() return 1 end)
  return M.module({ weight = weight, eps = options and options.eps or 1e-6 }, function(self, x)
    return functional.rms_norm(x, self.weight, self.eps)
  end)
end

--- Applies modules or functions one after another.
---@param ... rille.Module|function
---@return rille.Module
function M.sequential(...)
  return M.module({ ... }, function(self, x)
    for _, each in ipairs(self) do
      x = each(x)
    end
    return x
  end)
end

return M
