local errors = require("rille.errors")
local json = require("rille.json")
local wire = require("rille.dock.wire")

--- The part of a dock that holds the cells of some rows, as bytes. Each has the ticket of its
--- write, so a write that comes late cannot replace a newer one.
---@class rille.dock.Shard: rille.dock.Service
---@field private topics table<string, table<integer, table<string, table>>> By row and column.
---@field private dropped integer Bytes, since the last collection.
local Shard = { verbs = {} }
Shard.__index = Shard

local verbs = Shard.verbs

--- An empty shard.
---@return rille.dock.Shard
function Shard.new()
  return setmetatable({ topics = {}, dropped = 0 }, Shard)
end

function verbs.store(self, request)
  local rows = self.topics[request.topic] or {}
  self.topics[request.topic] = rows
  for index, cells in pairs(request.rows) do
    rows[index] = rows[index] or {}
    for column, frames in pairs(cells) do
      local old = rows[index][column]
      rows[index][column] = old and old.ticket > request.ticket and old
        or { ticket = request.ticket, frames = frames }
    end
  end
  return true
end

function verbs.fetch(self, request)
  local rows, found = self.topics[request.topic] or {}, {}
  for index in pairs(request.rows) do
    found[index] = {}
    for _, column in ipairs(request.columns) do
      found[index][column] = ((rows[index] or {})[column] or {}).frames
        or errors.fail("the topic %s: row %d was emptied while it was read", request.topic, index)
    end
  end
  return found
end

--- Drops what was written before a ticket, in some rows or in all.
function verbs.drop(self, request)
  local rows = self.topics[request.topic] or {}
  local function drop(index)
    for column, cell in pairs(rows[index] or {}) do
      if cell.ticket < request.ticket then
        rows[index][column], self.dropped = nil, self.dropped + wire.size(cell.frames)
      end
    end
    rows[index] = next(rows[index] or {}) and rows[index] or nil
  end
  for _, index in ipairs(request.indexes or json.keys(rows)) do
    drop(index)
  end
  self.topics[request.topic] = next(rows) and rows or nil
  if self.dropped > collectgarbage("count") * 1024 / 4 then -- or the next cells would double it
    self.dropped = 0
    collectgarbage()
  end
  return true
end

function verbs.usage(self)
  local usage = { rows = 0, bytes = 0 }
  for _, rows in pairs(self.topics) do
    for _, cells in pairs(rows) do
      usage.rows = usage.rows + 1
      for _, cell in pairs(cells) do
        usage.bytes = usage.bytes + wire.size(cell.frames)
      end
    end
  end
  return usage
end

return Shard
