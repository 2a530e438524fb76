-- Loading a large model takes minutes, and a job with one bad rank then fails or crawls. This looks
-- at every rank first. What would break the job ends it, and what would slow it is a warning.

local SUM_ELEMENTS, LINK_BYTES, TRIES = 1 << 16, 1 << 23, 3

--- A rank is slow if it has less than this part of the median rank's speed.
local LEAST_SHARE = 0.5

local function best_seconds(action)
  local best, now = math.huge, require("rille.host.system").now
  for _ = 1, TRIES do
    local started = now()
    action()
    rille.device.synchronize()
    best = math.min(best, now() - started)
  end
  return best
end

--- The operations a second of a matmul on this rank's device.
local function matmul_speed()
  local _ <close> = rille.scope()
  local x = rille.ones(512, 1024)
  local weight = rille.ones(1024, 1024):pack()
  return 2 * 512 * 1024 * 1024
    / best_seconds(function() rille.nn.functional.linear(x, weight):sum():item() end)
end

--- The size of each file that the options name, or of each file in such a folder.
local function file_sizes(options)
  local fs, sizes = require("rille.fs"), {}
  for _, name in ipairs({ "model", "data", "eval_data", "reward", "chat_template" }) do
    local path = type(options[name]) == "string" and fs.exists(options[name]) and options[name]
    for _, file in ipairs(path and (fs.is_folder(path) and fs.list(path) or { "" }) or {}) do
      local whole = file == "" and path or path .. "/" .. file
      sizes[whole] = fs.exists(whole) and not fs.is_folder(whole) and fs.size(whole) or nil
    end
  end
  return sizes
end

local function sums_rightly(comm)
  local _ <close> = rille.scope()
  local counts = (rille.arange(SUM_ELEMENTS) % 251):to("f32")
  local sums = comm:all_reduce(counts + comm.rank)
  return (sums - counts * comm.size):eq(comm.size * (comm.size - 1) // 2):all():item()
end

--- The bytes a second from the rank before this one. One link is used at a time, so that a slow
--- one slows no other.
local function link_speed(comm)
  local _ <close> = rille.scope()
  local bytes, flag = rille.zeros(LINK_BYTES, { dtype = "u8" }), rille.zeros(1)
  local speed = 0
  for from = 0, comm.size - 1 do
    local to = (from + 1) % comm.size
    comm:barrier()
    if comm.rank == from then
      best_seconds(function()
        comm:receive(flag, to)
        comm:send(bytes, to)
      end)
    elseif comm.rank == to then
      speed = LINK_BYTES / best_seconds(function()
        comm:send(flag, from)
        comm:receive(bytes, from)
      end)
    end
  end
  return speed
end

local function name_of(facts)
  return ("rank %d on %s"):format(facts.rank, facts.host)
end

local function faults_of(facts, first)
  local faults = {}
  faults[#faults + 1] = facts.version ~= first.version
    and ("it runs rille %s, and rank 0 runs %s"):format(facts.version, first.version) or nil
  faults[#faults + 1] = not facts.sums_rightly and "its all-reduce gave wrong sums" or nil
  for _, path in ipairs(require("rille.json").keys(first.files)) do
    local size = facts.files[path]
    faults[#faults + 1] = size ~= first.files[path] and (size
      and ("%s has %d bytes there, and %d on rank 0"):format(path, size, first.files[path])
      or path .. " is missing there") or nil
  end
  return faults
end

--- Gives the median of a figure, and the ranks that are far below it.
local function slow_ones(list, field)
  local values, slow = {}, {}
  for i, facts in ipairs(list) do
    values[i] = facts[field]
  end
  local median = require("rille.tables").median(values)
  for _, facts in ipairs(list) do
    slow[#slow + 1] = facts[field] < LEAST_SHARE * median and facts or nil
  end
  return median, slow
end

local function report_speeds(all)
  local terminal, links = require("rille.terminal"), {}
  local speed, slow = slow_ones(all, "matmul")
  for _, facts in ipairs(slow) do
    terminal.warn(("preflight: %s multiplies at %.0f GFLOP/s, and most ranks at %.0f"):format(
      name_of(facts), facts.matmul / 1e9, speed / 1e9))
  end
  for i, facts in ipairs(all) do
    facts.before = all[i - 1] or all[#all]
    links[#links + 1] = facts.before.host ~= facts.host and facts or nil
  end
  local bandwidth, thin = slow_ones(#links > 0 and links or all, "link")
  for _, facts in ipairs(#links > 0 and thin or {}) do
    terminal.warn(("preflight: the link from %s to %s carries %.3g GB/s, and most carry %.3g")
      :format(name_of(facts.before), name_of(facts), facts.link / 1e9, bandwidth / 1e9))
  end
  terminal.note(("preflight: %d ranks agree; medians: %.0f GFLOP/s, %.3g GB/s a link"):format(#all,
    speed / 1e9, bandwidth / 1e9))
end

local function check(run)
  local comm, meeting = run.comm, require("rille.ranks.meeting")
  local host = require("rille.host.machine").identity()
  local is_usable, problem = pcall(rille.device.use, run.options.device or "cpu")
  if not is_usable then
    require("rille.errors").fail("preflight: %s cannot use --device: %s", host, problem)
  end
  local own = { rank = comm.rank, host = host, version = rille.version, matmul = matmul_speed(),
    files = file_sizes(run.options) }
  meeting.wait("preflight")
  own.sums_rightly = meeting.protect(sums_rightly, comm)
  own.link = meeting.protect(link_speed, comm)
  local all, lines = meeting.gather("the end of preflight", own), {}
  for _, facts in ipairs(all) do
    for _, fault in ipairs(faults_of(facts, all[1])) do
      lines[#lines + 1] = ("%s: %s"):format(name_of(facts), fault)
    end
  end
  if #lines > 0 then
    require("rille.errors").fail("preflight failed:\n%s", table.concat(lines, "\n"))
  end
  report_speeds(all)
end

return rille.feature({
  name = "preflight",
  summary = "Checks every rank's files, device, speed and links before the model is loaded",
  on_workers = false,
  live = false,
  validate = function(config)
    return (config.ranks or 1) < 2 and not config.hostfile
      and "it needs --ranks 2 or more; rille doctor checks one machine" or nil
  end,
  patch = function(hooks)
    hooks:wrap("run.open", function(inner)
      check(hooks.run)
      return inner()
    end)
  end,
})
