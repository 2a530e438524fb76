-- Feeds a target changed copies of its seeds. A target is a file in targets/, which returns:
--   seeds()                good inputs
--   read(input, path)      succeeds or raises a failure of rille.errors; the file holds the input
--   words                  optional: a dictionary
--   mutate(input, random)  optional: a change that knows the format; `random` is like math.random
--   suffix                 optional: how the file's name ends
--   quick_cases            optional: how many `make test` runs, if not 300
-- An input that ends in a new way is kept, to be changed further.
local errors = require("rille.errors")
local fs = require("rille.fs")
local mutations = require("tests.fuzz.mutations")
local support = require("tests.support")
local system = require("rille.host.system")
local tensor = require("rille.tensor")
local M = {}

local MOST_SECONDS, MOST_BYTES, INSTRUCTIONS_A_TICK = 3, 512 << 20, 1000
-- What shows that a failure only wraps an error of Lua's own.
local RAW_ERRORS = { "%.lua:%d+: attempt to", "bad argument #", "stack overflow",
  "not enough memory", "has no integer representation" }

local function is_clear(problem)
  local is_wrapped = false
  for _, pattern in ipairs(RAW_ERRORS) do
    is_wrapped = is_wrapped or tostring(problem):find(pattern) ~= nil
  end
  return errors.is_failure(problem) and not is_wrapped
end

local function innermost_lines()
  local lines = {}
  for level = 4, 7 do
    local frame = debug.getinfo(level, "Sl")
    lines[#lines + 1] = frame and frame.short_src .. ":" .. frame.currentline
  end
  return table.concat(lines, " ")
end

local function read_in_scope(target, input, path)
  local _ <close> = tensor.scope()
  target.read(input, path)
end

-- Reads one input. Gives where it ended or "accepted", the work done, and the finding if any.
function M.try(target, input, path)
  local start, peak, ticks, ending, finding = os.clock(), system.peak_memory(), 0, "accepted", nil
  local function excess()
    return os.clock() - start > MOST_SECONDS and ("takes over %d s"):format(MOST_SECONDS)
      or system.peak_memory() - peak > MOST_BYTES and ("takes over %d bytes"):format(MOST_BYTES)
  end
  local function note(problem)
    debug.sethook()
    ending = innermost_lines()
    finding = not is_clear(problem) and debug.traceback(tostring(problem), 2) or nil
  end
  local function stop() -- at every instruction, which no pcall outlasts
    if debug.getinfo(2, "f").func ~= note and debug.getinfo(2, "f").func ~= M.try then
      error(excess())
    end
  end
  debug.sethook(function()
    ticks = ticks + 1
    if ticks % 64 == 0 and excess() then
      debug.sethook(stop, "", 1)
    end
  end, "", INSTRUCTIONS_A_TICK)
  local ok, problem = xpcall(read_in_scope, note, target, input, path)
  debug.sethook()
  if not ok and ending == "accepted" then -- a lack of memory calls no handler
    ending, finding = "no memory", tostring(problem)
  end
  return ending, ticks, finding or excess() or nil
end

local function changed(target, seeds, kept)
  local input = mutations.pick(math.random(3) == 1 and seeds or kept, math.random)
  local is_aware = target.mutate and math.random(4) > 1
  for _ = 1, math.random(1 << math.random(0, 2)) do
    input = is_aware and target.mutate(input, math.random)
      or mutations.apply(input, math.random, kept, target.words)
  end
  return input
end

-- Runs a target's seeds and then changed ones, for `options.cases` or `options.seconds` of
-- processor time. The same `options.seed` gives the same cases. After a crash, the input is the
-- file "current" in `options.folder`. Gives { cases, accepted, findings, seconds }.
function M.run(target, options)
  local seeds, start, suffix = target.seeds(), os.clock(), target.suffix or ""
  local kept, is_seen = table.move(seeds, 1, #seeds, 1, {}), {}
  local current, index, accepted, findings = options.folder .. "/current" .. suffix, 0, 0, {}
  fs.make_folder(options.folder)
  while index < (options.cases or math.huge)
    and os.clock() - start < (options.seconds or math.huge) do
    index = index + 1
    math.randomseed(options.seed, index)
    local input = seeds[index] or changed(target, seeds, kept)
    local ending, ticks, finding = M.try(target, input, support.write(current, input))
    local work = math.floor(math.log(ticks + 1, ending == "accepted" and 1.1 or 4))
    local way = ending .. (finding and "!" or work)
    if finding and not is_seen[way] then
      local path = ("%s/%d-%d%s"):format(options.folder, options.seed, index, suffix)
      findings[#findings + 1] = ("%s: %s"):format(support.write(path, input), finding)
      io.stderr:write(findings[#findings], "\n")
    elseif not is_seen[way] then
      kept[#kept + 1] = input
    end
    is_seen[way], accepted = true, accepted + (ending == "accepted" and 1 or 0)
    os.remove(current)
  end
  return { cases = index, accepted = accepted, findings = findings, seconds = os.clock() - start }
end

return M
