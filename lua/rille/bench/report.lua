local Session = require("rille.bench.session")
local flags = require("rille.bench.flags")
local fs = require("rille.fs")
local json = require("rille.json")
local system = require("rille.host.system")

--- A benchmark's output, in nccl-tests' layout. All ranks make its calls, and rank 0 prints.
---@class rille.BenchReport
---@field private name string
---@field private session rille.BenchSession
---@field private document table The JSON.
---@field private failures integer Of one rank in one half of a row.
---@field private bandwidth { sum: number, count: integer }
local Report = {}
Report.__index = Report

--- The out-of-place or the in-place half of a row.
---@class rille.BenchHalf
---@field timing rille.BenchTiming
---@field bytes number Over the time, it gives algbw.
---@field bus_factor number
---@field wrong? integer On this rank; nil if nothing was checked.

---@class rille.BenchRow
---@field size integer
---@field count integer
---@field type string
---@field redop string
---@field root integer
---@field out_of_place rille.BenchHalf
---@field in_place? rille.BenchHalf

local TIME_OF_DAY = "%Y-%m-%d %H:%M:%S"
local HALVES = { "out_of_place", "in_place" }
--- Widths, headings and units.
local CASE_COLUMNS = { { 12, "size", "(B)" }, { 12, "count", "(elements)" }, { 8, "type" },
  { 6, "redop" }, { 6, "root" } }
local HALF_COLUMNS = { { 7, "time", "(us)" }, { 6, "algbw", "(GB/s)" }, { 6, "busbw", "(GB/s)" },
  { 6, "#wrong" }, { 7, "i_min", "(us)" }, { 7, "i_max", "(us)" }, { 7, "i_p99", "(us)" },
  { 7, "i_cv%", "(%)" } }

local function ordered(...)
  local object, list = json.object(), table.pack(...)
  for i = 1, list.n, 2 do
    object[list[i]] = list[i + 1]
  end
  return object
end

--- A figure with as many decimals as fit.
---@param value number
---@param width integer
---@return string
function Report.figure(value, width)
  for _, form in ipairs({ "%.2f", "%.1f", "%.0f", "%.1e" }) do
    if #form:format(value) <= width then
      return form:format(value)
    end
  end
  return ("%.0e"):format(value)
end

---@param name string
---@param session rille.BenchSession
---@return rille.BenchReport
function Report.new(name, session)
  local document = ordered("version", 1, "start_time", os.date(TIME_OF_DAY),
    "rille_version", rille.version)
  return setmetatable({ name = name, session = session, document = document, failures = 0,
    bandwidth = { sum = 0, count = 0 } }, Report)
end

--- Prints a line on rank 0.
---@param format string
---@param ... any
function Report:print(format, ...)
  if self.session.world.rank == 0 then
    print(format:format(...))
  end
end

local function half_width(options)
  return options.per_iter_timing > 0 and #HALF_COLUMNS or 4
end

--- Sets the cells of a row in their columns. `cell` is given a column and its number.
local function line_of(options, cell)
  local cells, width = {}, half_width(options)
  for i = 1, #CASE_COLUMNS + 2 * width do
    local column = CASE_COLUMNS[i] or HALF_COLUMNS[(i - #CASE_COLUMNS - 1) % width + 1]
    cells[i] = ("%" .. column[1] .. "s"):format(cell(column, i))
  end
  return table.concat(cells, "  ")
end

local function print_headings(self)
  local options = self.session.options
  local has_stamps, extra = options.report_timestamps > 0, options.per_iter_timing * 18
  self:print("#%sout-of-place%sin-place", (" "):rep(62 + extra), (" "):rep(23 + 2 * extra))
  self:print("#%s%s", line_of(options, function(column)
    return options.report_cputime > 0 and column[2] == "time" and "cputime" or column[2]
  end):sub(2), has_stamps and ("%21s"):format("timestamp") or "")
  self:print("#%s", line_of(options, function(column) return column[3] or "" end):sub(2))
end

local function list_devices(self)
  local session = self.session
  local model = session.device == "cpu" and require("rille.observe.machine").processor()
    or rille.device.facts().model
  local devices = json.array()
  for i, own in ipairs(session.world:gather_values({ session.colour, system.pid(),
    (require("rille.host.machine").identity()), session.device_id, session.device, model })) do
    self:print("#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s", i - 1, table.unpack(own))
    devices[i] = ordered("rank", i - 1, "group", own[1], "pid", own[2], "hostname", own[3],
      "device", own[4], "device_hex", own[5], "device_info", own[6])
  end
  return devices
end

--- Prints all that comes before the rows.
---@param sizes { first: integer, last: integer, step: integer, factor: integer, unalign: integer }
---@param note? string A further line.
function Report:begin(sizes, note)
  local options, by_factor = self.session.options, sizes.factor > 1
  local transport = self.session.device == "cpu" and self.session.group.transport or "nccl"
  local step = by_factor and sizes.factor or sizes.step
  self:print("# rille version %s transport=%s", rille.version, transport)
  self:print("# Collective test starting: %s", self.name)
  self:print("# nThread %d nGpus %d minBytes %d maxBytes %d step: %d(%s) warmup iters: %d "
    .. "iters: %d agg iters: %d validation: %d graph: %d unalign: %d", options.nthreads,
    options.ngpus, sizes.first, sizes.last, step, by_factor and "factor" or "bytes",
    options.warmup_iters, options.iters, options.agg_iters, options.check, options.cudagraph,
    sizes.unalign)
  self:print("#\n# Using devices")
  self.document.config = ordered("nthreads", options.nthreads, "ngpus", options.ngpus,
    "minimum_bytes", sizes.first, "maximum_bytes", sizes.last,
    by_factor and "step_factor" or "step_bytes", step, "warmup_iters", options.warmup_iters,
    "iterations", options.iters, "aggregated_iterations", options.agg_iters,
    "validation", options.check, "graph", options.cudagraph,
    "blocking_collectives", options.blocking > 0, "per_iter_timing", options.per_iter_timing > 0,
    "transport", transport, "devices", list_devices(self))
  self.document.results = json.array()
  self:print("%s#", note and ("# %s\n"):format(note) or "")
  print_headings(self)
end

--- Figures of the iterations' times, in microseconds. Percentiles are by nearest rank.
---@param samples number[] In seconds.
---@return table<string, any>
function Report.spread(samples)
  local times, squares, mean = json.array(), {}, Session.mean(samples) * 1e6
  for i, seconds in ipairs(samples) do
    times[i], squares[i] = seconds * 1e6, (seconds * 1e6 - mean) ^ 2
  end
  local sorted, deviation = table.move(times, 1, #times, 1, {}), math.sqrt(Session.mean(squares))
  table.sort(sorted)
  local function percentile(percent)
    return sorted[(#sorted * percent + 99) // 100]
  end
  return ordered("min_us", sorted[1], "max_us", sorted[#sorted], "avg_us", mean,
    "p50_us", percentile(50), "p95_us", percentile(95), "p99_us", percentile(99),
    "stdev_us", deviation, "cv_pct", deviation / mean * 100, "times_us", times)
end

--- Adds a half to a row's record, and gives its cells.
local function add_half(self, record, name, half)
  local session, options = self.session, self.session.options
  local is_cputime, algbw = options.report_cputime > 0, half.bytes / half.timing.seconds / 1e9
  local time = (is_cputime and half.timing.queued or half.timing.seconds) * 1e6
  local busbw, wrong = algbw * half.bus_factor, half.wrong and session:total(half.wrong)
  self.failures = self.failures + ((wrong or 0) > 0 and session:total(math.min(half.wrong, 1)) or 0)
  self.bandwidth.sum, self.bandwidth.count = self.bandwidth.sum + busbw, self.bandwidth.count + 1
  record[name] = ordered(is_cputime and "cpu_time" or "time", time, "alg_bw", algbw,
    "bus_bw", busbw, "nwrong", wrong or json.null)
  local spread = options.per_iter_timing > 0 and Report.spread(half.timing.samples) or {}
  record[name .. "_per_iter"] = spread.min_us and spread
  return { time, algbw, busbw, wrong and ("%g"):format(wrong), spread.min_us, spread.max_us,
    spread.p99_us, spread.cv_pct }
end

--- Prints a row.
---@param row rille.BenchRow
---@return table record What the JSON holds of it.
function Report:row(row)
  local options = self.session.options
  local record = ordered("size", row.size, "count", row.count, "type", row.type,
    "redop", row.redop, "root", row.root)
  ---@type any[]
  local cells = { tostring(row.size), tostring(row.count), row.type, row.redop, tostring(row.root) }
  for i, name in ipairs(HALVES) do
    record[name] = json.null
    table.move(row[name] and add_half(self, record, name, row[name]) or {}, 1, #HALF_COLUMNS,
      #CASE_COLUMNS + (i - 1) * half_width(options) + 1, cells)
  end
  record.actual_iterations = options.iters
  self:print("%s%s", line_of(options, function(column, i)
    return type(cells[i]) == "number" and Report.figure(cells[i], column[1]) or cells[i] or "N/A"
  end), options.report_timestamps > 0 and os.date("  " .. TIME_OF_DAY) or "")
  if options.output_file or options.plot then
    table.insert(self.document.results, record)
  end
  return record
end

local function write_files(self)
  local options = self.session.options
  local path, taken = options.output_file, 0
  while path and fs.exists(path) do
    path, taken = ("%s.%d"):format(options.output_file, taken), taken + 1
  end
  if path then
    fs.write(path, json.encode(self.document, { indent = 2 }) .. "\n")
    self:print("# Writing JSON output to %s", require("rille.terminal").plain(path))
  end
  if options.plot then
    fs.write(options.plot, require("rille.bench.plot")(self.name, self.document))
  end
end

--- Prints the closing lines, and writes the files.
---@return integer exit_code Only rank 0 fails, since a launcher would end it at the first failure.
function Report:finish()
  local session, least = self.session, self.session.options.least_bandwidth
  local mean = self.bandwidth.sum / self.bandwidth.count
  local is_right, is_fast = self.failures == 0, mean >= 0.9 * (least or 0)
  self:print("# Out of bounds values : %d %s", self.failures, is_right and "OK" or "FAILED")
  self:print("# Avg bus bandwidth    : %g %s", mean, least and (is_fast and "OK" or "FAILED") or "")
  if session.options.memory > 0 then
    self:print("# Memory usage         : Tensors %.1f MB | Host resident %.1f MB",
      -session:least(-rille.device.memory_peak()) / 2 ^ 20,
      -session:least(-system.peak_memory()) / 2 ^ 20)
  end
  self:print("#\n# Collective test concluded: %s", self.name)
  if session.world.rank > 0 then
    return 0
  end
  self.document.out_of_bounds = ordered("count", self.failures, "okay", is_right)
  self.document.average_bus_bandwidth = ordered("bandwidth", mean,
    "okay", least == nil and "unchecked" or is_fast)
  self.document.end_time = os.date(TIME_OF_DAY)
  write_files(self)
  return is_right and is_fast and 0 or flags.EXIT.wrong
end

return Report
