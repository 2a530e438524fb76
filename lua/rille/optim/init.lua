local errors = require("rille.errors")
local ops = require("rille.tensor.ops")
local safetensors = require("rille.safetensors")
local tensor = require("rille.tensor")

--- Optimisers.
---@class rille.optim
local M = { schedule = require("rille.optim.schedules").schedule }

--- An optimiser's settings are its fields, which may change between steps.
---@class rille.AdamWOptions
---@field lr? number 1e-3 by default.
---@field beta1? number 0.9.
---@field beta2? number 0.999.
---@field eps? number 1e-8.
---@field weight_decay? number 0. It spares vectors: biases and norms.
---@field max_grad_norm? number Scales all gradients down to this joint norm; 0, the default, is off.
---@field schedule? fun(update: integer): number The share of `lr` for each update.

local DEFAULTS = { lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0,
  max_grad_norm = 0, schedule = function() return 1 end }

---@class rille.AdamW: rille.AdamWOptions
---@field parameters rille.Tensor[]
---@field updates integer How many steps it has taken.
---@field moments table<rille.Tensor, rille.Tensor[]> Each parameter's mean and variance.
local AdamW = setmetatable({}, { __index = DEFAULTS })
AdamW.__index = AdamW

--- AdamW (arXiv:1711.05101) on f32 parameters.
---@param parameters rille.Tensor[]|{ parameters: function } A list, a model or a module.
---@param options? rille.AdamWOptions
---@return rille.AdamW
function M.adamw(parameters, options)
  local self = { updates = 0, moments = {} }
  self.parameters = parameters.parameters and parameters:parameters() or parameters
  for key, value in pairs(options or {}) do
    if DEFAULTS[key] == nil then
      error(("adamw has no option %s"):format(key), 2)
    end
    self[key] = value
  end
  return setmetatable(self, AdamW)
end

--- The joint norm of all gradients.
---@return number
function AdamW:grad_norm()
  local _ <close> = tensor.scope()
  local squares = {}
  for _, parameter in ipairs(self.parameters) do
    squares[#squares + 1] = parameter.grad and ops.sum_squares(parameter.grad)
  end
  return #squares > 0 and math.sqrt(tensor.stack(squares):sum():item()) or 0.0
end

--- The learning rate of the next step.
---@return number
function AdamW:next_lr()
  return self.lr * self.schedule(self.updates + 1)
end

--- Drops the gradients.
function AdamW:zero_grad()
  local elements = 0
  for _, parameter in ipairs(self.parameters) do
    elements = elements + (parameter.grad and parameter:numel() or 0)
    parameter.grad = nil
  end
  if elements > 1 << 22 then
    collectgarbage() -- rather than free them, since a hook may have kept one
  end
end

---@param parameter rille.Tensor
---@return rille.Tensor mean, rille.Tensor variance
function AdamW:moments_of(parameter)
  self.moments[parameter] = self.moments[parameter]
    or { tensor.zeros_like(parameter):retain(), tensor.zeros_like(parameter):retain() }
  return table.unpack(self.moments[parameter])
end

--- Clips the gradients, updates the parameters and drops the gradients. A parameter without one
--- moves as if it were zero. If any is not finite, nothing changes, and this raises.
---@return number grad_norm Before clipping.
function AdamW:step()
  local norm = self:grad_norm()
  if norm ~= norm or norm == math.huge then
    self:zero_grad()
    errors.fail("the gradient is not finite, so the update was not applied")
  end
  local scale = self.max_grad_norm > 0 and math.min(1, self.max_grad_norm / (norm + 1e-6)) or 1
  local lr = self:next_lr()
  self.updates = self.updates + 1
  for _, parameter in ipairs(self.parameters) do
    if parameter.requires_grad then
      local grad, mean, variance = parameter.grad, self:moments_of(parameter)
      grad = grad and parameter:is_packed() and grad:pack() or grad
      ops.adamw(parameter, grad, mean, variance, self.updates, lr, self.beta1, self.beta2, self.eps,
        parameter:dim() > 1 and self.weight_decay or 0, scale)
    end
  end
  self:zero_grad()
  return norm
end

--- Rises whenever the optimiser changes.
---@return integer
function AdamW:version()
  return self.updates
end

local FILE = "/adamw.safetensors"

---@param parameter rille.Tensor
---@param place integer
local function moment_names(parameter, place)
  return (parameter.name or place) .. ".mean", (parameter.name or place) .. ".variance"
end

--- Stores the step count and the moments in a folder.
---@param folder string
function AdamW:save(folder)
  local entries = { { name = "updates", tensor = tensor.tensor(self.updates, "i64") } }
  for place, parameter in ipairs(self.parameters) do
    for i, moment in ipairs(self.moments[parameter] or {}) do
      entries[#entries + 1] = { name = select(i, moment_names(parameter, place)), tensor = moment }
    end
  end
  safetensors.write(folder .. FILE, entries)
end

--- Takes up what `save` stored.
---@param folder string
function AdamW:restore(folder)
  local file <close> = safetensors.open(folder .. FILE)
  self.updates = file:read("updates"):item()
  for place, parameter in ipairs(self.parameters) do
    local mean_name, variance_name = moment_names(parameter, place)
    if file.entries[mean_name] then
      local mean, variance = self:moments_of(parameter)
      file:read_into(mean_name, mean)
      file:read_into(variance_name, variance)
    else
      self.moments[parameter] = nil
    end
  end
end

return M
