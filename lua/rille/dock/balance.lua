--- The pick "balanced", which evens out the lengths of a topic's reads.

local function precedes(a, b)
  if a.load ~= b.load then
    return a.load < b.load
  end
  return #a < #b or #a == #b and a.place < b.place
end

--- Moves the top of a binary heap down to its place.
local function settle(heap)
  local at, child = 1, 2
  while heap[child] do
    child = heap[child + 1] and precedes(heap[child + 1], heap[child]) and child + 1 or child
    if not precedes(heap[child], heap[at]) then
      return
    end
    heap[at], heap[child] = heap[child], heap[at]
    at, child = child, 2 * child
  end
end

--- Deals offers into parts of `wanted`, longest first into the lightest, and gives the first part.
---@param offers integer[] At least `wanted`. They are sorted in place.
---@param lengths table<integer, integer> By offer.
---@param wanted integer
---@return integer[]
return function(offers, lengths, wanted)
  table.sort(offers, function(a, b)
    return lengths[a] > lengths[b] or lengths[a] == lengths[b] and a < b
  end)
  local open, dealt = {}, 0 -- the parts that have room, with the lightest on top
  for place = 1, #offers // wanted do
    open[place] = { load = 0, place = place }
  end
  local first = open[1]
  while #first < wanted do
    local lightest = open[1]
    dealt = dealt + 1
    lightest.load, lightest[#lightest + 1] = lightest.load + lengths[offers[dealt]], offers[dealt]
    if #lightest == wanted then
      open[1] = open[#open]
      open[#open] = nil
    end
    settle(open)
  end
  return first
end
