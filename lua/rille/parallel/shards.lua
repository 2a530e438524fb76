local balance = require("rille.parallel.balance")
local counted = require("rille.ranks.counted")
local eviction = require("rille.host.eviction")
local meeting = require("rille.ranks.meeting")
local tensor = require("rille.tensor")

--- Tensors that only one rank, their owner, keeps. On the others they are evicted, and any use
--- borrows a copy from the owner, so code that reads them need not know. All ranks must make the
--- same calls of `assign` and `disperse`, in the same order.
---@class rille.parallel.shards
local M = {}

--- An op may use tensors of two sets, such as a weight and its adapter.
local BORROWED_SETS = 2

local owners = setmetatable({}, { __mode = "k" }) ---@type table<rille.Tensor, integer>
local sets, set_of = {}, {} -- `set_of` is by the storage's identity
local borrowed, holds, loads = {}, 0, nil

--- Gives each tensor that has none an owner, so that all ranks come to own about as much.
---@param tensors rille.Tensor[]
function M.assign(tensors)
  local new, sizes = {}, {}
  for _, each in ipairs(tensors) do
    if not owners[each] then
      new[#new + 1], sizes[#new + 1] = each, each:numel()
    end
  end
  loads = loads or balance.idle(meeting.comm.size)
  for i, rank in ipairs(balance.deal(sizes, loads)) do
    owners[new[i]] = rank
  end
end

--- The rank that owns a tensor, if one does.
---@param of rille.Tensor
---@return integer?
function M.owner(of)
  return owners[of]
end

--- Tells whether another rank owns a tensor.
---@param of rille.Tensor
---@return boolean
function M.is_foreign(of)
  return owners[of] ~= nil and owners[of] ~= meeting.comm.rank
end

--- Sorts parameters into the sets that a pass uses together: those of one layer, or one alone.
---@param parameters rille.Tensor[]
---@return rille.Tensor[][]
function M.by_layer(parameters)
  local list, by_name = {}, {}
  for _, parameter in ipairs(parameters) do
    local name = (parameter.name or ""):match("^(.-%.%d+)%.") or parameter
    if not by_name[name] then
      by_name[name] = {}
      list[#list + 1] = by_name[name]
    end
    table.insert(by_name[name], parameter)
  end
  return list
end

local function give_back(number)
  for _, each in ipairs(sets[number]) do
    if M.is_foreign(each) then
      eviction.evict(each)
    end
  end
end

local function keep_at_most(count)
  while holds == 0 and #borrowed > count do
    give_back(table.remove(borrowed, 1))
  end
end

function meeting.services.lend(number, is_wanted_here)
  for _, each in ipairs(sets[number]) do
    local _ <close> = tensor.scope()
    local copy = M.is_foreign(each) and tensor.empty_like(each)
    counted.under(meeting.comm, "weights"):broadcast(copy or each:detach(), owners[each])
    if copy and is_wanted_here and eviction.is_evicted(each) then
      eviction.refill(each, copy)
    end
  end
end

local function borrow(identity)
  local number = set_of[identity]
  if number then
    keep_at_most(BORROWED_SETS - 1)
    meeting.ask("lend", number)
    borrowed[#borrowed + 1] = number
  end
end

--- Borrows those of some tensors that are not here.
---@param tensors rille.Tensor[]
function M.fetch(tensors)
  for _, each in ipairs(tensors) do
    if eviction.is_evicted(each) then
      borrow(eviction.identity(each))
    end
  end
end

--- Evicts tensors that are used together from all ranks but their owners.
---@param tensors rille.Tensor[] Those that are dispersed already are left as they are.
---@param like? rille.Tensor Whose owner they get.
function M.disperse(tensors, like)
  local set = {}
  for _, each in ipairs(tensors) do
    if not set_of[eviction.identity(each)] then
      set[#set + 1], set_of[eviction.identity(each)] = each:retain(), #sets + 1
      owners[each] = owners[each] or like and owners[like]
    end
  end
  if #set > 0 then
    M.assign(set)
    eviction.on_use(borrow)
    sets[#sets + 1] = set
    give_back(#sets)
  end
end

--- On all ranks, makes known that the owner has written a tensor.
---@param written rille.Tensor
function M.publish(written)
  if not set_of[eviction.identity(written)] then
    local comm = counted.under(meeting.comm, "weights")
    meeting.protect(comm.broadcast, comm, written:detach(), owners[written])
  elseif M.is_foreign(written) then
    eviction.evict(written, true)
  end
end

--- Keeps all that is borrowed until the result, a `<close>` variable, ends.
---@return table
function M.hold()
  holds = holds + 1
  return require("rille.cleanup")(function()
    holds = holds - 1
    keep_at_most(0)
  end)
end

return M
