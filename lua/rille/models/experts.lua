local autograd = require("rille.autograd")
local blocks = require("rille.models.blocks")
local model_hooks = require("rille.models.hooks")
local nn = require("rille.nn")
local ops = require("rille.tensor.ops")
local tensor = require("rille.tensor")

--- Mixtures of experts: a router sends each token to a few of many small feed-forward blocks.
---@class rille.models.experts
local M = {}

local functional = nn.functional

---@class rille.Tensor
---@field stack? integer Of a weight: it is this many experts' weights, one below the other.
---@field form? rille.StoredForm How files hold such a weight.
---@field is_router? boolean

local MOST_EXPERTS, MOST_IN_ALL_LAYERS = 1 << 14, 1 << 18

--- The places of each row's largest scores, largest first; of those that tie, the first.
---@param scores rille.Tensor [tokens, experts]
---@param count integer
---@return rille.Tensor [tokens, count], i32.
function M.top(scores, count)
  return (-scores:detach()):argsort(2):narrow(2, 1, count):to("i32")
end

--- A router's rule: the likeliest experts, weighted by their probabilities.
---@param normalizes boolean Makes each token's weights sum to 1.
---@return rille.Chooser
function M.by_softmax(normalizes)
  return function(logits, block)
    local chosen = M.top(logits, block.per_token)
    return chosen,
      normalizes and logits:gather(2, chosen):softmax(2) or logits:softmax(2):gather(2, chosen)
  end
end

local function halves(both)
  local width = both:size(3) // 2
  return both:narrow(3, 1, width), both:narrow(3, width + 1, width)
end

local swiglu_of_halves = autograd.builtin("swiglu of halves", function(node, both)
  node:save(both)
  return ops.swiglu(halves(both))
end, function(node, grad)
  return tensor.cat({ ops.swiglu_grad(grad, halves(node:saved())) }, 3)
end)

---@param self rille.Module
---@param x rille.Tensor [tokens, width]
---@param chosen rille.Tensor [tokens, choices], i32: places in this module's own stack.
---@return rille.Tensor [tokens, choices, width]
local function run_experts(self, x, chosen)
  local both = functional.grouped_linear(x:unsqueeze(2), self.gate_up_proj, chosen, self.count,
    self.gate_up_proj_bias)
  return functional.grouped_linear(self.activate(both), self.down_proj, chosen, self.count,
    self.down_proj_bias)
end

--- Tensor ranks each take a part of every expert's width.
---@param traits rille.ExpertTraits
local function split_of(count, traits)
  local rows = { 1 } ---@type (integer|string)[]
  for section = 1, traits.activate and count or 2 * count do
    rows[section + 1] = "inner"
  end
  return { counts = { "inner" }, weights = { gate_up_proj = rows, gate_up_proj_bias = rows,
    down_proj = { 2, "inner" }, down_proj_bias = "once" } }
end

---@param traits rille.ExpertTraits
local function stack_of(config, count, traits)
  local hidden, inner = config:size("hidden_size"), traits.inner
  local function stacked(form, ...)
    local weight = nn.unset(...)
    weight.stack, weight.form = count, form
    return weight
  end
  local function matrices(outputs, inputs, ...)
    return stacked(traits.is_turned and { is_turned = true } or { parts = { ... } },
      count * outputs, inputs, { packed = true, dtype = config.matrix_dtype })
  end
  return nn.module({
    count = count, inner = inner, activate = traits.activate or swiglu_of_halves,
    split = split_of(count, traits),
    gate_up_proj = matrices(2 * inner, hidden, "gate_proj", "up_proj"),
    down_proj = matrices(hidden, inner, "down_proj"),
    gate_up_proj_bias = traits.bias and stacked({}, count * 2 * inner) or nil,
    down_proj_bias = traits.bias and stacked({}, count * hidden) or nil,
  }, run_experts)
end

---@param self rille.Module
---@param x rille.Tensor
---@param batch rille.Batch
local function mixture(self, x, batch)
  local chosen, weights = model_hooks.route(self, x, batch)
  local y = model_hooks.experts(self, x, chosen, weights, batch)
  return self.shared_experts and y + self.shared_experts(x) or y
end

--- From the router's logits [tokens, experts], in f32, and the block: the chosen experts, as
--- `top` gives them, and their weights.
---@alias rille.Chooser fun(logits: rille.Tensor, block: rille.Module): rille.Tensor, rille.Tensor

---@class rille.ExpertTraits
---@field count_key string The config's key for the number of experts.
---@field inner integer An expert's width.
---@field choose rille.Chooser
---@field router_name? "gate"|"router" As in files; `gate` by default.
---@field bias? boolean Of the router and the experts.
---@field is_turned? boolean Files hold the matrices stacked, as [experts, in, out].
---@field activate? fun(both: rille.Tensor): rille.Tensor For gates and values that alternate. By
--- default they are two halves, for SwiGLU.
---@field shared? rille.Module Takes every token, and is added.

--- A router and its experts, in place of a layer's feed-forward block.
---@param config rille.Config
---@param traits rille.ExpertTraits
---@return rille.Module
function M.block(config, traits)
  local count = config:size(traits.count_key, nil,
    math.min(MOST_EXPERTS, MOST_IN_ALL_LAYERS // config:size("num_hidden_layers")))
  if not traits.activate and (config:get("hidden_act") or "silu") ~= "silu" then
    config:refuse("hidden_act", "this family has silu")
  end
  local router = blocks.linear(config, config:size("hidden_size"), count, traits.bias)
  router.weight.is_router = true
  return nn.module({
    [traits.router_name or "gate"] = router, choose = traits.choose, count = count,
    per_token = config:size("num_experts_per_tok", nil, count),
    experts = stack_of(config, count, traits), shared_experts = traits.shared,
    split = { counts = {}, weights = {} },
  }, mixture)
end

--- The expert blocks of a network, in order.
---@param network rille.Network
---@return rille.Module[] blocks, integer[] layers The layer of each, from 0.
function M.blocks_of(network)
  local found, layers = {}, {}
  for index, layer in ipairs(network.model.layers) do
    if layer.mlp and layer.mlp.experts then
      found[#found + 1], layers[#found + 1] = layer.mlp, index - 1
    end
  end
  return found, layers
end

return M
