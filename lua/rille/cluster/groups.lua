local tables = require("rille.tables")

--- Ways to split hosts into groups that can be tested at once.
---@class rille.cluster.groups
local M = {}

local function slice(list, first, last)
  return table.move(list, first, last, 1, {})
end

--- The numbers from 1 to `count`.
---@param count integer
---@return integer[]
function M.numbers(count)
  local numbers = {}
  for i = 1, count do
    numbers[i] = i
  end
  return numbers
end

--- One list after another.
---@generic T
---@param a T[]
---@param b T[]
---@return T[]
function M.join(a, b)
  return tables.append(slice(a, 1, #a), b)
end

--- The set of a list's hosts.
M.set = tables.set_of

--- How many of `hosts` are in `set`.
---@generic T
---@param set table<T, any>
---@param hosts T[]
---@return integer
function M.count_in(set, hosts)
  local count = 0
  for _, host in ipairs(hosts) do
    count = count + (set[host] and 1 or 0)
  end
  return count
end

--- Consecutive groups of `size`. A lone leftover joins the last.
---@generic T
---@param hosts T[]
---@param size integer
---@return T[][]
function M.n_way(hosts, size)
  local groups, first = {}, 1
  while first <= #hosts do
    local last = #hosts - first <= size and #hosts or first + size - 1
    groups[#groups + 1], first = slice(hosts, first, last), last + 1
  end
  return groups
end

--- The larger half, then the smaller.
---@generic T
---@param hosts T[]
---@return T[], T[]
function M.halves(hosts)
  local middle = (#hosts + 1) // 2
  return slice(hosts, 1, middle), slice(hosts, middle + 1, #hosts)
end

--- The rounds of a bisection: all hosts, their halves, and so on down to groups of two or three.
---@generic T
---@param hosts T[]
---@return T[][][]
function M.bisection(hosts)
  local rounds, level = {}, { hosts }
  while #level > 0 do
    rounds[#rounds + 1], level = level, {}
    for _, group in ipairs(rounds[#rounds]) do
      if #group > 3 then
        level[#level + 1], level[#level + 2] = M.halves(group)
      end
    end
  end
  return rounds
end

--- How many rounds it takes to pair each of `count` hosts with every other.
---@param count integer
---@return integer
function M.round_robin_length(count)
  return count < 2 and 0 or count - 1 + count % 2
end

--- The pairs of one of those rounds. The first place is held, and the others rotate.
---@generic T
---@param hosts T[]
---@param round integer From 1.
---@return T[][]
function M.round_robin(hosts, round)
  local places, groups = #hosts + #hosts % 2, {}
  local function at(place)
    return hosts[place == 0 and 1 or (place + round - 2) % (places - 1) + 2]
  end
  for place = 0, places // 2 - 1 do
    local a, b = at(place), at(places - 1 - place)
    groups[#groups + 1] = a and b and { a, b }
  end
  return groups
end

return M
