local Communicator = require("rille.comm.communicator")
local raw_count = require("rille.comm").raw_count
local tables = require("rille.tables")

--- A communicator that adds up what this rank sends. Each call counts as the least that its
--- algorithm can send, which is what bus bandwidth assumes, whichever transport carries it.
---@class rille.ranks.counted
---@field bytes table<string, number> By account, since the last `take`.
local M = { bytes = {} }

local WIDTHS = require("rille.tensor.widths")

local function to_others(comm, x, counts)
  return counts and (#x > 0 and 1 - counts[comm.rank + 1] / #x or 0) or 1 - 1 / comm.size
end

--- How many times its input each call sends.
local FACTORS = {
  all_reduce = function(comm) return 2 * to_others(comm) end,
  all_gather = function(comm) return comm.size - 1 end,
  reduce_scatter = function(comm, x, options)
    return to_others(comm, x, type(options) == "table" and options.counts)
  end,
  all_to_all = function(comm, x, options)
    return to_others(comm, x, options and options.send_counts)
  end,
  broadcast = function(comm, _, root) return comm.rank == root and comm.size - 1 or 0 end,
  scatter = function(comm, x, root, options)
    return comm.rank == root and to_others(comm, x, options and options.counts) or 0
  end,
  reduce = function(comm, _, root) return comm.rank == root and 0 or 1 end,
  send = function() return 1 end,
}
FACTORS.gather, FACTORS.send_receive = FACTORS.reduce, FACTORS.send

local Counted = setmetatable({}, { __index = Communicator })
Counted.__index, Counted.__close = Counted, Communicator.close

for name, factor_of in pairs(FACTORS) do
  Counted[name] = function(self, x, ...)
    local results = table.pack(Communicator[name](self, x, ...))
    local bytes = x and factor_of(self, x, ...) * raw_count(x) * WIDTHS[x.dtype] or 0
    M.bytes[self.account] = (M.bytes[self.account] or 0) + bytes
    return table.unpack(results, 1, results.n)
  end
end

--- The same group of ranks, whose tensors are counted.
---@param comm rille.Communicator
---@param account string
---@return rille.Communicator
function M.under(comm, account)
  local counted = tables.merged(comm)
  counted.account = account
  return setmetatable(counted, Counted) --[[@as rille.Communicator]]
end

--- The bytes by account, whose count then begins again.
---@return table<string, number>
function M.take()
  local bytes = M.bytes
  M.bytes = {}
  return bytes
end

return M
