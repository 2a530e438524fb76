local Mesh = require("rille.parallel.mesh")
local Parts = require("rille.planner.parts")
local advice = require("rille.planner.advice")
local errors = require("rille.errors")
local json = require("rille.json")
local planner = require("rille.planner")
local plural = require("rille.plural")
local size = require("rille.observe.machine").size
local terminal = require("rille.terminal")
local timing = require("rille.planner.timing")

--- What `rille plan` prints.
---@class rille.planner.report
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Plan",
  { name = "prompt_tokens", type = "integer", min = 1, max = 1 << 24,
    help = "The length of each prompt; by default the trainer's limit, or 256" },
  { name = "new_tokens", type = "integer", min = 1, max = 1 << 24,
    help = "The length of each completion; by default the trainer's limit" },
  { name = "bench", type = "list", metavar = "[AXIS=]FILE",
    help = "What rille bench -J wrote, for the time of sending along one axis or along all" },
  { name = "tflops", type = "number", above = 0,
    help = "What a rank's matmuls reach; by default it is measured on --device" },
  { name = "bandwidth", type = "number", above = 0, help = "The same for its memory, in GB/s" },
  { name = "json", type = "boolean", help = "Prints one line of JSON" },
}

--- The estimates of a rank of each pipeline stage, the fullest first.
local function estimates_of(plan, lengths, known)
  local mesh, list = Mesh.new(Mesh.layout_of(plan), plan.values.ranks or 1, 0), {}
  for stage = 0, mesh.degrees.pipeline - 1 do
    local estimate = planner.estimate(plan, mesh:moved(0, { pipeline = stage }), lengths, known)
    table.insert(list, list[1] and list[1].parts:peak() < estimate.parts:peak() and 1 or #list + 1,
      estimate)
  end
  return list
end

local function links_of(options)
  local links = {}
  for _, given in ipairs(options.bench) do
    local account, path = given:match("^(%l+)=(.*)$")
    links[account or "any"] = timing.read_link(path or given)
  end
  return links
end

--- The most that any rank sends on each account, and the seconds for those that have a link.
local function traffic_of(estimates, links)
  local bytes, seconds = json.object(), json.object()
  for _, estimate in ipairs(estimates) do
    local sent, spent = {}, {}
    for _, each in ipairs(estimate.traffic) do
      local account, link = each.account, links[each.account] or links.any
      sent[account] = (sent[account] or 0) + each.bytes
      bytes[account] = math.max(bytes[account] or 0, math.floor(sent[account] + 0.5))
      if link then
        spent[account] = (spent[account] or 0) + each.calls * link(each.bytes / each.calls)
        seconds[account] = math.max(seconds[account] or 0, spent[account])
      end
    end
  end
  for _, account in ipairs(json.keys(links)) do
    if account ~= "any" and not bytes[account] then
      errors.usage("--bench names %s, but this layout sends only on: %s", account,
        table.concat(json.keys(bytes), ", "))
    end
  end
  return bytes, seconds
end

--- A rank's arithmetic and memory traffic in a second; nil if its device is not here to be timed.
local function speeds_of(options)
  local flops, bandwidth = options.tflops and options.tflops * 1e12,
    options.bandwidth and options.bandwidth * 1e9
  if not (flops and bandwidth) and pcall(require("rille.device").use, options.device) then
    require("rille.device").threads(options.threads)
    local own_flops, own_bandwidth = timing.measure_device()
    flops, bandwidth = flops or own_flops, bandwidth or own_bandwidth
  end
  return bandwidth and flops, bandwidth
end

local function add_times(result, estimates, options)
  local flops, bandwidth = speeds_of(options)
  result.sent_bytes, result.seconds = traffic_of(estimates, links_of(options))
  for _, estimate in ipairs(flops and estimates or {}) do
    for phase, seconds in pairs(timing.compute_seconds(estimate.work, flops, bandwidth)) do
      result.seconds[phase] = math.max(result.seconds[phase] or 0, seconds)
    end
  end
  result.step_seconds = flops and 0 or nil
  for _, name in ipairs(json.keys(result.seconds)) do
    result.step_seconds = flops and result.step_seconds + result.seconds[name]
  end
  for account in pairs(result.sent_bytes) do
    result.step_seconds = result.seconds[account] and result.step_seconds
  end
end

local function print_row(first, ...)
  print((("%-22s" .. ("%12s"):rep(select("#", ...))):format(first, ...):gsub("%s+$", "")))
end

local function print_parts(parts, phases)
  local function row(name, cell_of)
    local cells = {}
    for i, phase in ipairs(phases) do
      cells[i] = cell_of(phase)
    end
    print_row(name, table.unpack(cells))
  end
  row("", tostring)
  for _, name in ipairs(parts.names) do
    if parts:of(name, "sampling") + parts:of(name, "passes") + parts:of(name, "update") > 0 then
      row(name, function(phase)
        return parts:of(name, phase) > 0 and size(parts:of(name, phase)) or "-"
      end)
    end
  end
  row("total", function(phase) return size(parts:total(phase)) end)
end

local function duration(seconds)
  return (seconds < 100 and "%.3g s" or "%.0f s"):format(seconds)
end

local function print_times(result)
  local function seconds(name)
    return result.seconds[name] and duration(result.seconds[name]) or "?"
  end
  print()
  print_row("A rank's step", "sends", "takes")
  for _, phase in ipairs(Parts.PHASES) do
    if result.seconds[phase] ~= 0 then
      print_row(phase, "", seconds(phase))
    end
  end
  for _, account in ipairs(json.keys(result.sent_bytes)) do
    print_row(account, size(result.sent_bytes[account]), seconds(account))
  end
  print(result.step_seconds and ("A step takes about %s."):format(duration(result.step_seconds))
    or ("For a step's time, give %s."):format(result.seconds.passes and "--bench"
      or next(result.sent_bytes) and "--tflops, --bandwidth and --bench"
      or "--tflops and --bandwidth"))
end

local function print_report(result, fullest, command, measure)
  local work = fullest.work
  print(("%s of %s on %s: %s of %d tokens, each with %d of %d"):format(command.name,
    terminal.plain(command.options.model), work.mesh, plural(work.demand.prompts, "prompt"),
    work.prompt_tokens, work.demand.group_size, work.new_tokens))
  print(work.mesh.degrees.pipeline > 1
    and ("Stage %d needs the most.\n"):format(work.mesh.places.pipeline) or "")
  print_parts(fullest.parts, { table.unpack(Parts.PHASES, work.sampling and 1 or 2) })
  print(("\nThe peak is %s%s."):format(size(result.peak), result.memory
    and (", which %s in %s"):format(result.fits and "fits" or "does not fit", size(result.memory))
    or "; give --memory to see whether that fits"))
  if result.fits == false then
    print(advice.sentence(command.plan, result.memory, measure) .. ".")
    for i, each in ipairs(advice.singly(command.plan, measure)) do
      io.write(i == 1 and "\nWith one more flag, the peak is:\n" or "")
      print(("%12s  %s%s"):format(size(each.peak), each.flag,
        each.changes_results and " (changes the results)" or ""))
    end
  end
  print_times(result)
end

--- Prints the plan of a command whose options have been read.
---@param command rille.Command
---@return integer exit_code 1 if it does not fit.
function M.show(command)
  local plan, options, known = command.plan, command.options, { configs = {}, outlines = {} }
  if not command.spec.demand then
    errors.usage("rille plan is for the trainers of language models, and %s is none", command.name)
  elseif options.hostfile and not options.ranks then
    errors.usage("rille plan needs --ranks beside --hostfile")
  elseif not require("rille.device").is_name(options.device) then
    require("rille.inputs").use_device(options) -- which names those that there are
  end
  local lengths = planner.longest(plan)
  lengths.prompt_tokens = options.prompt_tokens or lengths.prompt_tokens
  lengths.new_tokens = options.new_tokens or lengths.new_tokens
  local function measure(other)
    return estimates_of(other, lengths, known)[1].parts
  end
  local estimates = estimates_of(plan, lengths, known)
  local result = { parts = estimates[1].parts.bytes, peak = estimates[1].parts:peak(),
    memory = planner.capacity(options, options.hostfile and 1 or options.ranks or 1) }
  result.fits = result.memory and result.peak <= result.memory
  add_times(result, estimates, options)
  if options.json then
    if result.fits == false then
      result.flags, result.peak_with_flags = advice.to_fit(plan, result.memory, measure)
    end
    print(json.encode(result, { sort_keys = true }))
  else
    print_report(result, estimates[1], command, measure)
  end
  return result.fits == false and 1 or 0
end

return M
