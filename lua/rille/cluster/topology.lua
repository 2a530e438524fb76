local errors = require("rille.errors")
local host_lists = require("rille.ranks.hosts")
local node_list = require("rille.ranks.node_list")
local plain_text = require("rille.plain_text")

--- Where hosts sit in the network, and the order that keeps neighbours together.
---@class rille.cluster.topology
local M = {}

---@class rille.Place
---@field leaf string The host's switch, or its subnet.
---@field spine? string

--- A comma beside a blank is refused, since "a, b leaf" would put a on the leaf b.
local function words_of(line, where)
  local content, words = line:match("^[^#]*"), {}
  for word in content:gmatch("%S+") do
    words[math.min(#words + 1, 4)] = word
  end
  if #words == 1 or #words > 3 or content:find(",%s") or content:find("%s,") then
    errors.usage("%s: a line is HOSTS LEAF [SPINE], with blanks between, and none in HOSTS", where)
  end
  return words
end

--- Reads lines of `HOSTS LEAF [SPINE]`, where HOSTS may be a node list.
---@param path string
---@return table<string, rille.Place> places By name in lower case.
function M.read_switches(path)
  local places, count = {}, 0
  for line, number in plain_text.lines(plain_text.read(path, errors.usage)) do
    local where = path .. ":" .. number
    local words = words_of(line, where)
    for _, item in ipairs(node_list.split(words[1] or "")) do
      local names, problem = node_list.expand(item)
      count = count + #(names or errors.usage("%s: %s", where, problem))
      if count > node_list.MOST_NAMES then
        errors.usage("%s: the list has more than %d entries", where, node_list.MOST_NAMES)
      end
      for _, name in ipairs(names or {}) do
        local earlier = places[name:lower()]
        if earlier and (earlier.leaf ~= words[2] or earlier.spine ~= words[3]) then
          errors.usage("%s: %s is on another switch above", where, name)
        end
        places[name:lower()] = { leaf = words[2], spine = words[3] }
      end
    end
  end
  return places
end

local function fields_of(address)
  local fields, is_ipv6 = {}, address:find(":")
  if is_ipv6 then
    local _, written = address:gsub("%x+", "")
    address = address:gsub("::", (":0"):rep(8 - written) .. ":")
  end
  for field in address:gmatch("%x+") do
    fields[#fields + 1] = tonumber(field, is_ipv6 and 16 or 10)
  end
  return fields, is_ipv6 and 16 or 8
end

--- The subnet of an address, such as "192.0.2.0/24".
---@param address string
---@param length integer
---@return string
function M.subnet(address, length)
  local fields, bits = fields_of(address)
  for i, field in ipairs(fields) do
    local dropped = math.max(i * bits - length, 0)
    fields[i] = (bits == 8 and "%d" or "%x"):format(field >> dropped << dropped)
  end
  return table.concat(fields, bits == 8 and "." or ":") .. "/" .. length
end

--- A stable order by spine and leaf, each ranked by its first appearance. Unknown hosts come last.
---@param count integer
---@param places table<integer, rille.Place> By the hosts' positions.
---@return integer[] positions
function M.order(count, places)
  local first, keys, positions = {}, {}, {}
  for i = 1, count do
    local place = places[i]
    positions[i], keys[i] = i, { count + 1, 0 }
    if place then
      local leaf = ("%s %s"):format(place.spine or "", place.leaf)
      local spine = place.spine or leaf
      first[spine] = first[spine] or i
      first[leaf] = first[leaf] or i
      keys[i] = { first[spine], first[leaf] }
    end
  end
  table.sort(positions, function(a, b)
    return (keys[a][1] ~= keys[b][1] and keys[a][1] - keys[b][1]
      or keys[a][2] ~= keys[b][2] and keys[a][2] - keys[b][2] or a - b) < 0
  end)
  return positions
end

--- A hostfile's text with its hosts in another order. If no line names several hosts, the lines
--- move as they are, each with the comments above it; otherwise the file is written afresh.
---@param text string
---@param hosts rille.Host[] In the new order.
---@return string
function M.reorder(text, hosts)
  local blocks, pending, sorted = {}, {}, {}
  for line in plain_text.normal(text):gmatch("([^\n]*)\n?") do
    local is_entry = line:find("^%s*[^%s#/]")
    local ok, named = pcall(host_lists.parse, line, "")
    if is_entry and not (ok and #named == 1) or line:find("/*", 1, true) then
      return host_lists.format(hosts)
    end
    table.insert((is_entry or next(blocks)) and pending or sorted, line .. "\n")
    if is_entry then
      local name = named[1].name:lower()
      blocks[name], pending = (blocks[name] or "") .. table.concat(pending), {}
    end
  end
  for _, host in ipairs(hosts) do
    sorted[#sorted + 1] = blocks[host.name:lower()]
  end
  return table.concat(sorted) .. table.concat(pending)
end

return M
