--- Counter-based random streams: what one stream draws never depends on what another drew.
local bits = require("rille.host.random").bits

---@class rille.random
local M = {}

---@class rille.Stream
---@field key integer
---@field counter integer How many draws were made.
local Stream = {}
Stream.__index = Stream

---@param key integer
---@param part integer|string
---@return integer
local function extend(key, part)
  if type(part) == "string" then
    for i = 1, #part do
      key = bits(key, part:byte(i))
    end
    return bits(~key, #part)
  end
  local whole = math.tointeger(part)
  if not whole then
    error(("stream: a seed or key is an integer or a string, not %s"):format(tostring(part)), 0)
  end
  return bits(key, whole)
end

--- The stream that a seed and any further keys name, such as `stream(42, "sample", step)`.
---@param seed integer|string
---@param ... integer|string
---@return rille.Stream
function M.stream(seed, ...)
  local key = extend(0, seed)
  for i = 1, select("#", ...) do
    key = extend(key, (select(i, ...)))
  end
  return setmetatable({ key = key, counter = 0 }, Stream)
end

--- An independent stream, named by this one and further keys. Draws nothing from this one.
---@param ... integer|string
---@return rille.Stream
function Stream:fork(...)
  return M.stream(self.key, ...)
end

--- Draws 64 bits.
---@return integer
function Stream:bits()
  self.counter = self.counter + 1
  return bits(self.key, self.counter)
end

--- Draws a number in [0, 1).
---@return number
function Stream:uniform()
  return (self:bits() >> 11) * 0x1p-53
end

--- Draws an integer from `low` to `high`, both included.
---@param low integer
---@param high integer
---@return integer
function Stream:integer(low, high)
  if high < low then
    error(("integer: the range from %d to %d is empty"):format(low, high), 2)
  end
  return low + (self:bits() >> 1) % (high - low + 1)
end

--- Draws from the standard normal distribution.
---@return number
function Stream:normal()
  return math.sqrt(-2 * math.log(1 - self:uniform())) * math.cos(2 * math.pi * self:uniform())
end

--- Puts a list in random order, in place.
---@generic T
---@param list T[]
---@return T[] list
function Stream:shuffle(list)
  for i = #list, 2, -1 do
    local j = self:integer(1, i)
    list[i], list[j] = list[j], list[i]
  end
  return list
end

--- What a checkpoint stores of the stream.
---@return { key: integer, counter: integer }
function Stream:state()
  return { key = self.key, counter = self.counter }
end

--- Goes back to a stored state.
---@param state { key: integer, counter: integer }
function Stream:load_state(state)
  self.key, self.counter = state.key, state.counter
end

--- Serves calls that are given no stream. A run seeds it and stores it in its checkpoints.
M.default = M.stream(0)

--- Restarts the default stream from a seed.
---@param seed integer
function M.seed(seed)
  M.default:load_state(M.stream(seed):state())
end

return M
