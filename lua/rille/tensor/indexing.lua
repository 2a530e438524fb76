local autograd = require("rille.autograd")
local create = require("rille.tensor.create")
local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local shapes = require("rille.tensor.shapes")

--- Subscripts, which count from 1, index tensors, which count from 0, and joining tensors.
---@class rille.tensor.indexing
local M = {}

---@class rille.Tensor
local Tensor = host.methods

local function index_tensor(index, beside)
  if host.is_tensor(index) then
    return index
  end
  return create.tensor(index, { dtype = "i64", device = beside.device })
end

local gather = autograd.builtin("gather", function(node, x, axis, index)
  node.axis, node.shape = axis, x.shape
  node:save(index)
  return ops.gather(x, axis, index)
end, function(node, grad)
  local index, leaf = node:saved(), node.needs[1].leaf
  local sums = leaf and (leaf.grad or create.zeros_like(leaf):retain())
    or create.zeros(node.shape, { dtype = grad.dtype, device = grad.device })
  ops.scatter_add(sums, node.axis, index, grad)
  if leaf then
    leaf.grad = sums -- in place: an embedding's gradient is too large to make and then add
    return nil
  end
  return sums
end)

--- Picks one element along `axis` for each of `index`, whose other axes match this tensor's.
---@param axis integer
---@param index rille.Tensor|table From 0.
---@return rille.Tensor
function Tensor:gather(axis, index)
  return gather(self, shapes.axis(self.shape, axis), index_tensor(index, self))
end

--- Spreads a list of indexes over all other axes of `shape`.
local function across(index, shape, axis)
  if index:dim() ~= 1 then
    shapes.fail("the index must be a list, not %s", shapes.text(index.shape))
  end
  local strides = {}
  for each = 1, #shape do
    strides[each] = each == axis and index:strides()[1] or 0
  end
  shape[axis] = index:numel()
  return host.view(index, shape, strides)
end

--- Picks whole slices along `axis`.
---@param axis integer
---@param index rille.Tensor|integer[] From 0.
---@return rille.Tensor
function Tensor:index_select(axis, index)
  axis = shapes.axis(self.shape, axis)
  return gather(self, axis, across(index_tensor(index, self), self.shape, axis))
end

local scatter_add = autograd.builtin("scatter_add", function(node, x, axis, index, values)
  node.axis = axis
  node:save(index)
  local sums = x:clone()
  ops.scatter_add(sums, axis, index, values)
  return sums
end, function(node, grad)
  return grad, nil, nil, ops.gather(grad, node.axis, node:saved())
end)

--- A copy with `values` added where `gather` would read.
---@param axis integer
---@param index rille.Tensor|table From 0.
---@param values rille.Operand
---@return rille.Tensor
function Tensor:scatter_add(axis, index, values)
  axis = shapes.axis(self.shape, axis)
  return scatter_add(self, axis, index_tensor(index, self), create.operand(values, self))
end

--- A copy with `values` added where `index_select` would read.
---@param axis integer
---@param index rille.Tensor|integer[] From 0.
---@param values rille.Operand
---@return rille.Tensor
function Tensor:index_add(axis, index, values)
  axis = shapes.axis(self.shape, axis)
  return self:scatter_add(axis, across(index_tensor(index, self), self.shape, axis), values)
end

--- A copy with the order along an axis reversed.
---@param axis integer
---@return rille.Tensor
function Tensor:flip(axis)
  local size = self:size(shapes.axis(self.shape, axis))
  return self:index_select(axis, create.arange(size - 1, -1, -1, { device = self.device }))
end

--- What `t[key]` gives: a view. The key is a subscript, or a list with one for each leading axis,
--- where `{ first, last }` is a range with both ends and `{}` is the whole axis.
---@param key integer|(integer|integer[])[]
---@return rille.Tensor
function Tensor:subscript(key)
  if host.is_tensor(key) then
    shapes.fail("a tensor is no subscript; use index_select, gather or where")
  elseif type(key) ~= "table" then
    return self:select(1, key)
  end
  local view, axis = self, 1
  for _, part in ipairs(key --[[@as table]]) do
    if axis > view:dim() then
      shapes.fail("%d subscripts are too many for %s", #key, shapes.text(self.shape))
    elseif type(part) == "table" and #part > 2 then
      shapes.fail("a range is { first, last }, with no step; index_select takes any places")
    elseif type(part) == "table" then
      local size = view:size(axis)
      local first = part[1] and shapes.place(part[1], size, "subscript", self.shape) or 1
      local last = part[2] and shapes.place(part[2], size, "subscript", self.shape) or size
      view, axis = view:narrow(axis, first, math.max(0, last - first + 1)), axis + 1
    else
      view = view:select(axis, part)
    end
  end
  return view
end

--- What `t[key] = value` does.
---@param key integer|(integer|integer[])[]
---@param value rille.Operand
function Tensor:assign(key, value)
  self:subscript(key):copy_from(value)
end

--- The Lua value at one subscript for each axis.
---@param ... integer
---@return any
function Tensor:get(...)
  return self:detach():subscript({ ... }):item()
end

host.set_operator("__len", function(x) return x:size(1) end)

local cat = autograd.builtin("cat", function(node, axis, ...)
  local parts, first = { ... }, ...
  local shape, sizes, total = first.shape, {}, 0
  for i, part in ipairs(parts) do
    sizes[i], shape[axis] = part.shape[axis], part.shape[axis]
    if part.dtype ~= first.dtype then
      shapes.fail("cat: the dtypes %s and %s differ; convert with :to", first.dtype, part.dtype)
    elseif part:dim() ~= first:dim() or not shapes.same(part.shape, shape) then
      shapes.fail("cat: %s and %s differ outside axis %d", shapes.text(first.shape),
        shapes.text(part.shape), axis)
    end
    total = total + sizes[i]
  end
  shape[axis], node.axis, node.sizes = total, axis, sizes
  local whole, done = host.allocate(shape, first.dtype, first.device), 0
  for i, part in ipairs(parts) do
    ops.copy(whole:narrow(axis, done + 1, sizes[i]), part)
    done = done + sizes[i]
  end
  return whole
end, function(node, grad)
  local grads, done = {}, 0
  for i, size in ipairs(node.sizes) do
    grads[i], done = grad:narrow(node.axis, done + 1, size), done + size
  end
  return nil, table.unpack(grads)
end)

local function check_parts(what, tensors)
  for i = 1, type(tensors) == "table" and math.max(1, #tensors) or 1 do
    if type(tensors) ~= "table" or not host.is_tensor(tensors[i]) then
      shapes.fail("%s: give a list of one or more tensors", what)
    end
  end
end

--- Joins tensors along an axis that they have.
---@param tensors rille.Tensor[]
---@param axis? integer The first by default.
---@return rille.Tensor
function M.cat(tensors, axis)
  check_parts("cat", tensors)
  return cat(shapes.axis(tensors[1].shape, axis or 1), table.unpack(tensors))
end

--- Joins tensors of one shape along a new axis.
---@param tensors rille.Tensor[]
---@param axis? integer The first by default.
---@return rille.Tensor
function M.stack(tensors, axis)
  check_parts("stack", tensors)
  local parts = {}
  for i, tensor in ipairs(tensors) do
    if not shapes.same(tensor.shape, tensors[1].shape) then
      shapes.fail("stack: the shapes %s and %s differ", shapes.text(tensors[1].shape),
        shapes.text(tensor.shape))
    end
    parts[i] = tensor:unsqueeze(axis or 1)
  end
  return M.cat(parts, axis)
end

return M
