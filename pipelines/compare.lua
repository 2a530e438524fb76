-- Finds the first step, layer and tensor where two runs part
local Records = require("rille.observe.records")
local differences = require("rille.observe.differences")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local plural = require("rille.plural")
local run_files = require("rille.observe.run_files")
local terminal = require("rille.terminal")

local DUMP_FORMAT = 1

local options = rille.command({
  name = "compare",
  summary = "Finds the first step where two runs part, times aside, and with --dump on both, the "
    .. "first layer and tensor. Exits with 1 if they do.",
  hooks = {},
  options = { {
    { name = "a", positional = true, required = true, help = "A run's folder" },
    { name = "b", positional = true, required = true, help = "Another's" },
  } },
})
local runs = { run_files.read(options.a), run_files.read(options.b) }

local function say(format, ...)
  print(terminal.plain(format:format(...)))
end

local function both(name)
  return { runs[1].folder .. "/" .. name, runs[2].folder .. "/" .. name }
end

--- The files of a folder that both runs have.
local function shared(folder, pattern)
  local names, paths = {}, both(folder)
  for _, name in ipairs(fs.is_folder(paths[1]) and fs.list(paths[1]) or {}) do
    names[#names + 1] = name:find(pattern) and fs.exists(paths[2] .. "/" .. name)
      and folder .. "/" .. name or nil
  end
  return names
end

local function last_step(path)
  local records <close> = Records.open(path)
  return records:step_before(math.huge) or 0
end

--- A `logprob_gap` of null says only that the step did not measure it.
local function is_measured(key, a, b)
  return key:find("second") or key:find("memory")
    or key == "logprob_gap" and (a == json.null or b == json.null)
end

--- The first tensor that differs up to `last`, and how many were equal before it.
local function compare_dumps(last)
  local count = 0
  for _, name in ipairs(shared("dump", "^step%-%d+%.jsonl$")) do
    for _, path in ipairs(both(name)) do
      local records <close> = Records.open(path)
      if (records:next() or { format = DUMP_FORMAT }).format ~= DUMP_FORMAT then
        errors.fail("%s is not of format %d, which this rille reads", path, DUMP_FORMAT)
      end
    end
    local found, equal = differences.in_records(both(name), last,
      function(key) return key == "file" end)
    count = count + math.max(0, equal - 1)
    -- A step that neither run finished may stop anywhere.
    if found and (#found.keys > 0 or found.step < last) then
      return found, count
    end
  end
  return nil, count
end

local function show_tensor(found)
  for i, letter in ipairs({ "A", "B" }) do
    local line = found.records[i]
    if line and line.tensor then
      say("  %s: %s%s, call %s%s", letter, line.tensor,
        line.layer and ", layer " .. line.layer or "", line.call,
        line.stage and " of the stage " .. line.stage or "")
      local words = { ("%s %s"):format(line.dtype, json.encode(line.shape, { spaced = true })) }
      for _, figure in ipairs({ "min", "max", "mean", "norm", "nans", "infinities" }) do
        local value = line[figure]
        local is_shown = math.type(value) == "float" or math.type(value) and value > 0
        words[#words + 1] = is_shown and ("%s %.9g"):format(figure, value) or nil
      end
      say("     %s", table.concat(words, "  "))
    else
      say("  %s: no further tensor", letter)
    end
  end
  local a, b = found.records[1] or {}, found.records[2] or {}
  if a.file and a.file == b.file then
    say("  %s", differences.in_tensor_files(both("dump/" .. a.file)) or "values: equal")
  end
end

local function show_fields(title, found)
  if #found.keys == 0 then
    say("  %s: only in %s", title, found.records[1] and "A" or "B")
  end
  for _, key in ipairs(found.keys) do
    local a, b = json.encode(found.records[1][key]), json.encode(found.records[2][key])
    say("  %s %s: %s | %s", title, key, terminal.shorten(a, 60), terminal.shorten(b, 60))
  end
end

local ends = { last_step(both("metrics.jsonl")[1]), last_step(both("metrics.jsonl")[2]) }
local last = math.min(ends[1], ends[2])
local metric = differences.in_records(both("metrics.jsonl"), last, is_measured)
local sample = differences.in_records(both("samples.jsonl"), metric and metric.step or last,
  is_measured)
local logged = sample or metric
-- The step after the last counts too: it is the one in which a run failed.
local tensor, tensors = compare_dumps(logged and logged.step + 0.5 or last + 1)
local first = tensor or logged

say("A is %s, with %s; B is %s, with %d", runs[1].folder, plural(ends[1], "step"), runs[2].folder,
  ends[2])
for _, option in ipairs(run_files.options(runs)) do
  if option.differs then
    say("  option %s: %s | %s", option.name, table.unpack(option.values))
  end
end
if first then
  say("they part at step %d", first.step)
  if tensor then
    show_tensor(tensor)
  end
  if sample and sample.step == first.step then
    show_fields("sample " .. sample.place, sample)
  end
  if metric and metric.step == first.step then
    show_fields("metric", metric)
  end
  if not tensor and tensors == 0 then
    say("for the first tensor, run both again with --dump-steps %s%d",
      first.step > 1 and first.step - 1 .. "-" or "", first.step)
  end
  error(errors.new(1, ""))
elseif last == 0 and tensors == 0 then
  errors.fail("they have no step in common to compare")
end

local models = ends[1] == ends[2] and shared("model", "%.safetensors$") or {}
for _, name in ipairs(models) do
  local difference = differences.in_tensor_files(both(name))
  if difference then
    say("they part only in %s, at %s", name, difference)
    error(errors.new(1, ""))
  end
end
say("they are equal in the metrics and samples of %s%s%s", plural(last, "step"),
  tensors > 0 and (", in %d dumped tensors"):format(tensors) or "",
  #models > 0 and ", and in the final weights" or "")
