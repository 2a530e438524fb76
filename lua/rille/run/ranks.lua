local Folder = require("rille.storage.folder")
local checkpoints = require("rille.storage.checkpoints")
local errors = require("rille.errors")
local fs = require("rille.fs")
local meeting = require("rille.ranks.meeting")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- How a run comes to have several ranks: starting them, and what they settle before any work.
---@class rille.run.ranks
local M = {}

local ends_together = false

---@type rille.OptionGroup
M.options = {
  title = "Ranks",
  { name = "ranks", type = "integer", min = 1, max = 65536, per_launch = true,
    help = "Processes that share the work; by default 1, or the slots of --hostfile" },
  { name = "hostfile", metavar = "FILE", per_launch = true,
    help = "The hosts on which to start them" },
  { name = "rank_timeout", type = "duration", default = "30m", above = 0, per_launch = true,
    help = "Ends the job if a rank keeps the others waiting for this long",
    known_as = { trl = "ddp_timeout", verl = "actor_rollout_ref.nccl_timeout" } },
}

--- All ranks that were started together.
---@return rille.Communicator
function M.world()
  return require("rille.comm").world()
end

--- Joins the other ranks, if a launcher started this process.
---@param options table<string, any>
---@return integer? ranks How many there are, if more than one.
local function join(options)
  local world = M.world()
  if world.size == 1 then
    return nil
  elseif meeting.is_over then
    errors.fail("a script on several ranks has one run, since the other ranks end with its loop")
  end
  world:set_timeout(options.rank_timeout)
  meeting.comm, terminal.is_silent, terminal.warnings = world, world.rank > 0, {}
  if options.ranks and options.ranks ~= world.size then
    errors.usage("--ranks is %d, but the launcher started %d", options.ranks, world.size)
  end
  return world.size
end

--- mpirun would answer a signal by killing the ranks, so they are asked to save and stop instead.
---@return rille.Failure ending
local function supervise(launch, can_save)
  system.catch_signals(true)
  local is_stopping = false
  local code = require("rille.ranks.mpirun").run(launch, false, function(job)
    local is_in_vain = not (can_save or system.flush_output())
    if not is_stopping and (system.pending_signal() or is_in_vain) then
      is_stopping = true
      job:kill(can_save and "USR1" or "TERM")
    end
  end)
  local ending = code <= 2 and errors.new(code, "")
    or errors.new(1, ("mpirun ended with status %d"):format(code))
  ending.is_interruption = system.pending_signal() ~= nil and code ~= 0
  return ending
end

--- If the options ask for ranks that nobody has started, runs this command line on them through
--- mpirun, and ends the program as they end.
---@param command rille.Command
local function launch_if_needed(command)
  local options = command.options
  local mpirun = (options.hostfile or (options.ranks or 1) > 1) and require("rille.ranks.mpirun")
  if not mpirun or meeting.comm or mpirun.is_rank() then
    return
  end
  local process = require("rille.process")
  if options.debug then
    errors.usage("--debug needs the terminal, which ranks do not have; use rille attach")
  elseif not process.find("mpirun") then
    errors.fail("--ranks and --hostfile need Open MPI's mpirun (Debian's openmpi-bin) on the PATH")
  end
  local Mesh = require("rille.parallel.mesh")
  Mesh.check_model(Mesh.layout_of(command.plan), options.model, options.offline)
  local launch <close> = mpirun.prepare({
    program = { process.executable(), table.unpack(_G.arg.command_line) }, ranks = options.ranks,
    hosts = options.hostfile and require("rille.ranks.hosts").read(options.hostfile),
    arguments = { "--quiet", "--stdin", "none", "--wdir", fs.absolute(".") },
  })
  error(supervise(launch, options.save_interval ~= nil))
end

--- Reads and checks a command's options, on the ranks that they ask for.
---@param command rille.Command
---@param first table<string, any> Its own options, before any feature's are known.
function M.prepare(command, first)
  local started = not first.help and join(first)
  if started then
    table.insert(command.layers, require("rille.options.settings").flags({ "--ranks=" .. started }))
  end
  command:prepare()
  launch_if_needed(command)
end

--- As `prepare`, for a command that is no run. All ranks go through it, and rank 0 alone prints.
---@param command rille.Command
function M.prepare_command(command)
  M.prepare(command, (command:first_look()))
  M.take_places(command.options)
  ends_together = true
  if terminal.is_silent then
    rawset(_G, "print", function() end)
  end
end

local function first_difference(text, other)
  local lines = other:gmatch("[^\n]*")
  for line in text:gmatch("[^\n]*") do
    local own = lines()
    if own ~= line then
      return own, line
    end
  end
end

--- Gives every rank a folder and rank 0's checkpoint, and checks that they have its options.
---@param command rille.Command
---@param checkpoint? rille.Checkpoint
---@return string folder
---@return rille.Checkpoint?
function M.agree_on_folder(command, checkpoint)
  local options, rank = command.options, M.world().rank
  local first = meeting.from_first("the choice of a folder", { folder = options.out,
    checkpoint = checkpoint and checkpoint.path, config = Folder.config_text(command) })
  if rank == 0 then
    return options.out, checkpoint
  elseif first.checkpoint and not fs.exists(first.checkpoint) then
    errors.fail("%s is not here; to resume, every rank must see the run's folder", first.checkpoint)
  end
  options.out = first.folder
  local own, wanted = first_difference(first.config, Folder.config_text(command))
  if wanted then
    errors.fail("its options differ from rank 0's: %q, not %q", own, wanted)
  end
  local folder = ("%s/ranks/%d"):format(first.folder, rank)
  fs.make_folder(folder)
  return folder, first.checkpoint and checkpoints.read(first.checkpoint)
end

--- Removes a rank's own folder, unless something was written there.
---@param folder string
function M.leave_folder(folder)
  os.remove(folder)
  os.remove(fs.parent(folder))
end

--- Shares each host's processors and devices among its ranks, where the options leave that open.
---@param options table<string, any>
function M.take_places(options)
  if not meeting.comm then
    return
  end
  local device, host = require("rille.device"), require("rille.host.machine").identity()
  local own = { host = host, cpus = fs.read("/proc/self/status"):match("Cpus_allowed:%s*(%S+)") }
  local neighbours, place = 0, 0 -- ranks that a launcher has bound to other processors are none
  for i, other in ipairs(meeting.gather("the sharing of processors", own)) do
    neighbours = neighbours + (other.host == host and other.cpus == own.cpus and 1 or 0)
    place = place + (other.host == host and i <= meeting.comm.rank and 1 or 0)
  end
  local usable, is_bound = device.threads(), os.getenv("OMPI_MCA_orte_bound_at_launch")
  local share = math.tointeger(tonumber(os.getenv("SLURM_CPUS_PER_TASK") or ""))
    or usable // neighbours
  device.threads(options.threads or math.max(1, math.min(share, usable)))
  if is_bound and usable < (options.threads or 2) then
    terminal.warn(("mpirun has bound each rank, with all its threads, to %d of the processors; "
      .. "give it --bind-to none"):format(usable))
  end
  if options.device and options.device ~= "cpu" and not options.device:find(":") then
    device.use(options.device)
    options.device = device.by_id(place % device.count())
  end
end

--- Tells the other ranks of a failure outside the loop. Rank 0 reports it, so the others end
--- quietly, or mpirun would kill it first.
---@param failure? rille.Failure
---@return rille.Failure? failure The one for this rank to report.
---@return boolean is_stranded Another rank is dead, hung or out of step.
function M.part(failure)
  if ends_together and not failure then
    failure = select(2, pcall(meeting.wait, "the end of the command"))
  end
  if failure and failure.exit_code ~= 0 and meeting.comm then
    failure = meeting.report(failure)
    if meeting.comm.rank > 0 and not meeting.is_broken then
      return nil, false
    end
  end
  terminal.is_silent = false
  return failure or meeting.is_broken and meeting.failure or nil, meeting.is_broken or false
end

return M
