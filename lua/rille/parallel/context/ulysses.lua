local autograd = require("rille.autograd")
local functional = require("rille.nn.functional")
local repeated = require("rille.tables").repeated
local tensor = require("rille.tensor")

--- Attention over stripes by heads (arXiv:2309.14509): the ranks trade some tokens of all heads for
--- all tokens of some heads, and back. The result has the bits of one rank's.
---@class rille.parallel.context.ulysses
local M = {}

local exchange = autograd.builtin("all_to_all", function(node, x, comm, sent, received)
  node.comm, node.sent, node.received = comm, sent, received
  return (comm:all_to_all(x, { send_counts = sent, receive_counts = received }))
end, function(node, grad)
  return (node.comm:all_to_all(grad, { send_counts = node.received, receive_counts = node.sent }))
end)

--- [own tokens, heads, width] -> [tokens, own heads, width]
local function by_heads(comm, x, tokens)
  local scope <close> = tensor.scope()
  local own, heads, width = #x, x:size(2) // comm.size, x:size(3)
  x = x:reshape(own, comm.size, heads, width):transpose(1, 2):reshape(comm.size * own, heads, width)
  x = exchange(x, comm, repeated(own, comm.size), tokens.counts)
  return scope:keep(x:index_select(1, tokens.places))
end

--- The reverse.
local function by_tokens(comm, x, tokens)
  local scope <close> = tensor.scope()
  local own, heads, width = tokens.counts[comm.rank + 1], x:size(2), x:size(3)
  x = exchange(x:index_select(1, tokens.by_rank), comm, tokens.counts, repeated(own, comm.size))
  x = x:reshape(comm.size, own, heads, width):transpose(1, 2)
  return scope:keep(x:reshape(own, comm.size * heads, width))
end

--- Repeats key heads, as seldom as it takes for each rank's query heads to have theirs.
local function for_ranks(x, heads, ranks)
  local group, each = heads // x:size(2), heads // ranks
  local unit = math.min(group, each)
  while group % unit ~= 0 or each % unit ~= 0 do
    unit = unit - 1
  end
  local picks = {}
  for head = 0, heads - 1, unit do
    picks[#picks + 1] = head // group
  end
  return unit == group and x or x:index_select(2, picks)
end

--- What `model.attention` gives for a stripe.
---@param comm rille.Communicator
---@param q rille.Tensor
---@param k rille.Tensor
---@param v rille.Tensor
---@param batch rille.Batch A stripe.
---@param options rille.AttentionOptions
---@return rille.Tensor out, rille.Tensor logsumexp
function M.attend(comm, q, k, v, batch, options)
  local scope <close> = tensor.scope()
  local tokens, heads = batch.stripes.tokens, q:size(2)
  q = by_heads(comm, q, tokens)
  k = by_heads(comm, for_ranks(k, heads, comm.size), tokens)
  v = by_heads(comm, for_ranks(v, heads, comm.size), tokens)
  local out, logsumexp = functional.attention(q, k, v, batch.segments, options)
  out = by_tokens(comm, out, tokens)
  return scope:keep(out, by_tokens(comm, logsumexp:unsqueeze(3), tokens):squeeze(3))
end

return M
