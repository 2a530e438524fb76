local errors = require("rille.errors")
local groups = require("rille.cluster.groups")
local host_lists = require("rille.ranks.hosts")
local job = require("rille.cluster.job")
local logins = require("rille.cluster.logins")
local tasks = require("rille.cluster.tasks")
local templates = require("rille.cluster.templates")

--- The tests that `rille cluster partition` searches with, on real hosts.
---@class rille.Partition
---@field collective string That of -c, or of the user's template.
---@field private cluster rille.Cluster
---@field private own rille.Job? The user's template.
---@field private longest number? The seconds of the longest test that has passed.
---@field private logins rille.Outcome[]
local Partition = {}
Partition.__index = Partition

--- With no --timeout, a test hangs if it takes this many times the longest that has passed.
local PATIENCE_FACTOR, LEAST_PATIENCE = 20, 60

local function collective_of(own)
  return own and own.command[1] == "rille" and own.command[2] == "bench" and own.command[3] or nil
end

---@param cluster rille.Cluster
---@return rille.Partition
function Partition.new(cluster)
  local path, asked = cluster.options.user_template, cluster.options.coll
  local own = path and templates.read(path)
  local collective = collective_of(own) or asked or "all_reduce"
  if asked and asked ~= collective then
    errors.usage("-c is %s, but %s runs %s", asked, path, collective)
  end
  return setmetatable({ cluster = cluster, own = own, collective = collective }, Partition)
end

--- The job that tests a group. A user's template gives its settings to every collective.
---@param collective string
---@return rille.Job
function Partition:job(collective)
  if self.own and collective == self.collective then
    return self.own
  end
  local built_in = templates.built_in("partition/mpirun_nccl_perf_" .. collective)
  local command = groups.join((collective_of(self.own) and self.own or built_in).command, {})
  command[3] = collective
  return setmetatable({ command = command }, { __index = self.own or built_in })
end

--- The hosts at some places in the hostfile.
---@param places integer[]
---@return rille.Host[]
function Partition:hosts(places)
  local hosts = {}
  for i, place in ipairs(places) do
    hosts[i] = self.cluster.hosts[place]
  end
  return hosts
end

--- Their names.
---@param places integer[]
---@return string[]
function Partition:names(places)
  return host_lists.names(self:hosts(places))
end

--- Starts rille on every host.
---@return rille.Outcome[]
function Partition:log_in()
  self.logins = logins.try_all(self.cluster)
  return self.logins
end

--- Tests groups at once. One with a host that could not be logged in to fails as that did.
---@param round integer[][]
---@param collective string
---@param number integer
---@return rille.Outcome[]
function Partition:test(round, collective, number)
  local cluster, benchmark = self.cluster, self:job(collective)
  local patience = self.longest and math.max(self.longest * PATIENCE_FACTOR, LEAST_PATIENCE)
  return tasks.map(round, cluster.options.fan_out, "round " .. number, function(places)
    for _, place in ipairs(places) do
      local login = self.logins[place]
      if login.status ~= "OK" then
        return { status = login.status, detail = cluster.hosts[place].name .. ": " .. login.detail }
      end
    end
    local result = job.measure(cluster, self:hosts(places), benchmark, patience)
    if result.status == "OK" and #places > 1 then
      self.longest = math.max(self.longest or 0, result.seconds)
    end
    return result
  end)
end

--- The text of a hostfile of the healthy hosts, with the others in comments.
---@param verdict rille.Verdict
---@return string
function Partition:healthy_hostfile(verdict)
  local is_healthy, lines = groups.set(verdict.healthy), {}
  for place, host in ipairs(self.cluster.listed) do
    lines[place] = (is_healthy[place] and "" or "# ") .. host_lists.format({ host })
  end
  return table.concat(lines)
end

return Partition
