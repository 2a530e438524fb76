local autograd = require("rille.autograd")
local tables = require("rille.tables")
local tensor = require("rille.tensor")

--- Divides a forest's tokens among ranks by position: of N ranks, rank r has those at r, r + N,
--- r + 2N... of every chain (arXiv:2311.09431). A stripe is again a forest, with no padding, and
--- early and late tokens are spread evenly, so every rank has the same share of causal attention.
---@class rille.Stripes
---@field mesh rille.Mesh
---@field rank integer
---@field size integer
---@field parts rille.Part[] The whole forest's.
---@field device string
---@field tokens rille.Division
---@field wanted rille.Division The batch's `rows`.
---@field blocks? rille.Block[] The ring's, once it has needed them.
local Stripes = {}
Stripes.__index = Stripes

--- Some things, each of which one rank has.
---@class rille.Division
---@field counts integer[]
---@field own rille.Tensor This rank's, from 0.
---@field by_rank rille.Tensor All, rank after rank.
---@field places rille.Tensor Where each one is in that list.

---@class rille.Batch
---@field whole? rille.Batch Under context parallelism: the batch of which this is a stripe.
---@field stripe? rille.Tensor Its tokens' rows in that batch, from 0.
---@field stripes? rille.Stripes

--- A list of indexes that outlasts the pass, for the backward one.
---@param list integer[]
---@return rille.Tensor
function Stripes:indexes(list)
  return tensor.tensor(list, { dtype = "i32", device = self.device }):retain()
end

--- The positions, within a rank's stripe, at which a part begins and ends.
---@param part rille.Part
---@param rank integer
---@return integer first, integer after
function Stripes:span(part, rank)
  local before = part.position - rank + self.size - 1
  return before // self.size, (before + part.count) // self.size
end

---@private
---@param ranks integer[] Each thing's.
---@return rille.Division, integer[] places_on_ranks From 0.
function Stripes:divide(ranks)
  local lists, counts, by_rank, places, on_ranks = {}, {}, {}, {}, {}
  for rank = 1, self.size do
    lists[rank] = {}
  end
  for i, rank in ipairs(ranks) do
    on_ranks[i] = #lists[rank + 1]
    table.insert(lists[rank + 1], i - 1)
  end
  for rank, list in ipairs(lists) do
    counts[rank] = #list
    tables.append(by_rank, list)
  end
  for place, i in ipairs(by_rank) do
    places[i + 1] = place - 1
  end
  return { counts = counts, own = self:indexes(lists[self.rank + 1]),
    by_rank = self:indexes(by_rank), places = self:indexes(places) }, on_ranks
end

--- This rank's stripe of a batch.
---@param whole rille.Batch
---@param mesh rille.Mesh
---@return rille.Batch
function Stripes.cut(whole, mesh)
  local rank, size = mesh.places.context, mesh.degrees.context
  local self = setmetatable({ mesh = mesh, rank = rank, size = size, parts = whole.parts,
    device = whole.ids.device }, Stripes)
  local ranks, wanted_ranks, rows = {}, {}, {}
  for _, part in ipairs(whole.parts) do
    for position = part.position, part.position + part.count - 1 do
      ranks[#ranks + 1] = position % size
    end
  end
  local tokens, own_rows = self:divide(ranks)
  for i, row in ipairs(whole.rows:to_list()) do
    wanted_ranks[i] = ranks[row + 1]
    rows[#rows + 1] = ranks[row + 1] == rank and own_rows[row + 1] or nil
  end
  self.tokens, self.wanted = tokens, self:divide(wanted_ranks)
  local batch = tables.merged(whole)
  batch.whole, batch.stripe, batch.stripes, batch.parts = whole, tokens.own, self, nil
  batch.tokens, batch.row_list, batch.rows = tokens.counts[rank + 1], rows, self:indexes(rows)
  batch.ids = whole.ids:index_select(1, tokens.own)
  batch.positions = whole.positions:index_select(1, tokens.own)
  batch.targets = whole.targets and #whole.targets > 0
    and whole.targets:index_select(1, self.wanted.own) or whole.targets
  batch.segments = whole.segments:detach():retain()
  return batch
end

--- All ranks compute the same loss from the result, so each takes its own part of the gradient.
local join = autograd.builtin("join stripes", function(node, x, comm, division)
  node.own = division.own
  return comm:all_gather(x, { counts = division.counts }):index_select(1, division.places)
end, function(node, grad)
  return grad:index_select(1, node.own)
end)

--- A row for each of the whole batch's `rows`, from each rank's for its own.
---@param x rille.Tensor
---@return rille.Tensor
function Stripes:join(x)
  local scope <close> = tensor.scope()
  return scope:keep(join(x, self.mesh:comm("context"), self.wanted))
end

return Stripes
