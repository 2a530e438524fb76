local Experts = require("rille.parallel.experts")
local Report = require("rille.bench.report")
local errors = require("rille.errors")
local flags = require("rille.bench.flags")
local fp8 = require("rille.tensor.fp8")
local launch = require("rille.bench.launch")
local random = require("rille.random")
local tables = require("rille.tables")

local MOST_HOSTS_OF_A_TOKEN, MOST_DROPPED, HEADER_BYTES, FP8_TOLERANCE = 4, 10, 16, 9e-4

---@type rille.OptionGroup
local OPTIONS = {
  title = "Experts",
  { name = "mode", default = "normal", choices = { "normal", "low-latency" },
    help = "A copy of a token for each rank, or for each expert" },
  { name = "tokens", type = "integer", min = 1, max = 1 << 20,
    help = "Of each rank; by default 4096, or 128 for low latency" },
  { name = "hidden", type = "integer", default = 7168, min = 1, max = 1 << 20,
    help = "A token's channels" },
  { name = "topk", type = "integer", default = 8, min = 1, help = "Experts of a token" },
  { name = "experts", type = "integer", min = 1, max = 1 << 16,
    help = "By default 256, or 288 for low latency, rounded up to a multiple of the ranks" },
  { name = "datatype", short = "d", choices = { "bfloat16", "f8e4m3" },
    help = "What dispatch sends; by default bfloat16, or f8e4m3 for low latency" },
}

--- The stand-in for a rank's experts multiplies by this, so that a token at the wrong rank shows.
local function gain(rank)
  return 2.0 ^ (rank % 3 - 1)
end

local function plain(codes, scales)
  return scales and fp8.decode(codes, scales) or codes
end

--- What differs between the two forms.
local MODES = {}

MODES.normal = {
  tokens = 4096, experts = 256, datatype = "bfloat16", tolerance = 5e-6,
  dispatch = function(job)
    return job.experts:dispatch(job.x, job.topk_idx, job.topk_weights, { fp8 = job.is_fp8 })
  end,
  apply = function(received, factor)
    return plain(received.x, received.scales) * factor
  end,
  combine = function(job, y, handle)
    return job.experts:combine(y, handle)
  end,
  gains = function(job)
    local gains = {}
    for rank = 0, job.experts.world.size - 1 do
      gains[rank + 1] = gain(rank)
    end
    return (job.experts:layout(job.topk_idx).is_token_in_rank * gains):sum(2, true)
  end,
  -- Within a host, the rows that arrive; between hosts, a copy of each token for each of its hosts.
  rows = function(job, received)
    local crossing = 0
    for _, count in ipairs(job.experts:layout(job.topk_idx).tokens_per_host) do
      crossing = crossing + count
    end
    return #received.x, #job.experts.hosts > 1 and crossing or nil
  end,
}

MODES["low-latency"] = {
  tokens = 128, experts = 288, datatype = "f8e4m3", tolerance = 1e-5, runs = 50,
  is_direct = true,
  dispatch = function(job)
    return job.experts:dispatch_low_latency(job.x, job.topk_idx, #job.x, { fp8 = job.is_fp8 })
  end,
  apply = function(received, factor)
    local y = rille.empty(received.x.shape, "bf16")
    for expert, count in ipairs(received.counts) do
      local _ <close> = rille.scope()
      local function valid(rows) return rows and rows[expert]:narrow(1, 1, count) end
      valid(y):copy_from(plain(valid(received.x), valid(received.scales)) * factor)
    end
    return y
  end,
  combine = function(job, y, handle)
    return job.experts:combine_low_latency(y, job.topk_weights, handle)
  end,
  gains = function(job)
    local gains = 2.0 ^ (job.topk_idx // job.experts.local_count % 3 - 1)
    return (gains * job.topk_weights):where(job.topk_idx:ge(0), 0):sum(2, true)
  end,
  rows = function(job)
    return job.topk_idx:ge(0):sum():item()
  end,
}

--- Draws a token's experts: in the normal form, from a few hosts only.
local function draw_experts(experts, mode, topk, stream)
  local hosts = stream:shuffle(table.move(experts.hosts, 1, #experts.hosts, 1, {}))
  local ranks, chosen, is_chosen, each = {}, {}, {}, experts.local_count
  for i, host in ipairs(hosts) do
    if mode.is_direct or i <= MOST_HOSTS_OF_A_TOKEN or #ranks * each < topk then
      tables.append(ranks, host)
    end
  end
  while #chosen < topk do
    local expert = ranks[stream:integer(1, #ranks)] * each + stream:integer(0, each - 1)
    chosen[#chosen + 1], is_chosen[expert] = not is_chosen[expert] and expert or nil, true
  end
  return chosen
end

local function new_job(session, mode)
  local options, world = session.options, session.group
  local experts = Experts.new(world, options.experts or mode.experts + -mode.experts % world.size)
  if options.topk > experts.count then
    errors.usage("--topk %d is more than the %d experts", options.topk, experts.count)
  end
  local stream, choices = random.stream(world.rank, "experts"), {}
  for token = 1, options.tokens do
    choices[token] = draw_experts(experts, mode, options.topk, stream)
  end
  for _ = 1, mode.is_direct and math.min(MOST_DROPPED, options.tokens // 2) or 0 do
    choices[stream:integer(1, options.tokens)][stream:integer(1, options.topk)] = -1
  end
  return { experts = experts, is_fp8 = options.datatype == "f8e4m3",
    x = rille.randn(options.tokens, options.hidden, { dtype = "bf16", stream = stream }),
    topk_idx = rille.tensor(choices, "i64"),
    topk_weights = rille.rand(options.tokens, options.topk, { stream = stream }) }
end

--- How far a round trip is from right: 1 - 2 sum(ab) / sum(a^2 + b^2), of both sides plus 1.
local function difference(job, mode)
  local _ <close> = rille.scope()
  local received = mode.dispatch(job)
  local y = mode.apply(received, gain(job.experts.world.rank))
  local a = mode.combine(job, y, received.handle):to("f32") + 1
  local b = job.x:to("f32") * mode.gains(job) + 1
  return ((a - b) * (a - b)):sum():item() / (a * a + b * b):sum():item()
end

--- Gives whether this rank's values were wrong, as 0 or 1, and a line about all ranks'.
local function check_values(session, job, mode)
  local tolerance, worst = job.is_fp8 and FP8_TOLERANCE or mode.tolerance, 0
  for _ = 1, session.options.check do
    local found = difference(job, mode)
    worst = math.max(worst, found == found and found or math.huge)
  end
  return worst < tolerance and 0 or 1, ("# Round trip: a difference of %.2g; %g is allowed")
    :format(-session:least(-worst), tolerance)
end

local function time(session, action, keeps_samples)
  local operation <close> = session:operation({ function()
    local _ <close> = rille.scope()
    action()
  end })
  operation:run(session.options.warmup_iters)
  return session:time(operation, keeps_samples)
end

local function measure(step, session, report)
  local options, mode = session.options, MODES[session.options.mode]
  local job, hidden = new_job(session, mode), options.hidden
  local received = mode.dispatch(job)
  local y = mode.apply(received, 1)
  local actions = { dispatch = function() mode.dispatch(job) end,
    combine = function() mode.combine(job, y, received.handle) end }
  local sends_fp8 = job.is_fp8 and step == "dispatch"
  local row_bytes = not sends_fp8 and 2 * hidden
    or hidden + 4 * hidden // fp8.GROUP + (mode.is_direct and HEADER_BYTES or 0)
  local within, between = mode.rows(job, received)
  within = session:total(within) // session.world.size
  between = session:total(between or 0) // session.world.size
  local rows = between > 0 and between or within
  local size = rows * row_bytes
  report:begin({ first = size, last = size, step = 0, factor = 1, unalign = 0 },
    ("Mode %s: tokens %d hidden %d topk %d experts %d"):format(options.mode, options.tokens, hidden,
      options.topk, job.experts.count))
  session:cycle(function()
    local timing, wrong, verdict = time(session, actions[step]), check_values(session, job, mode)
    local half = { timing = timing, bytes = size, bus_factor = 1,
      wrong = options.check > 0 and wrong or nil }
    report:row({ size = size, count = rows * hidden, type = sends_fp8 and "f8e4m3" or "bfloat16",
      redop = step == "combine" and "sum" or "none", root = -1, out_of_place = half })
    if between > 0 then
      report:print("# Between hosts %.2f GB/s, within a host %.2f GB/s",
        size / timing.seconds / 1e9, within * row_bytes / timing.seconds / 1e9)
    end
    if mode.is_direct then
      local both = Report.spread(time(session, function()
        mode.combine(job, y, mode.dispatch(job).handle)
      end, true).samples)
      report:print("# Dispatch and combine: mean %.2f us, min %.2f us, max %.2f us", both.avg_us,
        both.min_us, both.max_us)
    end
    if options.check > 0 then
      report:print("%s", verdict)
    end
  end)
end

local function check(options, is_given)
  local mode = MODES[options.mode]
  options.tokens = options.tokens or mode.tokens
  options.datatype = options.datatype or mode.datatype
  for _, name in ipairs(mode.runs and { "iters", "warmup_iters" } or {}) do
    options[name] = is_given[name] and options[name] or mode.runs
  end
  if options.datatype == "f8e4m3" and options.hidden % fp8.GROUP ~= 0 then
    errors.usage("--hidden must be a multiple of %d for f8e4m3, not %d", fp8.GROUP, options.hidden)
  elseif options.cudagraph > 0 then
    flags.refuse("-G means nothing to experts, whose routing is read on the host")
  end
end

--- Makes the script that calls it the benchmark of one step of expert parallelism.
---@param step "dispatch"|"combine"
return function(step)
  launch.main({ name = step, options = OPTIONS, check = check,
    summary = ("Times the %s of tokens among experts, and checks a round trip."):format(step),
    measure = function(session, report) measure(step, session, report) end })
end
