local errors = require("rille.errors")
local meeting = require("rille.ranks.meeting")
local tensor = require("rille.tensor")

--- Sums gradients over the ranks, a bucket at a time, while the backward pass goes on. A large
--- gradient is a bucket by itself and is summed where it lies; small ones are copied together.
--- All ranks start the buckets in one order, the last parameters first.
---@class rille.Buckets
---@field private comm rille.Communicator Their own, since ranks start them at different moments.
---@field private list { parameters: rille.Tensor[], unready: integer, joined?: rille.Tensor,
---  sum?: rille.Tensor, handle?: table }[]
---@field private bucket_of table<rille.Tensor, integer>
---@field private is_ready table<rille.Tensor, boolean>
---@field private started integer
local Buckets = {}
Buckets.__index = Buckets

local SMALL_ELEMENTS, BUCKET_ELEMENTS = 1 << 16, 1 << 20

--- The buckets of one update.
---@param comm rille.Communicator
---@param parameters rille.Tensor[]
---@return rille.Buckets
function Buckets.new(comm, parameters)
  local self = { comm = comm, list = {}, bucket_of = {}, is_ready = {}, started = 0 }
  local function add(members)
    self.list[#self.list + 1] = { parameters = members, unready = #members }
    for _, member in ipairs(members) do
      self.bucket_of[member] = #self.list
    end
  end
  local small, elements = {}, 0
  for i = #parameters, 1, -1 do
    if parameters[i]:numel() >= SMALL_ELEMENTS then
      add({ parameters[i] })
    else
      small[#small + 1], elements = parameters[i], elements + parameters[i]:numel()
    end
    if elements >= BUCKET_ELEMENTS or i == 1 and #small > 0 then
      add(small)
      small, elements = {}, 0
    end
  end
  return setmetatable(self, Buckets)
end

--- A parameter's gradient in the parameter's own layout; zeros if this rank did not use it.
---@param parameter rille.Tensor
---@return rille.Tensor
function Buckets.gradient_of(parameter)
  local grad = parameter.grad or tensor.zeros_like(parameter)
  parameter.grad = (parameter:is_packed() and grad:pack() or grad:contiguous()):retain()
  return parameter.grad
end

--- Starts the buckets up to `last`.
---@private
---@param last integer
function Buckets:start(last)
  for number = self.started + 1, last do
    local _ <close> = tensor.scope()
    local bucket, parts = self.list[number], {}
    for i, parameter in ipairs(bucket.parameters) do
      parts[i] = Buckets.gradient_of(parameter)
      parts[i] = #bucket.parameters > 1 and parts[i]:reshape(-1) or parts[i]
    end
    bucket.joined = #parts > 1 and tensor.cat(parts):retain() or nil
    bucket.sum = bucket.joined or parts[1]
    bucket.handle = meeting.protect(self.comm.all_reduce, self.comm, bucket.sum, { async = true })
    self.started = number
  end
end

--- Notes that a parameter's gradient is complete, and starts the buckets that then are.
---@param parameter rille.Tensor
function Buckets:mark_ready(parameter)
  local number, last = self.bucket_of[parameter], self.started
  if number and number <= self.started then
    errors.fail("%s got more gradient after a backward pass had announced all of it; give "
      .. "--no-overlap-gradients", parameter.name or "a parameter")
  elseif number and not self.is_ready[parameter] then
    self.is_ready[parameter], self.list[number].unready = true, self.list[number].unready - 1
    while self.list[last + 1] and self.list[last + 1].unready == 0 do
      last = last + 1
    end
    self:start(last)
  end
end

--- What the buckets under way look like, for `abandon` on other ranks.
---@return table[]
function Buckets:started_shapes()
  local shapes = {}
  for number = 1, self.started do
    local sum = assert(self.list[number].sum)
    shapes[number] = { shape = sum.shape, packed = sum:is_packed() }
  end
  return shapes
end

--- Joins with zeros the sums that another rank has started, and waits for all of them.
---@param shapes table[] That rank's.
function Buckets:abandon(shapes)
  for number, each in ipairs(shapes) do
    local _ <close> = tensor.scope()
    local handle = number <= self.started and self.list[number].handle
      or meeting.protect(self.comm.all_reduce, self.comm,
        tensor.zeros(each.shape, { packed = each.packed }), { async = true })
    ---@cast handle table
    meeting.protect(handle.wait, handle)
  end
end

--- Starts the buckets that are left, and waits for all sums.
function Buckets:finish()
  self:start(#self.list)
  for number = 1, self.started do
    local _ <close> = tensor.scope()
    local bucket, first = self.list[number], 1
    meeting.protect(bucket.handle.wait, bucket.handle)
    for _, parameter in ipairs(bucket.joined and bucket.parameters or {}) do
      local sum = bucket.joined:narrow(1, first, parameter:numel()):reshape(parameter.shape)
      require("rille.tensor.ops").copy(Buckets.gradient_of(parameter), sum)
      first = first + parameter:numel()
    end
  end
end

return Buckets
