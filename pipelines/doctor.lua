-- Checks this machine, and says what to do about what is missing
local device = require("rille.device")
local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.machine")
local hub_settings = require("rille.hub.settings")
local machine = require("rille.observe.machine")
local terminal = require("rille.terminal")

rille.command({
  name = "doctor",
  summary = "Checks this machine, and says what to do about what is missing. It makes no network "
    .. "request, and exits with 1 if a check fails.",
  hooks = {},
})

local GIB = 2 ^ 30

--- Weights, gradients and AdamW's two moments, all f32.
local TRAINING_BYTES_A_PARAMETER = 16

--- Those that load on first use: the file, what needs it, and its Debian package.
local LIBRARIES = {
  { "libcurl.so.4", "downloading models", "libcurl4" },
  { "libedit.so.2", "line editing", "libedit2" },
  { "libzmq.so.5", "rille attach", "libzmq5" },
}

-- Each check gives what it found, and advice if that is worth a warning. It raises to fail.

local function instruction_set()
  local sets = device.instruction_sets()
  return ("%s (of %s)"):format(device.instruction_set(), table.concat(sets, ", ")), #sets == 1
    and "training will be many times slower than with AVX2 and FMA, or NEON; in a virtual machine, "
    .. "pass the host's processor through"
end

local function threads()
  local count = select(2, machine.processor())
  return device.threads() .. (count > device.threads()
    and (", of %d processors: an affinity mask or a quota allows no more"):format(count) or "")
end

local function memory()
  local total, available = machine.memory()
  if not (total and available) then
    return "unknown"
  end
  local found = ("%s free of %s: enough to train fewer than %.0fM parameters"):format(
    machine.size(available), machine.size(total),
    available / TRAINING_BYTES_A_PARAMETER / 1e6)
  return found,
    available < 4 * GIB and "a 135M model wants about 4 GiB; free some, or raise the job's limit"
end

local function huge_pages()
  local setting = machine.huge_pages()
  return setting or "not in this kernel", setting == "never" and "they speed up large tensors; as "
    .. "root: echo madvise > /sys/kernel/mm/transparent_hugepage/enabled"
end

local function library(file, purpose, package_name)
  local is_loaded, problem = package.loadlib(file, "*")
  return is_loaded and "loads, for " .. purpose or problem,
    not is_loaded and ("only %s needs it: apt install %s"):format(purpose, package_name)
end

--- The room in a folder, or where it would be made.
local function room(folder, least, remedy)
  local existing = folder
  while not fs.exists(existing) and fs.parent(existing) ~= existing do
    existing = fs.parent(existing)
  end
  local disk = assert(host.disk(existing))
  local is_usable = disk.is_writable and fs.is_folder(existing)
  return ("%s: %s free"):format(folder, machine.size(disk.free)),
    not is_usable and ("%s is no folder that can be written; %s"):format(existing, remedy)
    or disk.free < least and ("that is little; make room, or %s"):format(remedy)
end

local function model_cache()
  local folder, models = hub_settings.cache_folder(), 0
  for _, name in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
    models = models + (name:find("^models%-%-") and 1 or 0)
  end
  local found, advice = room(folder, 2 * GIB, "set HF_HOME to another folder")
  return ("%s, models: %d"):format(found, models), advice
end

local function hub()
  local address = hub_settings.endpoint():gsub("//[^/]*@", "//")
  return ("%s (not contacted), %s%s"):format(address,
    hub_settings.token() and "with a token" or "no token, so no gated models",
    hub_settings.is_offline() and ", offline" or "")
end

--- A linear layer and its gradient on small whole numbers, against Lua's own sums: both are exact.
local function computation(name)
  local ROWS, INPUTS, OUTPUTS = 37, 70, 50
  local function matrix(rows, columns, shift)
    local values = {}
    for i = 1, rows * columns do
      values[i] = (i * i + shift) % 17 - 8
    end
    return values, rille.tensor(values, "f32"):reshape(rows, columns)
  end
  device.use(name)
  local xs, x = matrix(ROWS, INPUTS, 1)
  local ws, weight = matrix(OUTPUTS, INPUTS, 5)
  weight.requires_grad = true
  local y = rille.nn.functional.linear(x, weight)
  y:sum():backward()
  local ys, grads, wrong = y:to_table(), weight.grad:to_table(), 0
  for out = 1, OUTPUTS do
    for row = 1, ROWS do
      for k = 1, INPUTS do
        ys[row][out] = ys[row][out] - xs[(row - 1) * INPUTS + k] * ws[(out - 1) * INPUTS + k]
        grads[out][k] = grads[out][k] - xs[(row - 1) * INPUTS + k]
      end
      wrong = wrong + (ys[row][out] ~= 0 and 1 or 0)
    end
    for _, rest in ipairs(grads[out]) do
      wrong = wrong + (rest ~= 0 and 1 or 0)
    end
  end
  return wrong == 0 and "a linear layer and its gradient are exact"
    or errors.fail("%d numbers of a linear layer are wrong; run: make clean test", wrong)
end

local failures = 0

local function check(title, action, ...)
  local ok, found, advice = pcall(action, ...)
  failures = failures + (ok and 0 or 1)
  print(("%-6s%-18s%s"):format(not ok and "FAIL" or advice and "warn" or "ok", title,
    terminal.plain(tostring(found))))
  if advice then
    print((" "):rep(24) .. terminal.plain(advice))
  end
end

check("rille", function() return ("%s, in %s"):format(rille.version, require("rille.home")) end)
check("system", function() return (select(2, host.identity())) end)
check("processor", function() return machine.processor() or "unnamed" end)
check("instruction set", instruction_set)
check("threads", threads)
check("memory", memory)
check("huge pages", huge_pages)
for _, entry in ipairs(LIBRARIES) do
  check(entry[1], library, table.unpack(entry))
end
check("hub", hub)
check("model cache", model_cache)
check("working folder", function()
  return room(fs.absolute("."), 10 * GIB, "give runs an --out elsewhere")
end)
local names, absent = device.list()
for _, name in ipairs(names) do
  check("device " .. name, computation, name)
end
for _, backend in ipairs(absent) do
  check("back end " .. backend.name, function() return "absent: " .. backend.problem end)
end
if failures > 0 then
  errors.fail("%d of the checks failed", failures)
end
