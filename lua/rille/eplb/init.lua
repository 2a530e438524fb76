local errors = require("rille.errors")
local plural = require("rille.plural")

--- Expert load balancing, by the method of DeepSeek's EPLB: busy experts get replicas, and all are
--- packed so that the devices have about equal loads.
---@class rille.eplb
local M = {}

---@class rille.EplbSizes
---@field slots integer For experts and their replicas, on all devices together.
---@field devices integer
---@field groups? integer Runs of experts that should share a node; 1 by default.
---@field nodes? integer 1 by default.

--- Ties are decided in f32.
local function single(value)
  return (string.unpack("f", string.pack("f", value)))
end

--- Deals items into bins that take equally many: the heaviest first, into the lightest with room.
---@param weights number[]
---@param count integer Of bins.
---@return integer[][] bins Each with its items, from 1, as they came.
local function pack(weights, count)
  local bins, loads, order, room = {}, {}, {}, #weights // count
  for bin = 1, count do
    bins[bin], loads[bin] = { room == 1 and bin or nil }, 0
  end
  for item = 1, room > 1 and #weights or 0 do
    order[item] = item
  end
  table.sort(order, function(a, b)
    return weights[a] > weights[b] or weights[a] == weights[b] and a < b
  end)
  for _, item in ipairs(order) do
    local best
    for bin = 1, count do
      best = #bins[bin] < room and (not best or loads[bin] < loads[best]) and bin or best
    end
    table.insert(bins[best], item)
    loads[best] = single(loads[best] + weights[item])
  end
  return bins
end

--- Fills a node's slots: each of its experts once, and then the one with most load a replica.
---@return integer[] experts By slot.
---@return number[] loads By slot.
local function replicate(experts, loads, slots)
  local held, counts, shares = table.move(experts, 1, #experts, 1, {}), {}, {}
  local function share_of(expert)
    return single(single(loads[expert + 1]) / (counts[expert] or 1))
  end
  for slot = #experts + 1, slots do
    local best = experts[1]
    for _, expert in ipairs(experts) do
      best = share_of(expert) > share_of(best) and expert or best
    end
    held[slot], counts[best] = best, (counts[best] or 1) + 1
  end
  for slot, expert in ipairs(held) do
    shares[slot] = share_of(expert)
  end
  return held, shares
end

--- Refuses sizes that do not fit together, and gives the groups and nodes that count.
---@param experts integer
---@param sizes rille.EplbSizes
---@return integer groups, integer nodes One of each, unless the nodes divide the groups.
function M.check(experts, sizes)
  local groups, nodes = sizes.groups or 1, sizes.nodes or 1
  if sizes.slots < experts or sizes.slots % sizes.devices ~= 0 then
    errors.usage("%s must be at least the %s, and a multiple of the %s",
      plural(sizes.slots, "slot"), plural(experts, "expert"), plural(sizes.devices, "device"))
  elseif sizes.slots > experts * sizes.devices then
    errors.usage("%d slots are more than all %d experts on each of %s", sizes.slots,
      experts, plural(sizes.devices, "device"))
  elseif groups % nodes ~= 0 then
    return 1, 1
  elseif experts % groups ~= 0 or sizes.devices % nodes ~= 0 then
    errors.usage("the %s must divide the %d experts, and the %s the %s",
      plural(groups, "group"), experts, plural(nodes, "node"), plural(sizes.devices, "device"))
  end
  return groups, nodes
end

--- Places one layer's experts.
---@param loads number[] Each expert's tokens.
---@param sizes rille.EplbSizes
---@return integer[][] devices Each with the expert, from 0, in each of its slots.
function M.place(loads, sizes)
  local groups, nodes = M.check(#loads, sizes)
  local each, group_loads, devices = #loads // groups, {}, {}
  for expert, load in ipairs(loads) do
    local group = (expert - 1) // each + 1
    group_loads[group] = single((group_loads[group] or 0) + single(load))
  end
  for _, node in ipairs(pack(group_loads, nodes)) do
    local experts = {}
    for _, group in ipairs(node) do
      for expert = (group - 1) * each, group * each - 1 do
        experts[#experts + 1] = expert
      end
    end
    local held, shares = replicate(experts, loads, sizes.slots // nodes)
    for _, device in ipairs(pack(shares, sizes.devices // nodes)) do
      for i, slot in ipairs(device) do
        device[i] = held[slot]
      end
      devices[#devices + 1] = device
    end
  end
  return devices
end

--- The experts in their own order, equally many on each device.
---@param experts integer
---@param count integer Of devices, which divides that.
---@return integer[][] devices
function M.in_order(experts, count)
  local devices, each = {}, experts // count
  for expert = 0, experts - 1 do
    devices[expert // each + 1] = devices[expert // each + 1] or {}
    table.insert(devices[expert // each + 1], expert)
  end
  return devices
end

--- The busiest device's load and the mean, where an expert's replicas share its load equally.
---@param loads number[]
---@param devices integer[][]
---@return number busiest, number mean
function M.busiest(loads, devices)
  local counts, most, total = {}, 0, 0
  for _, device in ipairs(devices) do
    for _, expert in ipairs(device) do
      counts[expert] = (counts[expert] or 0) + 1
    end
  end
  for _, device in ipairs(devices) do
    local sum = 0
    for _, expert in ipairs(device) do
      sum = sum + loads[expert + 1] / counts[expert]
    end
    most, total = math.max(most, sum), total + sum
  end
  return most, total / #devices
end

return M
