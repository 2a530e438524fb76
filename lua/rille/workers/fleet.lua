local errors = require("rille.errors")
local process = require("rille.process")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- The workers that a run starts on its own host. They end with it, however it ends.
---@class rille.workers.Fleet
---@field private posts table[] For each its role, arguments and process, and its deaths in a row.
---@field private timeout number
local Fleet = {}
Fleet.__index = Fleet

--- More than a task may cause before it is given up, so that its failure is the one reported.
local MOST_DEATHS = 4
local LEAVE_SECONDS = 1

Fleet.CRITIC_LOST = "%s is lost, and with it the critic; --resume goes on from the last checkpoint"

--- A worker is no rank of the job that may have started this process.
local function start(post)
  local environment = {}
  for name in pairs(process.environment()) do
    if name:find("^OMPI_") or name:find("^PMIX?_") or name == "SLURM_PROCID" then
      environment[name] = false
    end
  end
  post.process = process.start(post.arguments,
    { environment = environment, stdout = "inherit", stderr = "inherit" })
end

--- Starts the workers that the settings ask for.
---@param address string The dock's.
---@param roles string[]
---@param settings rille.workers.Settings
---@return rille.workers.Fleet
function Fleet.start(address, roles, settings)
  local posts, devices = {}, settings.devices
  local threads = require("rille.device").threads()
  for _, role in ipairs(roles) do
    local count = settings.counts[role]
    for _ = 1, count do
      local device = devices[#posts % #devices + 1]
      local arguments = { process.executable(), "worker", address, "--role", role, "--quiet",
        "--device", device, "--threads", settings.threads or math.max(1, threads // count) }
      local post = { role = role, deaths = 0, arguments = arguments }
      posts[#posts + 1] = post
      start(post)
    end
  end
  return setmetatable({ posts = posts, timeout = settings.timeout }, Fleet)
end

--- Notes that a role has finished a task, so that its earlier deaths were no pattern.
---@param role string
function Fleet:forgive(role)
  for _, post in ipairs(self.posts) do
    post.deaths = post.role == role and 0 or post.deaths
  end
end

--- Kills those that hang, and starts a new one for each that has ended, but for the critic's.
---@param members { about: rille.workers.About, silence: number }[]
function Fleet:tend(members)
  local is_hung, host = {}, require("rille.host.machine").identity()
  for _, member in ipairs(members) do
    if member.about.host == host and member.silence > self.timeout then
      is_hung[member.about.pid or 0] = true
    end
  end
  for _, post in ipairs(self.posts) do
    local old = post.process
    if is_hung[old.pid] then
      old:close()
    end
    if old:poll() and not system.pending_signal() then
      local how = is_hung[old.pid] and "was silent past --worker-timeout"
        or old.signal and "was killed by signal " .. old.signal or "ended with status " .. old.code
      local what = ("the %s worker %d %s"):format(post.role, old.pid, how)
      post.deaths = post.deaths + 1
      if old.code == 1 or old.code == 2 or post.deaths >= MOST_DEATHS then
        errors.fail("%s%s", what, old.code > 2 and ", as were those before it" or "")
      elseif post.role == "critic" then -- the dock may not have missed it yet
        errors.fail(Fleet.CRITIC_LOST, ("the critic worker %d"):format(old.pid))
      end
      terminal.warn(what .. "; starting another")
      start(post)
    end
  end
end

--- Kills those that are still starting, which would only complain that the dock is gone.
---@param members { about: rille.workers.About }[]
function Fleet:recall_late(members)
  local has_joined = {}
  for _, member in ipairs(members) do
    has_joined[member.about.pid or 0] = true
  end
  for _, post in ipairs(self.posts) do
    if not has_joined[post.process.pid] then
      post.process:close()
    end
  end
end

--- Gives them a moment to leave, once the dock is closed, and kills those that do not.
function Fleet:close()
  local deadline = system.now() + LEAVE_SECONDS
  for _, post in ipairs(self.posts) do
    post.process:wait(math.max(0, deadline - system.now()))
    post.process:close()
  end
  self.posts = {}
end

return Fleet
