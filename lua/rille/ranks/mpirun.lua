local errors = require("rille.errors")
local fs = require("rille.fs")
local host_lists = require("rille.ranks.hosts")
local json = require("rille.json")
local process = require("rille.process")

--- Command lines for Open MPI's mpirun, with its harmful defaults set right.
---@class rille.ranks.mpirun
local M = {}

local TURN_SECONDS, GRACE_SECONDS = 0.1, 5

---@class rille.MpiJob
---@field program (string|number)[] The program and its arguments, the same on every host.
---@field hosts? rille.Host[] Without them, the ranks run on this host.
---@field ranks? integer By default, the hosts' slots. Another number is spread as the slots are.
---@field ranks_per_host? integer In place of the slots and `ranks`.
---@field variables? table<string, string> Set for the ranks, besides those that always travel.
---@field ssh? string[] The remote shell and its arguments, none with a blank. By default Open MPI's
--- choice: ssh, or srun in a Slurm job.
---@field mca? table<string, string> Further parameters of Open MPI.
---@field arguments? string[] Further arguments of mpirun.
---@field binds? boolean Gives each rank, with all its threads, one core.
---@field has_own_reductions? boolean Leaves Open MPI its AVX reductions, for a fair benchmark.

--- It is a `<close>` value, which removes the hostfile that mpirun is given.
---@class rille.MpiLaunch
---@field arguments string[] For `rille.process`.
---@field environment table<string, string> Likewise. Values are here, and in no argument list.
---@field ranks integer
---@field hostfile string? The text of that hostfile.

--- Only OMPI_* reach other hosts by themselves.
local TRAVELLING = { "^RILLE_", "^HF_", "^NCCL_", "^UCX_", "^FI_", "^OPENAI_", "^LD_LIBRARY_PATH$",
  "^ASAN_OPTIONS$", "^UBSAN_OPTIONS$" }

--- Tells whether this process is a rank that mpirun started, where another mpirun is refused.
---@return boolean
function M.is_rank()
  return os.getenv("OMPI_COMM_WORLD_SIZE") ~= nil
end

--- The hosts that get ranks, each with its number of them as `slots`. A rank goes where the share
--- of used slots would stay lowest, so equal hosts get equal numbers.
local function place(job)
  local placed, total = {}, 0
  for i, host in ipairs(job.hosts) do
    placed[i] = { name = host.name, user = host.user, port = host.port, has_slots = true,
      slots = job.ranks_per_host or job.ranks and 0 or host.slots }
    total = total + placed[i].slots
  end
  for _ = total + 1, not job.ranks_per_host and job.ranks or 0 do
    local best, lowest = nil, math.huge
    for i, host in ipairs(job.hosts) do
      local share = placed[i].slots / host.slots
      if share < lowest and placed[i].slots < (host.max_slots or math.huge) then
        best, lowest = placed[i], share
      end
    end
    if best then
      best.slots, total = best.slots + 1, total + 1
    else
      errors.usage("%d ranks are more than the hosts' max_slots allow", job.ranks)
    end
  end
  while placed[#placed].slots == 0 do
    placed[#placed] = nil
  end
  return placed, total
end

local function parameters(job, ranks)
  -- Ranks that spin on shared cores are thousands of times slower, and other hosts' cores are
  -- unknown. The AVX reductions saturate where they should wrap.
  local is_crowded = job.hosts or ranks > require("rille.host.process").processors()
  local mca = { mpi_yield_when_idle = is_crowded and "1" or nil,
    op = not job.has_own_reductions and "^avx" or nil }
  if job.hosts then
    mca.plm_rsh_no_tree_spawn, mca.orte_keep_fqdn_hostnames, mca.routed = "1", "1", "direct"
  end
  for _, name in ipairs(json.keys(mca)) do
    mca[name] = not os.getenv("OMPI_MCA_" .. name) and mca[name] or nil
  end
  if job.hosts and job.ssh then
    for _, word in ipairs(job.ssh) do
      if word:find("%s") then
        errors.usage("mpirun cannot pass a word with a blank to the remote shell: %q", word)
      end
    end
    mca.plm, mca.plm_rsh_agent = "rsh", job.ssh[1]
    mca.plm_rsh_args = job.ssh[2] and table.concat(job.ssh, " ", 2)
  end
  for name, value in pairs(job.mca or {}) do
    mca[name] = value
  end
  return mca
end

local function travelling(job)
  local variables = {}
  for name, value in pairs(job.hosts and process.environment() or {}) do
    for _, pattern in ipairs(TRAVELLING) do
      variables[name] = name:find(pattern) and value or variables[name]
    end
  end
  for name, value in pairs(job.variables or {}) do
    variables[name] = value
  end
  return variables
end

local function append(list, words)
  for _, word in ipairs(words) do
    list[#list + 1] = tostring(word)
  end
end

--- mpirun takes a lone ":" for the start of another program, so a shell has to put it back.
local function program_of(job)
  for _, word in ipairs(job.program) do
    if word == ":" then
      return { "sh", "-c", "exec " .. process.quote(job.program) }
    end
  end
  return job.program
end

--- Builds a job's command line. By default ranks are not bound to cores, which would pin all their
--- threads to one. They are numbered host by host.
---@param job rille.MpiJob
---@return rille.MpiLaunch
function M.prepare(job)
  local arguments = { "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
    job.binds and "core:overload-allowed" or "none" }
  local launch = { arguments = arguments, environment = travelling(job) }
  local placed, ranks, path = nil, job.ranks or job.ranks_per_host or 1, nil
  if job.hosts then
    placed, ranks = place(job)
  end
  local mca = parameters(job, ranks)
  if placed then
    launch.hostfile, path = host_lists.format(placed), fs.temporary_folder() .. "/hosts"
    fs.write(path, launch.hostfile)
    append(arguments, { "--hostfile", path, "--map-by", "slot" })
  end
  append(arguments, { "-np", ranks })
  for _, name in ipairs(json.keys(mca)) do
    append(arguments, { "--mca", name, mca[name] })
  end
  for _, name in ipairs(json.keys(launch.environment)) do
    append(arguments, { "-x", name })
  end
  append(arguments, job.arguments or {})
  append(arguments, program_of(job))
  launch.ranks = ranks
  return setmetatable(launch, {
    __close = function()
      return path and fs.remove_tree(fs.parent(path))
    end,
  })
end

--- Runs mpirun to its end, and passes its output on. It would answer a closed pipe by killing the
--- ranks, and a full disk by dropping their results.
---@param launch rille.MpiLaunch
---@param foreground boolean As for `rille.process`.
---@param watch? fun(job: rille.Process) Is called several times a second.
---@return integer code
function M.run(launch, foreground, watch)
  local job <close> = process.start(launch.arguments, { environment = launch.environment,
    foreground = foreground, grace = GRACE_SECONDS, max_output = math.maxinteger })
  repeat
    process.wait_any({ job }, TURN_SECONDS, true)
    local has_ended = job:poll()
    io.stderr:write(job:read("stderr"))
    io.stdout:write(job:read())
    io.stdout:flush()
    if watch then
      watch(job)
    end
  until has_ended
  return job.code
end

return M
