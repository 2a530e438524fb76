local cleanup = require("rille.cleanup")
local device = require("rille.device")
local errors = require("rille.errors")
local fs = require("rille.fs")
local groups = require("rille.cluster.groups")
local mpirun = require("rille.ranks.mpirun")
local output = require("rille.cluster.output")
local process = require("rille.process")
local tasks = require("rille.cluster.tasks")
local terminal = require("rille.terminal")

--- A benchmark on some hosts, started through mpirun, and what its output says.
---@class rille.cluster.job
local M = {}

--- What a template holds.
---@class rille.Job
---@field command (string|number)[] What each rank runs. A first word "rille" is the hosts' rille.
---@field environment? table<string, string|number>
---@field ranks_per_host? integer
---@field mpirun? string[] Further arguments of mpirun.

---@class rille.JobResult: rille.Outcome
---@field rows? table[] The out-of-place `size`, `time_us`, `algbw` and `busbw` of each.

M.COLLECTIVES = { "all_gather", "all_reduce", "alltoall", "broadcast", "gather", "reduce",
  "reduce_scatter", "scatter", "sendrecv" }

local USUAL_DEVICES, GRACE_SECONDS = 8, 2
--- With no --timeout, a job whose network has failed would never end.
local LONGEST_SECONDS = 600

---@type rille.OptionGroup
M.options = {
  title = "Benchmark",
  { name = "gpu", short = "g", type = "integer", min = 1, max = 4096,
    help = "Ranks a host; by default the fewest slots that the hostfile gives one, or else 8" },
  { name = "size", short = "s", metavar = "SIZE",
    help = "The message, such as 64K or 128M; by default 2G, or a template's own" },
  { name = "iters", type = "integer", min = 1, help = "Timed iterations; by default 20" },
  { name = "backend", choices = { "auto", "mpi", "nccl" },
    help = "As for rille bench; by default nccl if this host has a GPU, or else auto" },
  { name = "library", metavar = "FILE.so",
    help = "The hosts' path of a library that stands in for NCCL, such as BCCL" },
  { name = "env", type = "list", metavar = "NAME=VALUE", help = "Sets a variable for the ranks" },
  { name = "timeout", type = "duration", above = 0,
    help = "A test that runs longer is ended, and is TIMEOUT" },
}

--- Refuses wrong values of those options.
---@param options table<string, any>
---@return string? problem
function M.check(options)
  local number, suffix = (options.size or "1"):match("^([%d.e]+) *(%a*)$")
  local is_suffix = suffix == "" or suffix and suffix:find("^[KMGkmg]i?[Bb]?$")
  if (tonumber(number or "") or 0) <= 0 or not is_suffix then
    return ("--size must be a number of bytes, perhaps with K, M or G, not %q"):format(options.size)
  elseif options.library and (options.backend or "nccl") ~= "nccl" then
    return "--library is for --backend nccl"
  end
  for _, setting in ipairs(options.env) do
    if not setting:find("^[%a_][%w_]*=") then
      return ("--env must be NAME=VALUE, not %q"):format(setting)
    end
  end
end

--- How many ranks each host gets. It is one number for all, so that groups can be compared.
---@param cluster rille.Cluster
---@param job? rille.Job
---@return integer
function M.ranks_per_host(cluster, job)
  local fewest
  for _, host in ipairs(cluster.hosts) do
    fewest = host.has_slots and math.min(fewest or host.slots, host.slots) or fewest
  end
  return cluster.options.gpu or job and job.ranks_per_host or fewest or USUAL_DEVICES
end

--- A cluster of GPUs must not pass on the strength of its processors. This host speaks for all.
local function default_backend(words)
  local is_open = words[2] == "bench" and not (" " .. table.concat(words, " ")):find(" %-%-backend")
  return is_open and words[1] == "rille" and #device.list() > 1 and "nccl" or nil
end

--- A job's command, with the flags that stand for the options after it, where they win.
local function program_of(cluster, job)
  local options, words = cluster.options, groups.join(job.command, {})
  local backend = options.backend or options.library and "nccl" or default_backend(words)
  for _, flag in ipairs({ { "-b", options.size }, { "-e", options.size }, { "-n", options.iters },
    { "--backend", backend } }) do
    if flag[2] and not (words[1] == "rille" and words[2] == "bench") then
      errors.usage("--size, --iters, --backend and --library need a template of rille bench")
    end
    words = flag[2] and groups.join(words, flag) or words
  end
  words[1] = words[1] == "rille" and cluster.program or words[1]
  return words
end

--- The command line of a job on some of a cluster's hosts.
---@param cluster rille.Cluster
---@param hosts rille.Host[]
---@param job rille.Job
---@return rille.MpiLaunch
function M.prepare(cluster, hosts, job)
  local variables = {}
  for name, value in pairs(job.environment or {}) do
    variables[name] = tostring(value)
  end
  for _, setting in ipairs(cluster.options.env) do
    variables[setting:match("^[^=]*")] = setting:match("=(.*)")
  end
  variables.RILLE_NCCL_LIBRARY = cluster.options.library or variables.RILLE_NCCL_LIBRARY
  local launch = mpirun.prepare({ program = program_of(cluster, job), hosts = hosts,
    ranks_per_host = M.ranks_per_host(cluster, job), variables = variables, ssh = cluster.shell,
    arguments = job.mpirun, mca = { odls_base_sigkill_timeout = "0" } })
  launch.environment.SSHPASS = cluster.environment.SSHPASS
  return launch
end

--- Prints a job's command line, for --dry-run.
---@param cluster rille.Cluster
---@param hosts rille.Host[]
---@param job rille.Job
---@param facts? table Further fields of the JSON.
function M.plan(cluster, hosts, job, facts)
  local launch <close> = M.prepare(cluster, hosts, job)
  facts = facts or {}
  facts.ranks, facts.hostfile = launch.ranks, launch.hostfile
  output.plan(cluster.options, hosts, launch.arguments, facts)
end

--- The line of a failed job's output that says most.
local function complaint(text)
  local lines = "\n" .. text:sub(1, 1 << 16)
  local line = lines:match("\nrille: ([^\n]+)") or lines:match("\n(ssh: [^\r\n]+)")
    or lines:match("\n([^-#%s%d][^\r\n]+)")
  return line and terminal.shorten(terminal.plain(line), 160)
end

--- Reads nccl-tests' table. Its columns are counted from the right, as one may be empty.
---@param text string
---@return rille.JobResult
function M.read(text)
  local rows, wrong = {}, tonumber(text:match("Out of bounds values *: *(%d+)") or "0")
  for line in (text:match("out%-of%-place(.*)Out of bounds values") or ""):gmatch("[^\n]+") do
    local figures, count = {}, 0
    for word in line:gmatch("%S+") do
      count = count + 1
      figures[count] = tonumber(word)
    end
    if count >= 12 and figures[1] and figures[count - 7] and figures[count - 5] then
      rows[#rows + 1] = { size = figures[1], time_us = figures[count - 7],
        algbw = figures[count - 6], busbw = figures[count - 5] }
      wrong = wrong + (figures[count - 4] or 0) + (figures[count] or 0)
    end
  end
  local mean = tonumber(text:match("Avg bus bandwidth *: *(%S+)") or "")
  if wrong > 0 or #rows == 0 or mean == nil then
    return { status = "ERROR", detail = wrong > 0 and "wrong values" or nil }
  end
  return { status = "OK", busbw = mean, rows = rows }
end

--- In a task, runs a job to its end.
---@param cluster rille.Cluster
---@param hosts rille.Host[]
---@param job rille.Job
---@param seconds? number
---@param on_output? fun(text: string) Takes the output as it comes.
---@return rille.Process mpirun Its `stdout` has both streams.
function M.launch(cluster, hosts, job, seconds, on_output)
  if not process.find("mpirun") then
    errors.fail("there is no mpirun on the PATH; install Open MPI")
  end
  local launch <close> = M.prepare(cluster, hosts, job)
  -- Launchers that share a folder race to make and remove it.
  local folder = fs.temporary_folder()
  local _ <close> = cleanup(function() fs.remove_tree(folder) end)
  launch.environment.TMPDIR = folder
  local program <close> = tasks.start(launch.arguments, { environment = launch.environment,
    stderr = "stdout", grace = GRACE_SECONDS, timeout = seconds })
  tasks.wait(function()
    local has_ended = program:poll()
    if on_output then
      on_output(program:read())
    end
    return has_ended
  end)
  return program
end

--- In a task, runs a benchmark and reads its result.
---@param cluster rille.Cluster
---@param hosts rille.Host[]
---@param job rille.Job
---@param patience? number With no --timeout, gives up after these seconds, if that is sooner.
---@return rille.JobResult
function M.measure(cluster, hosts, job, patience)
  local limit = cluster.options.timeout or math.min(patience or math.huge, LONGEST_SECONDS)
  local program = M.launch(cluster, hosts, job, limit)
  local result = M.read(program.stdout)
  if program.timed_out then
    result = { status = cluster.options.timeout and "TIMEOUT" or "ERROR",
      detail = "no end after " .. terminal.duration(limit) }
  elseif program.code ~= 0 or result.status ~= "OK" then
    result = { status = "ERROR", detail = result.detail or complaint(program.stdout)
      or program.code ~= 0 and "exit " .. program.code or "it printed no result" }
  end
  result.seconds = program.seconds
  return result
end

return M
