local meeting = require("rille.ranks.meeting")
local ops = require("rille.tensor.ops")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- Moves the pieces of a divided tensor between ranks: into another layout, or whole to one rank.
--- All ranks go through one list of moves in one order, so no two can wait for each other.
---@class rille.ranks.moves
local M = {}

--- A block that one rank sends to another, or copies.
---@class rille.Move
---@field from integer
---@field to integer
---@field source integer[] Its corner in the sender's tensor.
---@field target integer[] And in the receiver's.
---@field shape integer[]

--- Names a piece's place in the whole.
---@param piece rille.Piece
---@return string
function M.key_of(piece)
  return table.concat(piece.first, " ")
end

--- The distinct pieces of some ranks' shares, each with its holders.
---@param all (rille.Share|false)[] By rank, from 1.
---@return { rank: integer, piece: rille.Piece }[][]
function M.holders(all)
  local list, by_key = {}, {}
  for place, share in ipairs(all) do
    for _, piece in ipairs(share and shares.pieces(share) or {}) do
      local key = M.key_of(piece)
      if not by_key[key] then
        by_key[key] = {}
        list[#list + 1] = by_key[key]
      end
      table.insert(by_key[key], { rank = place - 1, piece = piece })
    end
  end
  return list
end

--- The move of what two pieces have in common, if they have anything.
local function overlap(held, wanted, from, to)
  local move = { from = from, to = to, source = {}, target = {}, shape = {} }
  for axis, size in ipairs(held.shape) do
    local first = math.max(held.first[axis], wanted.first[axis])
    move.shape[axis] = math.min(held.first[axis] + size, wanted.first[axis] + wanted.shape[axis])
      - first
    move.source[axis] = held.at[axis] + first - held.first[axis]
    move.target[axis] = wanted.at[axis] + first - wanted.first[axis]
    if move.shape[axis] <= 0 then
      return nil
    end
  end
  return move
end

--- A block travels as a copy, so a large one goes some rows at a time.
local MOST_AT_ONCE = 1 << 20

---@param move? rille.Move
local function add_in_parts(moves, move)
  if not move then
    return
  end
  local rows, elements = move.shape[1], shares.elements(move.shape)
  local most = math.max(1, MOST_AT_ONCE * rows // elements)
  for done = 0, rows - 1, most do
    moves[#moves + 1] = { from = move.from, to = move.to,
      source = { move.source[1] + done, table.unpack(move.source, 2) },
      target = { move.target[1] + done, table.unpack(move.target, 2) },
      shape = { math.min(most, rows - done), table.unpack(move.shape, 2) } }
  end
end

--- The holder that sends to a rank: the nearest. Ranks far from all take the holders in turn, or
--- else the last of a pipeline's stage would serve every later stage alone.
local function sender_to(holders, rank)
  local best, spacing = holders[1], (holders[#holders].rank - holders[1].rank) // #holders + 1
  for _, holder in ipairs(holders) do
    best = math.abs(holder.rank - rank) < math.abs(best.rank - rank) and holder or best
  end
  local is_outside = rank <= holders[1].rank - spacing or rank >= holders[#holders].rank + spacing
  return is_outside and holders[rank // spacing % #holders + 1] or best
end

--- The moves that give each rank what it wants. It leaves out those of pieces that `rank` neither
--- has nor wants.
---@param held rille.Share[] By rank, from 1.
---@param wanted (rille.Share|false)[]
---@return rille.Move[]
local function plan(held, wanted, rank)
  local moves, pieces = {}, {}
  for place, share in ipairs(wanted) do
    pieces[place] = share and shares.pieces(share) or {}
  end
  for _, holders in ipairs(M.holders(held)) do
    local is_here = sender_to(holders, rank).rank == rank
    for to = is_here and 0 or rank, is_here and #wanted - 1 or rank do
      local holder = sender_to(holders, to)
      for _, piece in ipairs(pieces[to + 1]) do
        add_in_parts(moves, overlap(holder.piece, piece, holder.rank, to))
      end
    end
  end
  return moves
end

--- On all ranks, makes some moves.
---@param moves rille.Move[]
---@param source? rille.Tensor
---@param take fun(block: rille.Tensor, move: rille.Move) Gets what comes to this rank.
---@param account string Under which the bytes count.
function M.carry(moves, source, take, account)
  local comm = require("rille.ranks.counted").under(meeting.comm, account)
  for _, move in ipairs(moves) do
    local _ <close> = tensor.scope()
    ---@cast source rille.Tensor
    if move.from == comm.rank and move.to == comm.rank then
      take(shares.block(source, move.source, move.shape), move)
    elseif move.from == comm.rank or move.to == comm.rank then
      local block = tensor.empty(move.shape, { dtype = source.dtype, device = source.device })
      if move.from == comm.rank then
        ops.copy(block, shares.block(source, move.source, move.shape))
        meeting.protect(comm.send, comm, block, move.to)
      else
        take(meeting.protect(comm.receive, comm, block, move.from), move)
      end
    end
  end
end

--- On all ranks, fills each one's `target` from their `source`s, which divide the same tensor in
--- another way.
---@param source rille.Tensor
---@param target? rille.Tensor
---@param account string
function M.convert(source, target, account)
  local held, wanted = {}, {}
  for i, each in ipairs(meeting.protect(meeting.comm.gather_values, meeting.comm,
    { source.share, target and target.share or false })) do
    held[i], wanted[i] = each[1], each[2]
  end
  M.carry(plan(held, wanted, meeting.comm.rank), source, function(block, move)
    ops.copy(shares.block(target --[[@as rille.Tensor]], move.target, move.shape), block)
  end, account)
end

local known = setmetatable({}, { __mode = "v" }) ---@type table<string, rille.Tensor>
local names = setmetatable({}, { __mode = "k" }) ---@type table<rille.Tensor, string>
local wanted_here ---@type rille.Tensor?

--- Lets one rank ask for the whole of a divided tensor. All ranks give theirs the same name.
---@param divided rille.Tensor
---@param name string
function M.publish(divided, name)
  known[name], names[divided] = divided, name
end

local published = 0

--- Publishes the divided ones among some weights that all ranks have just made.
---@param weights rille.Tensor[]
function M.publish_weights(weights)
  for _, weight in ipairs(meeting.is_together() and weights or {}) do
    if weight.share and not names[weight] then
      published = published + 1
      M.publish(weight, tostring(published))
    end
  end
end

--- The name that a tensor was published under.
---@param divided rille.Tensor
---@return string?
function M.name_of(divided)
  return names[divided]
end

function meeting.services.assemble(name, is_wanted_here)
  M.convert(known[name], is_wanted_here and wanted_here or nil, "checkpoint")
end

--- The whole of a tensor. If it is divided, the others send their pieces at their next meeting.
---@param of rille.Tensor
---@param rows? integer Only so many, from the first.
---@return rille.Tensor
function M.whole(of, rows)
  if not of.share then
    return rows and of:detach():narrow(1, 1, rows) or of
  elseif not (names[of] and meeting.comm) then
    require("rille.errors").fail("%s is divided among ranks that cannot send their pieces",
      of.name or "a tensor")
  end
  meeting.check_idle("put a divided tensor together")
  local whole = shares.empty({ whole = of.share.whole, ranges = { rows and { { 1, rows } } } },
    { dtype = of.dtype, device = of.device })
  wanted_here = whole
  meeting.ask("assemble", names[of])
  wanted_here, whole.share = nil, nil
  return whole
end

return M
