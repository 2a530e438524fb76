local device = require("rille.device")
local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local random = require("rille.random")
local shapes = require("rille.tensor.shapes")

--- Making tensors. Sizes come as one list or as separate arguments; options may follow them.
---@class rille.tensor.create
local M = {}

---@class rille.TensorOptions
---@field dtype? rille.Dtype f32 by default.
---@field device? string The current one by default.
---@field requires_grad? boolean
---@field packed? boolean Stores a matrix as its device's matmul reads weights.
---@field stream? rille.Stream Where `rand` and `randn` draw from, if not the default stream.

local KNOWN = { dtype = true, device = true, requires_grad = true, packed = true, stream = true }
local DEFAULTS = {}

---@param shape integer[]
---@param options rille.TensorOptions
---@param dtype? rille.Dtype If the options give none.
---@param zeroed? boolean
---@return rille.Tensor
local function allocate(shape, options, dtype, zeroed)
  for key in pairs(options) do
    if not KNOWN[key] then
      shapes.fail("a new tensor has no option %s", tostring(key))
    end
  end
  local place = options.device or device.current()
  local tensor = host.allocate(shape, options.dtype or dtype, place, options.packed, zeroed)
  if options.requires_grad then
    tensor.requires_grad = true
  end
  return tensor
end

---@return integer[], rille.TensorOptions
local function sizes_and_options(...)
  if type((...)) == "table" then
    return (...), select(2, ...) or DEFAULTS
  end
  local sizes = { ... }
  return sizes, type(sizes[#sizes]) == "table" and table.remove(sizes) or DEFAULTS
end

local function flatten(data, shape, axis, list)
  local is_list = type(data) == "table"
  if is_list ~= (axis <= #shape) or (is_list and #data ~= shape[axis]) then
    shapes.fail("tensor: the rows are of unequal length or depth; the first give %s",
      shapes.text(shape))
  elseif not is_list then
    list[#list + 1] = data
  elseif axis == #shape then
    table.move(data, 1, #data, #list + 1, list)
  else
    for i = 1, #data do
      flatten(data[i], shape, axis + 1, list)
    end
  end
  return list
end

--- A tensor of a number, a boolean, or nested lists of them.
---@param data number|boolean|table
---@param options? rille.TensorOptions|rille.Dtype
---@return rille.Tensor
function M.tensor(data, options)
  options = type(options) == "string" and { dtype = options } or options or DEFAULTS
  ---@cast options rille.TensorOptions
  local shape, first = {}, data
  while type(first) == "table" and #shape <= 8 do
    shape[#shape + 1], first = #first, first[1]
  end
  local tensor = allocate(shape, options, type(first) == "boolean" and "bool" or "f32")
  local plain = options.packed and host.allocate(shape, tensor.dtype, tensor.device) or tensor
  host.set_list(plain, #shape == 1 and data --[[@as table]] or flatten(data, shape, 1, {}))
  if plain ~= tensor then
    ops.copy(tensor, plain)
  end
  return tensor
end

--- Makes the other side of an operator a tensor: a number becomes a scalar, a list a tensor.
---@param value rille.Tensor|number|boolean|table
---@param beside rille.Tensor
---@return rille.Tensor
function M.operand(value, beside)
  if host.is_tensor(value) then
    return value --[[@as rille.Tensor]]
  end
  local dtype = math.type(value) == "integer" and "i64" or nil
  return M.tensor(value --[[@as table]], { dtype = dtype, device = beside.device })
end

--- A tensor whose elements are not yet set.
---@param ... integer|integer[]|rille.TensorOptions
---@return rille.Tensor
function M.empty(...)
  return allocate(sizes_and_options(...))
end

--- A tensor of zeros.
---@param ... integer|integer[]|rille.TensorOptions
---@return rille.Tensor
function M.zeros(...)
  local shape, options = sizes_and_options(...)
  return allocate(shape, options, nil, true)
end

--- A tensor whose elements are all `value`.
---@param shape integer[]
---@param value number|boolean
---@param options? rille.TensorOptions
---@return rille.Tensor
function M.full(shape, value, options)
  local tensor = allocate(shape, options or DEFAULTS, type(value) == "boolean" and "bool" or "f32")
  ops.copy(tensor, M.operand(value, tensor))
  return tensor
end

--- A tensor of ones.
---@param ... integer|integer[]|rille.TensorOptions
---@return rille.Tensor
function M.ones(...)
  local shape, options = sizes_and_options(...)
  return M.full(shape, 1, options)
end

--- An unset tensor with another's shape, dtype, device and layout.
---@param like rille.Tensor
---@return rille.Tensor
function M.empty_like(like)
  return host.allocate(like.shape, like.dtype, like.device, like:is_packed())
end

--- Zeros with another tensor's shape, dtype, device and layout.
---@param like rille.Tensor
---@return rille.Tensor
function M.zeros_like(like)
  return host.allocate(like.shape, like.dtype, like.device, like:is_packed(), true)
end

--- The numbers from `first` up to but without `stop`; `arange(n)` gives 0 to n - 1. Integers give
--- i64, unless options after the numbers say otherwise.
---@param ... number|rille.TensorOptions `stop`, or `first`, `stop` and perhaps `step`.
---@return rille.Tensor
function M.arange(...)
  local numbers, options = sizes_and_options(...)
  local first, stop, step = numbers[2] and numbers[1] or 0, numbers[2] or numbers[1], numbers[3] or 1
  if type(stop) ~= "number" or step == 0 then
    shapes.fail("arange: give an end, or a start, an end and a step that is not 0")
  end
  local whole = math.type(first + stop + step) == "integer"
  local tensor = allocate({ math.max(0, math.ceil((stop - first) / step)) }, options,
    whole and "i64" or "f32")
  local count = host.allocate(tensor.shape, "i64", tensor.device)
  ops.fill_count(count)
  ops.copy(tensor, ops.add(ops.mul(count, M.operand(step, count)), M.operand(first, count)))
  return tensor
end

local function drawn(op, shape, options)
  local tensor = allocate(shape, options)
  local direct = tensor.dtype == "f32" and tensor:is_contiguous()
  local draws = direct and tensor or host.allocate(shape, "f32", tensor.device)
  ops[op](draws, (options.stream or random.default):bits())
  if not direct then
    ops.copy(tensor, draws)
  end
  return tensor
end

--- Uniform draws from [0, 1).
---@param ... integer|integer[]|rille.TensorOptions
---@return rille.Tensor
function M.rand(...)
  return drawn("fill_uniform", sizes_and_options(...))
end

--- Draws from the standard normal distribution.
---@param ... integer|integer[]|rille.TensorOptions
---@return rille.Tensor
function M.randn(...)
  return drawn("fill_normal", sizes_and_options(...))
end

return M
