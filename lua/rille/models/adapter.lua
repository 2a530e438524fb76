local errors = require("rille.errors")
local json = require("rille.json")
local moves = require("rille.ranks.moves")
local nn = require("rille.nn")
local random = require("rille.random")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- LoRA (arXiv:2106.09685): some linear blocks compute W x + scale B A x, and only A and B learn.
---@class rille.Adapter
---@field factors table<string, rille.Factors> By the block's name.
---@field config table<string, any> What PEFT's adapter_config.json says of ranks and scales.
---@field folder? string Where it was read from, unless it is fresh.
local Adapter = {}
Adapter.__index = Adapter

---@class rille.Factors
---@field a rille.Tensor [rank, in]
---@field b rille.Tensor [out, rank]
---@field scale number

---@class rille.AdapterSettings
---@field rank integer
---@field alpha number The scale is alpha / rank.
---@field targets? string[] Endings of the blocks' names, such as q_proj; by default, all.
---@field seed? integer

--- The linear blocks in a network's layers, but for routers and their experts:
--- their weights, by the blocks' names.
---@param network rille.Network
---@return table<string, rille.Tensor>
function Adapter.blocks_of(network)
  local blocks = json.object()
  for _, weight in ipairs(nn.parameters(network.model.layers)) do
    if weight:dim() == 2 and not (weight.stack or weight.is_router or weight.is_fixed) then
      blocks[weight.name:gsub("%.weight$", "")] = weight
    end
  end
  return blocks
end

--- An adapter with no factors yet.
---@param config table<string, any>
---@param folder? string
---@return rille.Adapter
function Adapter.new(config, folder)
  return setmetatable({ factors = json.object(), config = config, folder = folder }, Adapter)
end

--- Zeros that have one axis in common with a weight, and are divided along it as that is.
local function factor_for(weight, axis, rank)
  local share = shares.factor(weight.share or { whole = weight.shape, ranges = {} }, axis, rank)
  local shape, elements = shares.shape(share)
  local factor = tensor.zeros(shape, { packed = elements > 0, device = weight.device })
  factor.share = weight.share and share
  return nn.parameter(factor)
end

--- Gives a block factors, which are zero.
---@param name string
---@param weight rille.Tensor The block's.
---@param rank integer
---@param scale number
---@return rille.Factors
function Adapter:add(name, weight, rank, scale)
  local a, b = factor_for(weight, 2, rank), factor_for(weight, 1, rank)
  a.name, b.name = name .. ".lora_A.weight", name .. ".lora_B.weight"
  self.factors[name] = { a = a, b = b, scale = scale }
  return self.factors[name]
end

--- Tells whether a block's name is `ending`, or ends with it after a dot.
---@param name string
---@param ending string
---@return boolean
function Adapter.ends_with(name, ending)
  return ("." .. name):sub(-1 - #ending) == "." .. ending
end

--- The names of the blocks that some targets pick, and the targets, which are by default all.
---@param blocks table<string, rille.Tensor>
---@param targets? string[]
---@return table<string, true>, string[]
function Adapter.choose(blocks, targets)
  local kinds, is_chosen = json.object(), {}
  for _, name in ipairs(json.keys(blocks)) do
    kinds[name:match("[^.]*$")] = true
  end
  targets = targets and targets[1] and targets or json.keys(kinds)
  for _, target in ipairs(targets) do
    local is_found = false
    for name in pairs(blocks) do
      if Adapter.ends_with(name, target) then
        is_chosen[name], is_found = true, true
      end
    end
    if not is_found then
      errors.usage("LoRA cannot adapt %s; the model's layers have %s", target,
        table.concat(json.keys(kinds), ", "))
    end
  end
  return is_chosen, targets
end

--- PEFT takes an ending such as up_proj for the routed experts too, so beside them names are whole.
local function targets_for_peft(network, is_chosen, endings)
  local has_experts = require("rille.models.experts").blocks_of(network)[1] ~= nil
  return has_experts and json.keys(is_chosen) or endings
end

--- An adapter that changes nothing yet: B is zero, and A is drawn as PEFT draws it.
---@param network rille.Network
---@param settings rille.AdapterSettings
---@return rille.Adapter
function Adapter.fresh(network, settings)
  local rank, alpha, blocks = settings.rank, settings.alpha, Adapter.blocks_of(network)
  if math.type(rank) ~= "integer" or rank < 1 or type(alpha) ~= "number" then
    error("load: a fresh adapter needs a whole rank from 1 up, and an alpha", 0)
  end
  local is_chosen, targets = Adapter.choose(blocks, settings.targets)
  local config = json.object({ r = rank })
  config.lora_alpha = math.tointeger(alpha) or alpha
  config.target_modules = targets_for_peft(network, is_chosen, targets)
  local adapter = Adapter.new(config)
  for _, name in ipairs(json.keys(blocks)) do
    if is_chosen[name] then
      local a = adapter:add(name, blocks[name], rank, alpha / rank).a
      local _ <close> = tensor.scope()
      local shape = shares.whole_shape(a)
      local uniform = tensor.rand(shape, { stream = random.stream(settings.seed or 0, name) })
      shares.take(a, (uniform * 2 - 1) / shape[2] ^ 0.5)
    end
  end
  return adapter
end

--- The factors, in a fixed order.
---@return rille.Tensor[]
function Adapter:parameters()
  return nn.parameters(self.factors)
end

---@private
---@return rille.Factors?
function Adapter:factors_of(weight)
  return self.factors[(weight.name:gsub("%.weight$", ""))]
end

local linear = nn.functional.linear

local function adapted_linear(self, x)
  local lora = self.lora
  return linear(x, self.weight, self.bias) + linear(linear(x, lora.a) * lora.scale, lora.b)
end

--- A copy of a tree of modules in which the adapter acts. The two share their weights.
---@generic T: table
---@param holder T
---@return T
function Adapter:attached_to(holder)
  local copy = {}
  for key, value in pairs(holder) do
    copy[key] = nn.is_part(value) and self:attached_to(value) or value
  end
  copy.lora = tensor.is_tensor(copy.weight) and self:factors_of(copy.weight) or nil
  copy.forward = copy.lora and adapted_linear or copy.forward
  return setmetatable(copy, getmetatable(holder))
end

--- The whole of W + scale B A, in f32; or of W, if the adapter leaves it alone.
---@param weight rille.Tensor
---@return rille.Tensor
function Adapter:merged(weight)
  local factors = self:factors_of(weight)
  if not factors then
    return moves.whole(weight)
  end
  local scope <close> = tensor.scope()
  local product = moves.whole(factors.b):detach():matmul(moves.whole(factors.a):detach())
  return scope:keep(moves.whole(weight):to("f32") + product * factors.scale)
end

return Adapter
