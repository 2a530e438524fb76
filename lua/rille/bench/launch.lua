local Report = require("rille.bench.report")
local Session = require("rille.bench.session")
local comm = require("rille.comm")
local errors = require("rille.errors")
local flags = require("rille.bench.flags")
local mpirun = require("rille.ranks.mpirun")
local process = require("rille.process")
local tables = require("rille.tables")

--- Runs a benchmark on its ranks: this process, its threads, or processes that mpirun starts.
---@class rille.bench.launch
---@field thread? { options: table, code: integer? } In a rank that is a thread.
local M = {}

---@class rille.Benchmark
---@field name string
---@field summary string
---@field options rille.OptionGroup Besides those that all benchmarks take.
---@field check fun(options: table, is_given: table) Raises a failure, or fills in values.
---@field measure fun(session: rille.BenchSession, report: rille.BenchReport) Runs on every rank.

--- What the host's messages say of a failure, and its exit code.
local CAUSES = { { "waited [%d.]+ s for", flags.EXIT.timeout },
  { "no transport carries", flags.EXIT.unsupported }, { "Open MPI has no", flags.EXIT.unsupported },
  { "counts end at", flags.EXIT.unsupported }, { "%(in cuda", flags.EXIT.device },
  { "rank %d+ died", flags.EXIT.transport }, { "rank %d+ called", flags.EXIT.transport },
  { "a graph cannot", flags.EXIT.unsupported }, { "NCCL", flags.EXIT.transport } }

local function with_exit_code(problem)
  for _, cause in ipairs(type(problem) == "string" and CAUSES or {}) do
    if problem:find(cause[1]) then
      return errors.new(cause[2], problem)
    end
  end
  return require("rille.explain").handler(problem)
end

local function serve(benchmark, options)
  local succeeded, outcome = xpcall(function()
    local session = Session.open(options)
    local report = Report.new(benchmark.name .. "_perf", session)
    benchmark.measure(session, report)
    return report:finish()
  end, with_exit_code)
  return succeeded and outcome or error(outcome, 0)
end

local function start_threads(options)
  return comm.threads(options.nthreads, function(_, given, path)
    local launch = require("rille.bench.launch")
    launch.thread = { options = given }
    require("rille.explain").compile(require("rille.fs").read(path), path)()
    return launch.thread.code
  end, options, _G.arg[0])[1]
end

local function own_command()
  local line = _G.arg
  local words = { process.executable(), line.recipe and "run" or line[0],
    line.recipe and line.recipe.path }
  return tables.append(words, line)
end

local function start_processes(options)
  if not process.find("mpirun") then
    errors.fail("there is no mpirun on the PATH; install Open MPI, or give -t for threads")
  end
  local hosts = options.hostfile and require("rille.ranks.hosts").read(options.hostfile)
  local has_cores = not hosts and options.ranks <= require("rille.host.process").processors()
  local launch <close> = mpirun.prepare({ program = own_command(), hosts = hosts,
    ranks = options.ranks, variables = { RILLE_BENCH_LAUNCHED = "1" }, arguments = { "--quiet" },
    binds = (options.bind_to or has_cores and "core") == "core",
    has_own_reductions = options.backend == "mpi" })
  return mpirun.run(launch, true)
end

--- Reads the command line, runs the benchmark, and raises a failure unless all went well.
---@param benchmark rille.Benchmark
function M.main(benchmark)
  if M.thread then -- it runs the benchmark's file again, for the functions in it
    M.thread.code = serve(benchmark, M.thread.options)
    return
  end
  local options = flags.read(benchmark)
  rille.device.threads(1) -- idle workers would spin on the other ranks' cores
  local is_rank = mpirun.is_rank() or select(2, comm.launched()) > 1
  local code
  if (options.ranks or options.hostfile) and not is_rank then
    code = start_processes(options)
  elseif options.nthreads > 1 and not is_rank then
    code = start_threads(options)
  else
    code = serve(benchmark, options)
  end
  if code ~= 0 then
    error(errors.new(code, ""))
  end
end

return M
