--- What the system says of this machine. Whatever it does not say is nil.
---@class rille.observe.machine
local M = {}

local function read(path)
  local file <close> = io.open(path)
  return file and file:read("a") or ""
end

--- The processor's name, and how many logical processors the machine has.
---@return string? name, integer count
function M.processor()
  local text = "\n" .. read("/proc/cpuinfo")
  return text:match("\nmodel name%s*: ([^\n]+)"), (select(2, text:gsub("\nprocessor%s*:", "")))
end

--- The lowest limit on memory of this process's control group and those above it.
local function memory_limit()
  local limit = math.huge
  for controllers, group in read("/proc/self/cgroup"):gmatch("%d+:([^:\n]*):([^\n]*)") do
    local form = controllers == "" and "/sys/fs/cgroup%s/memory.max"
      or controllers == "memory" and "/sys/fs/cgroup/memory%s/memory.limit_in_bytes"
    while form and group do
      limit = math.min(limit, tonumber(read(form:format(group))) or math.huge)
      group = group:match("^(.*)/")
    end
  end
  return limit
end

--- The bytes of memory that this process may have in all, and at most now.
---@return number? total, number? available
function M.memory()
  local text, limit = read("/proc/meminfo"), memory_limit()
  local function field(name)
    local kilobytes = text:match(name .. ":%s*(%d+) kB")
    return kilobytes and math.min(kilobytes * 1024, limit)
  end
  return field("MemTotal"), field("MemAvailable")
end

--- The bytes that the system can page out to.
---@return number
function M.swap()
  return 1024 * (tonumber(read("/proc/meminfo"):match("SwapTotal:%s*(%d+) kB")) or 0)
end

--- The kernel's setting for transparent huge pages: "always", "madvise" or "never".
---@return string?
function M.huge_pages()
  return read("/sys/kernel/mm/transparent_hugepage/enabled"):match("%[(%l+)%]")
end

--- Writes a size for people, to three digits.
---@param bytes number
---@return string
function M.size(bytes)
  local power = math.min(4, math.floor(math.log(math.max(bytes, 1) * 1.0245, 1024)))
  return ("%.3g %s"):format(bytes / 1024 ^ power, ({ "B", "KiB", "MiB", "GiB", "TiB" })[power + 1])
end

--- Writes a size in GiB, to one decimal. Scripts may call it; rille itself uses `size`.
---@param bytes number
---@return string
function M.gibibytes(bytes)
  return ("%.1f GiB"):format(bytes / 2 ^ 30)
end

return M
