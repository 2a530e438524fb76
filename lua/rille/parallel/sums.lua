local Buckets = require("rille.parallel.buckets")
local copies = require("rille.parallel.copies")
local meeting = require("rille.ranks.meeting")
local shards = require("rille.parallel.shards")

--- One update's sums of gradients: each over the ranks that hold the same elements.
---@class rille.Sums
---@field private parameters rille.Tensor[]
---@field private buckets table<rille.CopyGroup, rille.Buckets>
local Sums = {}
Sums.__index = Sums

--- The sums for some parameters; nil if the ranks have yet to compare their shares of one.
---@param parameters rille.Tensor[]
---@return rille.Sums?
function Sums.new(parameters)
  local self, members = { parameters = {}, buckets = {} }, {}
  for _, parameter in ipairs(parameters) do
    local group = (copies.of(parameter) or {}).group
    if not group then
      return nil
    elseif parameter.requires_grad and not shards.owner(parameter) then
      members[group] = members[group] or {}
      table.insert(members[group], parameter)
      table.insert(self.parameters, parameter)
    end
  end
  for group, list in pairs(members) do
    self.buckets[group] = group.comm and Buckets.new(group.comm, list)
  end
  return setmetatable(self, Sums)
end

--- Notes that a parameter's gradient is complete on this rank.
---@param parameter rille.Tensor
function Sums:mark_ready(parameter)
  local buckets = self.buckets[(copies.of(parameter) or {}).group]
  if buckets then
    buckets:mark_ready(parameter)
  end
end

--- On all ranks, starts the sums that are left, and waits for all.
function Sums:finish()
  for _, group in ipairs(copies.groups) do
    if self.buckets[group] then
      self.buckets[group]:finish()
    end
  end
  for _, parameter in ipairs(self.parameters) do
    copies.add_overlaps(parameter)
  end
end

--- A failure leaves some ranks with sums under way, which the others must join before any more.
---@param own? rille.Sums
function Sums.abandon(own)
  local buckets, started = own and own.buckets or {}, {}
  for group, each in pairs(buckets) do
    started[group.name] = each:started_shapes()
  end
  local all = meeting.is_broken and {} or meeting.gather("unfinished gradients", started)
  for _, group in ipairs(copies.groups) do
    local most = {}
    for _, other in ipairs(group.comm and all or {}) do
      most = #(other[group.name] or {}) > #most and other[group.name] or most
    end
    if most[1] then
      (buckets[group] or Buckets.new(group.comm, {})):abandon(most)
    end
  end
end

return Sums
