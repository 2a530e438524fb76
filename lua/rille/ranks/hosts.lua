local errors = require("rille.errors")
local fs = require("rille.fs")
local node_list = require("rille.ranks.node_list")
local plain_text = require("rille.plain_text")
local plural = require("rille.plural")

--- Lists of hosts: plain names, Open MPI's and MPICH's hostfiles and Slurm's node lists, mixed at
--- will. Nothing is looked up or contacted.
---@class rille.ranks.hosts
local M = {}

---@class rille.Host
---@field name string
---@field slots integer The sum over its mentions; one that gives no count adds 1.
---@field has_slots? boolean A count was given, or the name was repeated.
---@field max_slots? integer
---@field user? string
---@field port? integer
---@field proxy? string A ProxyCommand, by which ssh is to reach it.

local LONGEST_LINE, LONGEST_ADDRESS, MOST_SLOTS = 1 << 20, 64, 1000000

local KEYWORDS = {
  slots = "slots", cpu = "slots", count = "slots", max_slots = "max_slots", slots_max = "max_slots",
  port = "port", username = "user", user_name = "user", user = "user",
}

local function shown(text)
  return '"' .. (#text > 60 and text:sub(1, 57) .. "..." or text) .. '"'
end

--- Tells whether ssh, mpirun and a shell all take a user's or host's name for just that.
---@param name string
---@return boolean
function M.is_name(name)
  return name:find("^[%w_][%w_.-]*$") ~= nil
end

local function is_ipv6(name)
  return #name <= LONGEST_ADDRESS and name:find(":.*:")
    and (name:find("^[%x:.]+$") or name:find("^[%x:.]+%%[%w_.-]+$"))
    and (name:find("::") or select(2, name:gsub(":", "")) >= 6)
end

local function set_field(entry, field, word, value, refuse)
  local most = field == "port" and 65535 or MOST_SLOTS
  local number = value:find("^%d+$") and math.tointeger(tonumber(value))
  if entry[field] then
    refuse("%s is given twice", word)
  elseif field == "user" and not M.is_name(value) then
    refuse("%s is no user name", shown(value))
  elseif field ~= "user" and not (number and number >= 1 and number <= most) then
    refuse("%s must be a whole number from 1 to %d, not %s", word, most, shown(value))
  end
  entry[field] = field == "user" and value or number
end

--- Splits `user@names:count`. Gives the names, and puts the rest into `entry`.
local function read_item(item, entry, refuse)
  local user, rest = item:match("^([^@]*)@(.*)$")
  if user then
    set_field(entry, "user", "the user", user, refuse)
  end
  rest = rest or item
  local address, count = rest:match("^%[([^]]*)%]:?(.*)$")
  if not (address and is_ipv6(address)) then
    address, count = is_ipv6(rest) and rest, nil
  end
  local pattern = rest
  if not address and rest:find("^[^:]*:[^:]*$") then
    pattern, count = rest:match("^(.*):(.*)$")
  end
  if count and not (address and count == "") then
    set_field(entry, "slots", "the count after the colon", count, refuse)
  end
  if address then
    return { address }
  end
  local names, problem = node_list.expand(pattern)
  if names == nil then
    return refuse("%s", problem)
  elseif names[1]:find("^%-") then
    refuse("%s is no host name: it starts with -", shown(pattern))
  elseif not M.is_name(names[1]) or names[1]:find("^%d+$") then
    refuse("%s is no host name or address: a name has letters, digits, dots, - and _",
      shown(pattern))
  end
  return names
end

local function read_keywords(words, entry, refuse)
  for i = 2, #words do
    local word, value = words[i]:match("^([^=]*)=(.*)$")
    local field = word and KEYWORDS[word:lower():gsub("-", "_")]
    if not field then
      refuse("%s is not understood; after the host come slots=, max_slots=, port= or username=, "
        .. "and another host goes on its own line", shown(words[i]))
    end
    set_field(entry, field, word, value, refuse)
  end
end

--- Adds a mention of a host. Names that differ only in letter case are one host, as in DNS.
local function merge(hosts, by_name, name, entry, refuse)
  local host, slots = by_name[name:lower()], entry.slots or entry.max_slots
  if entry.max_slots and slots > entry.max_slots then
    refuse("slots=%d is above max_slots=%d", slots, entry.max_slots)
  elseif host == nil then
    host = { name = name, slots = 0, max_slots = entry.max_slots and 0 }
    hosts[#hosts + 1], by_name[name:lower()] = host, host
  end
  host.has_slots = (slots ~= nil or host.slots > 0) or nil
  host.slots = host.slots + (slots or 1)
  host.max_slots = host.max_slots and entry.max_slots and host.max_slots + entry.max_slots
  if (host.max_slots or host.slots) > MOST_SLOTS then
    refuse("%s has more than %d slots in all", name, MOST_SLOTS)
  end
  for _, field in ipairs({ "user", "port" }) do
    if entry[field] and (host[field] or entry[field]) ~= entry[field] then
      refuse("%s has the %s %s here, and %s above", name, field, entry[field], host[field])
    end
    host[field] = host[field] or entry[field]
  end
end

--- Gives a line without its comments, and whether it ends inside a block comment.
local function strip_comments(line, is_in_block)
  local kept, start = {}, 1
  while true do
    local mark = line:find(is_in_block and "%*/" or "[#/]", start)
    local opening = mark and line:sub(mark, mark + 1)
    if not is_in_block then
      local is_comment = opening and (opening:find("^#") or opening:find("^/[/*]"))
      kept[#kept + 1] = line:sub(start, is_comment and mark - 1 or -1)
    end
    if mark == nil or not is_in_block and opening ~= "/*" then
      return table.concat(kept, " "), is_in_block
    end
    start, is_in_block = mark + 2, not is_in_block
  end
end

local function words_of(line)
  local words = {}
  for word in line:gsub("%s+", " "):gsub(" ?([=,]) ?", "%1"):gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

--- Reads a hostfile's text. Repeats merge at the first position.
---@param text string
---@param source string Names the text in messages.
---@return rille.Host[]
function M.parse(text, source)
  local hosts, by_name, number, mentions, block_start = {}, {}, 0, 0, nil
  local function refuse(format, ...)
    errors.usage("%s:%d: %s", source, number, format:format(...))
  end
  for line, line_number in plain_text.lines(plain_text.normal(text)) do
    number = line_number
    if #line > LONGEST_LINE then
      refuse("the line is longer than 1 MiB")
    end
    local content, is_in_block = strip_comments(line, block_start ~= nil)
    block_start = is_in_block and (block_start or number) or nil
    local words = words_of(content)
    for _, item in ipairs(node_list.split(words[1] or "")) do
      local entry = {}
      local names = read_item(item, entry, refuse)
      read_keywords(words, entry, refuse)
      mentions = mentions + #names
      if mentions > node_list.MOST_NAMES then
        refuse("the list has more than %d entries", node_list.MOST_NAMES)
      end
      for _, name in ipairs(names) do
        merge(hosts, by_name, name, entry, refuse)
      end
    end
  end
  if block_start then
    errors.usage("%s:%d: the comment that starts here has no */", source, block_start)
  elseif #hosts == 0 then
    errors.usage("%s:1: the list names no host", source)
  end
  return hosts
end

--- Reads a hostfile.
---@param path string
---@return rille.Host[]
function M.read(path)
  return M.parse(plain_text.read(path, errors.usage), path)
end

--- Gives each host its share of a list such as `2(x3),1`.
local function add_slurm_slots(hosts, counts)
  local index = 0
  for item in counts:gmatch("[^,]+") do
    local slots, repeats = item:match("^([1-9]%d?%d?%d?%d?)%(x(%d%d?%d?%d?%d?%d?)%)$")
    slots = slots or item:match("^[1-9]%d?%d?%d?%d?$")
      or errors.usage("SLURM_TASKS_PER_NODE: %s is no count of tasks", shown(item))
    for i = index + 1, math.min(index + tonumber(repeats or 1), #hosts) do
      hosts[i].slots, hosts[i].has_slots = tonumber(slots), true
    end
    index = index + tonumber(repeats or 1)
  end
  if index ~= #hosts then
    errors.usage("SLURM_TASKS_PER_NODE speaks of %s, but the node list has %d",
      plural(index, "host"), #hosts)
  end
end

--- The hosts of the Slurm job that this process is in, with its tasks as slots; nil outside one.
---@return rille.Host[]?
function M.from_slurm()
  for _, variable in ipairs({ "SLURM_JOB_NODELIST", "SLURM_NODELIST" }) do
    local list, counts = os.getenv(variable) or "", os.getenv("SLURM_TASKS_PER_NODE") or ""
    if list ~= "" then
      local hosts = M.parse(list, variable)
      -- Under srun the counts are those of its step, which may have fewer hosts than the job.
      if counts ~= "" and (os.getenv("SLURM_STEP_NODELIST") or list) == list then
        add_slurm_slots(hosts, counts)
      end
      return hosts
    end
  end
end

--- The hosts of `path`; without one, of ./hostfile; without that, of the Slurm job.
---@param path? string
---@return rille.Host[] hosts
---@return string? path The file that was read.
function M.find(path)
  path = path or fs.exists("hostfile") and "hostfile" or nil
  local hosts = path and M.read(path) or M.from_slurm()
  if hosts == nil then
    errors.usage("there is no ./hostfile and no Slurm job; name the hosts in a file, one a line, "
      .. "and give it as --hostfile FILE")
  end
  return assert(hosts), path
end

--- Writes hosts in Open MPI's dialect, which `parse` reads back as the same.
---@param hosts rille.Host[]
---@return string
function M.format(hosts)
  local lines = {}
  for i, host in ipairs(hosts) do
    lines[i] = (host.user and host.user .. "@" or "") .. host.name
      .. (host.has_slots and " slots=" .. host.slots or "")
      .. (host.max_slots and " max_slots=" .. host.max_slots or "")
      .. (host.port and " port=" .. host.port or "") .. "\n"
  end
  return table.concat(lines)
end

--- The names of some hosts.
---@param hosts rille.Host[]
---@return string[]
function M.names(hosts)
  local names = {}
  for i, host in ipairs(hosts) do
    names[i] = host.name
  end
  return names
end

return M
