local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local tensor = require("rille.tensor")

--- What one rank keeps of a weight. Loading, the gradient's sum and norm, checkpoints and
--- resharding all follow from this, whichever axis divided it. Nothing here talks to other ranks.
---@class rille.ranks.shares
local M = {}

--- A first place, from 1, and a count.
---@alias rille.Range integer[]

--- It does not change once its tensor has memory, so tensors may have the same one.
---@class rille.Share
---@field whole integer[] The shape of the undivided tensor.
---@field ranges table<integer, rille.Range[]> By axis, in the order in which they are kept. An axis
--- without any is whole. Two ranks' ranges are equal or disjoint.
---@field is_partial? boolean Tensor ranks each compute a part of its gradient, not all of it.

---@class rille.Tensor
---@field share? rille.Share

--- A block of the whole tensor that a rank keeps.
---@class rille.Piece
---@field first integer[] Its corner in the whole.
---@field at integer[] Its corner in the rank's tensor.
---@field shape integer[]

--- A weight's share, which is all of it until `keep` or `drop` says otherwise.
---@param weight rille.Tensor
---@return rille.Share
function M.of(weight)
  weight.share = weight.share or { whole = weight.shape, ranges = {} }
  return weight.share
end

--- Says that this rank keeps only some ranges along one axis of a weight that has no memory yet.
---@param weight rille.Tensor
---@param axis integer
---@param ranges rille.Range[]
function M.keep(weight, axis, ranges)
  local all = M.of(weight).ranges
  if all[axis] and #all[axis] > 0 and #ranges > 0 then
    error(("axis %d of %s is divided twice"):format(axis, weight.name))
  end
  all[axis] = all[axis] and {} or ranges
end

--- Says that this rank keeps nothing of a weight. It stays among the parameters, with no rows.
---@param weight rille.Tensor
function M.drop(weight)
  M.keep(weight, 1, {})
end

--- The shape of the undivided tensor.
---@param of rille.Tensor
---@return integer[]
function M.whole_shape(of)
  return of.share and table.move(of.share.whole, 1, #of.share.whole, 1, {}) or of.shape
end

--- How many elements a shape has.
---@param shape integer[]
---@return integer
function M.elements(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

--- The shape of what a rank keeps.
---@param share rille.Share
---@return integer[] shape
---@return integer elements
function M.shape(share)
  local shape = {}
  for axis, size in ipairs(share.whole) do
    shape[axis] = share.ranges[axis] and 0 or size
    for _, range in ipairs(share.ranges[axis] or {}) do
      shape[axis] = shape[axis] + range[2]
    end
  end
  return shape, M.elements(shape)
end

local function with(list, last)
  local longer = table.move(list, 1, #list, 1, {})
  longer[#list + 1] = last
  return longer
end

--- The blocks of a share, in a fixed order.
---@param share rille.Share
---@return rille.Piece[]
function M.pieces(share)
  local pieces = { { first = {}, at = {}, shape = {} } }
  for axis, size in ipairs(share.whole) do
    local longer = {}
    for _, piece in ipairs(pieces) do
      local at = 1
      for _, range in ipairs(share.ranges[axis] or { { 1, size } }) do
        longer[#longer + 1] = { first = with(piece.first, range[1]), at = with(piece.at, at),
          shape = with(piece.shape, range[2]) }
        at = at + range[2]
      end
    end
    pieces = longer
  end
  return pieces
end

--- A view of a block of a tensor, with no history.
---@param of rille.Tensor
---@param corner integer[]
---@param shape integer[]
---@return rille.Tensor
function M.block(of, corner, shape)
  local view = of:detach()
  for axis, size in ipairs(shape) do
    view = view:narrow(axis, corner[axis], size)
  end
  return view
end

--- A tensor for a share, with no values yet.
---@param share rille.Share
---@param options rille.TensorOptions
---@return rille.Tensor
function M.empty(share, options)
  local shape, elements = M.shape(share)
  local result = tensor.empty(shape,
    { dtype = options.dtype, device = options.device, packed = options.packed and elements > 0 })
  result.share = share
  return result
end

--- Fills a tensor, divided or not, from rows of the whole: few enough at a time to stay in cache.
---@param target rille.Tensor With at least one axis.
---@param rows_of fun(first: integer, count: integer): rille.Tensor
function M.fill(target, rows_of)
  local share = target.share or { whole = target.shape, ranges = {} }
  local width = M.elements({ table.unpack(share.whole, 2) })
  local most = 32 * math.max(1, (1 << 14) // math.max(1, width))
  for _, piece in ipairs(M.pieces(share)) do
    local first, at, count = piece.first[1], piece.at[1], piece.shape[1]
    for done = 0, count - 1, most do
      local _ <close> = tensor.scope()
      piece.first[1], piece.at[1], piece.shape[1] = 1, at + done, math.min(most, count - done)
      ops.copy(M.block(target, piece.at, piece.shape),
        M.block(rows_of(first + done, piece.shape[1]), piece.first, piece.shape))
    end
  end
end

--- Fills a tensor, divided or not, from the whole.
---@param target rille.Tensor
---@param whole rille.Tensor
function M.take(target, whole)
  M.fill(target, function(first, count) return whole:detach():narrow(1, first, count) end)
end

--- Gives a weight the memory for its share. One that has values keeps its part of them.
---@param weight rille.Tensor
function M.allocate(weight)
  local share, layout = weight.share or { whole = weight.shape, ranges = {} }, weight.layout
  if layout or next(share.ranges) then
    local _ <close> = tensor.scope()
    local own = M.empty(share,
      layout or { dtype = weight.dtype, device = weight.device, packed = weight:is_packed() })
    if not layout then
      M.take(own, weight)
    end
    host.exchange(weight, own)
    weight.layout = nil
    require("rille.hooks").call("nn.parameter", weight)
  end
end

--- The share of a matrix that has one axis in common with another, as a LoRA factor has.
---@param share rille.Share The other's.
---@param axis integer
---@param size integer Of its own axis.
---@return rille.Share
function M.factor(share, axis, size)
  local whole, is_held = { size, size }, select(2, M.shape(share)) > 0
  whole[axis] = share.whole[axis]
  return { whole = whole, ranges = is_held and { [axis] = share.ranges[axis] } or { {} },
    is_partial = share.is_partial }
end

return M
