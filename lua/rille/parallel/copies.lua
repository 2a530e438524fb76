local Mesh = require("rille.parallel.mesh")
local counted = require("rille.ranks.counted")
local meeting = require("rille.ranks.meeting")
local moves = require("rille.ranks.moves")
local ops = require("rille.tensor.ops")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- Which ranks hold the same elements of a parameter, and so whose gradients add up.
---@class rille.parallel.copies
local M = {}

--- Ranks with the same share, each of which computes a part of its gradient.
---@class rille.CopyGroup
---@field name string
---@field ranks integer[]
---@field comm? rille.Communicator If this rank is one of several in it.

---@class rille.Copies
---@field share? rille.Share The one that it was worked out for.
---@field group rille.CopyGroup This rank's.
---@field holders integer[] All ranks with this one's share, also those with an equal gradient.
---@field overlaps rille.Move[] Bring together the pieces that several groups have.
---@field counted rille.Piece[]|true Those that this rank counts in the norm; true is all.
---@field is_summed? boolean Its gradient has been summed, in this update or an earlier one.

local settled = setmetatable({}, { __mode = "k" }) ---@type table<rille.Tensor, rille.Copies>

--- In the same order on all ranks.
---@type rille.CopyGroup[]
M.groups = {}
local group_named = {}

local function group_of(ranks)
  local name = table.concat(ranks, " ")
  if not group_named[name] then
    local group, is_member = { name = name, ranks = ranks }, false
    for _, rank in ipairs(ranks) do
      is_member = is_member or rank == meeting.comm.rank
    end
    local comm = #ranks > 1
      and meeting.protect(meeting.comm.split, meeting.comm, is_member and 0 or nil)
    group.comm = comm and counted.under(comm, "gradients") or nil
    M.groups[#M.groups + 1], group_named[name] = group, group
  end
  return group_named[name]
end

--- Ranks add up their gradients only if this is the same: the others have computed equal ones. A
--- loss runs on the last stage alone, so the stages add up those of a weight that has no share.
---@param share? rille.Share
local function lane_of(share, rank)
  local mesh = Mesh.current
  if not mesh or share and share.is_partial then
    return 0
  end
  return share and mesh:places_of(rank).tensor
    or mesh:moved(rank, { expert = 0, data = 0, pipeline = 0 })
end

local function text_of(share)
  local keys = {}
  for i, piece in ipairs(shares.pieces(share)) do
    keys[i] = moves.key_of(piece)
  end
  return table.concat(keys, ",")
end

--- Each holder of a piece gets it from one rank of every group that has it, in the groups' order.
local function overlaps_of(all, group_at, lanes)
  local list = {}
  for _, holders in ipairs(moves.holders(all)) do
    for _, receiver in ipairs(holders) do
      local own, is_taken = {}, {}
      for _, sender in ipairs(holders) do
        local group = group_at[sender.rank]
        if lanes[sender.rank] == lanes[receiver.rank] and not is_taken[group] then
          is_taken[group], own[#own + 1] = true, {
            from = group == group_at[receiver.rank] and receiver.rank
              or group.ranks[receiver.rank * #group.ranks // #all + 1],
            to = receiver.rank, source = sender.piece.at, target = receiver.piece.at,
            shape = receiver.piece.shape }
        end
      end
      table.move(own, 1, #own > 1 and #own or 0, #list + 1, list)
    end
  end
  return list
end

local function counted_pieces(all)
  local pieces = {}
  for _, holders in ipairs(moves.holders(all)) do
    pieces[#pieces + 1] = holders[1].rank == meeting.comm.rank and holders[1].piece or nil
  end
  return #pieces == #shares.pieces(all[meeting.comm.rank + 1]) or pieces
end

---@param all rille.Share[] By rank, from 1.
---@param is_divided boolean
---@return rille.Copies
local function work_out(all, is_divided)
  local lists, by_key, lanes, texts, holders, group_at = {}, {}, {}, {}, {}, {}
  local own, kinds, is_kind = text_of(all[meeting.comm.rank + 1]), 0, {}
  for place, share in ipairs(all) do
    local rank = place - 1
    lanes[rank], texts[rank] = lane_of(is_divided and share or nil, rank), text_of(share)
    kinds, is_kind[texts[rank]] = kinds + (is_kind[texts[rank]] and 0 or 1), true
    holders[#holders + 1] = texts[rank] == own and rank or nil
    local key = texts[rank] == "" and rank or lanes[rank] .. ":" .. texts[rank]
    lists[#lists + 1], by_key[key] = not by_key[key] and {} or nil, by_key[key]
    by_key[key] = by_key[key] or lists[#lists]
    table.insert(by_key[key], rank)
  end
  for _, ranks in ipairs(lists) do
    for _, rank in ipairs(ranks) do
      group_at[rank] = group_of(ranks)
    end
  end
  return { group = group_at[meeting.comm.rank], holders = holders, counted = counted_pieces(all),
    overlaps = kinds > 1 and overlaps_of(all, group_at, lanes) or {} }
end

--- What `settle` found for a parameter, unless its share has changed since.
---@param parameter rille.Tensor
---@return rille.Copies?
function M.of(parameter)
  local copies = settled[parameter]
  return copies and copies.share == parameter.share and copies or nil
end

--- On all ranks, compares their shares of those parameters that are new or have another share.
---@param parameters rille.Tensor[]
function M.settle(parameters)
  local new, own = {}, {}
  for _, parameter in ipairs(parameters) do
    if not M.of(parameter) then
      new[#new + 1] = parameter
      own[#new] = parameter.share or { whole = { 1 }, ranges = {} }
    end
  end
  local lists = #new > 0 and meeting.gather("the comparing of shares", own) or {}
  for i, parameter in ipairs(new) do
    local all = {}
    for place, list in ipairs(lists) do
      all[place] = list[i]
    end
    settled[parameter] = work_out(all, parameter.share ~= nil)
    settled[parameter].share = parameter.share
  end
end

--- On all ranks, once each group has its sum: adds up the pieces that several groups have.
---@param parameter rille.Tensor
function M.add_overlaps(parameter)
  local overlaps, sums = settled[parameter].overlaps, {}
  settled[parameter].is_summed = true
  if #overlaps == 0 then
    return
  end
  local _ <close> = tensor.scope()
  local grad = require("rille.parallel.buckets").gradient_of(parameter)
  moves.carry(overlaps, grad, function(block, move)
    local sum = sums[move.target]
    sums[move.target] = (sum and sum + block or block:clone()):retain()
  end, "gradients")
  for corner, sum in pairs(sums) do
    ops.copy(shares.block(grad, corner, sum.shape), sum)
  end
end

--- The parameters, or stand-ins for parts of them, whose squares this rank adds to the norm. Over
--- all ranks they cover each element once.
---@param parameters rille.Tensor[]
---@return rille.Tensor[]
function M.counted(parameters)
  local list = {}
  for _, parameter in ipairs(parameters) do
    local pieces = parameter.grad and settled[parameter].counted or {}
    list[#list + 1] = pieces == true and parameter:numel() > 0 and parameter or nil
    for _, piece in ipairs(pieces ~= true and pieces or {}) do
      list[#list + 1] = shares.block(parameter, piece.at, piece.shape)
      list[#list].grad = shares.block(parameter.grad, piece.at, piece.shape):contiguous()
    end
  end
  return list
end

return M
