-- metrics.jsonl is the truth, and the event file a view of it. Each launch writes that view afresh,
-- so no crash, resume or late start can double or lose a step.
local errors = require("rille.errors")
local fs = require("rille.fs")

local PREFIX = "events.out.tfevents."

local crc_table = setmetatable({}, { __index = function(known, byte)
  local crc = byte
  for _ = 1, 8 do
    crc = crc >> 1 ~ (crc & 1) * 0x82f63b78
  end
  known[byte] = crc
  return crc
end })

--- CRC-32C, masked as TFRecord files have it.
local function checksum(bytes)
  local crc = 0xffffffff
  for i = 1, #bytes do
    crc = crc >> 8 ~ crc_table[(crc ~ bytes:byte(i)) & 0xff]
  end
  crc = crc ~ 0xffffffff
  return string.pack("<I4", (crc >> 15 | crc << 17) + 0xa282ead8 & 0xffffffff)
end

local function varint(number)
  return number < 0x80 and string.char(number)
    or string.char(number & 0x7f | 0x80) .. varint(number >> 7)
end

local function field(number, bytes)
  return varint(number << 3 | 2) .. varint(#bytes) .. bytes
end

--- A record of the protocol buffer Event: wall_time is field 1, and step field 2.
local function event(time, step, what)
  local bytes = string.pack("<Bd", 1 << 3 | 1, time) .. varint(2 << 3) .. varint(step) .. what
  local length = string.pack("<I8", #bytes)
  return length .. checksum(length) .. bytes .. checksum(bytes)
end

--- The file_version, then a session_log that says START, at which a TensorBoard that is already
--- running drops what it read of an earlier launch.
local function opening(time)
  return event(time, 0, field(3, "brain.Event:2")) .. event(time, 0, field(7, "\8\1"))
end

--- A summary, in which each value has a tag and a simple_value.
local function scalars(time, metrics)
  local values = {}
  require("rille.observe.records").each_number(metrics, function(key, value)
    local simple_value = string.pack("<Bf", 2 << 3 | 5, value)
    local tag = "train/" .. require("rille.unicode").repair(key) -- or no reader takes the event
    values[#values + 1] = field(1, field(1, tag) .. simple_value)
  end)
  return event(time, metrics.step, field(5, table.concat(values)))
end

local function each_step(run, action)
  local records <close> = require("rille.observe.records").open(run.folder .. "/metrics.jsonl")
  for metrics in records.next, records do
    action(metrics, math.type(metrics.step_seconds) and metrics.step_seconds or 0)
  end
end

--- Calls `produce` with a function that appends bytes to a file.
local function append(path, produce)
  local function check(ok, problem)
    return ok or errors.fail("cannot write %s: %s", path, problem:match("[^:]*$"):match("^ ?(.*)"))
  end
  local file <close> = check(io.open(path, "ab"))
  produce(function(bytes) check(file:write(bytes)) end)
  check(file:flush())
end

--- Empties the run's event files, and writes one with every step so far. The times of those steps
--- are not stored, so they are counted back from now.
local function rewrite(run)
  local folder, stamp = run.folder .. "/tensorboard", os.time()
  fs.make_folder(folder)
  for _, name in ipairs(fs.list(folder)) do
    local earlier = name:match("^" .. PREFIX .. "(%d+)%..*rille$")
    if earlier then
      -- A running TensorBoard moves on only to a later name, and never from a file that has gone.
      stamp = math.max(stamp, earlier + 1)
      fs.truncate(folder .. "/" .. name, 0)
    end
  end
  local host = require("rille.host.machine").identity() -- W&B follows only files that name it
  local path, time = ("%s/%s%d.%s.rille"):format(folder, PREFIX, stamp, host), os.time()
  each_step(run, function(_, seconds) time = time - seconds end)
  append(path, function(write)
    write(opening(time))
    each_step(run, function(metrics, seconds)
      time = time + seconds
      write(scalars(time, metrics))
    end)
  end)
  return path
end

return rille.feature({
  name = "tensorboard",
  on_workers = false,
  summary = "Writes the metrics as TensorBoard events, in the run's tensorboard/",
  known_as = { trl = { "report_to", tensorboard = true },
    verl = { "trainer.logger", tensorboard = true }, mindspeed = "rl_config.use_tensorboard" },
  is_needed = function(config) return config.tensorboard, "--tensorboard is not given" end,
  patch = function(hooks)
    local path
    hooks:wrap("run.start", function(inner)
      path = hooks.run.comm.rank == 0 and rewrite(hooks.run)
      return inner()
    end, { keeps_tensors = false })
    hooks:wrap("run.metrics", function(inner, metrics, samples)
      if path and fs.exists(path) then
        append(path, function(write) write(scalars(os.time(), metrics)) end)
      else
        path = rewrite(hooks.run)
      end
      return inner(metrics, samples)
    end, { keeps_tensors = false })
  end,
})
