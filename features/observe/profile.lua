-- The timers are patched in for a chosen step and out again, so other steps run as without them.
local fs = require("rille.fs")
local json = require("rille.json")
local steps = require("rille.observe.steps")
local now = require("rille.host.system").now

local LOOKS = { keeps_tensors = false }
local MOST_EVENTS = 500000

--- Rows below this share of the step are left out on the terminal.
local LEAST_SHOWN = 0.005

--- The families that are not timed as hooks.
local UNTIMED = { autograd = true, op = true, run = true }
local OP_TIMERS = "profile (this step's ops)"

--- A product of M rows with a weight [N, K] takes 2MNK operations.
local OPERATIONS = {
  ["op.linear"] = function(x, weight) return 2.0 * x:numel() * #weight end,
  ["op.linear_input_grad"] = function(y, weight) return 2.0 * y:numel() * weight:size(-1) end,
  ["op.linear_weight_grad"] = function(y, x) return 2.0 * y:numel() * x:size(-1) end,
  ["op.linear_quantized"] = function(x, _, scales) return 2.0 * x:numel() * #scales end,
}

local function row_of(holder, name)
  local row = holder.rows[name]
  if row == nil then
    row = { name = name, calls = 0, seconds = 0, own = 0, operations = 0, rows = {} }
    holder.rows[name], holder[#holder + 1] = row, row
  end
  return row
end

--- One step's figures: a row for each stage, with a row for each hook and op that ran in it.
local function new_profile()
  local profile = { started = now(), inside = 0, stages = { rows = {} }, events = {}, dropped = 0 }
  profile.stage = row_of(profile.stages, "(no stage)")
  return profile
end

--- Books a call that has just ended. `profile.inside` is the time of the calls that it made.
local function book(profile, row, started, outer_inside, ...)
  local seconds, events = now() - started, profile.events
  row.calls, row.seconds = row.calls + 1, row.seconds + seconds
  row.own, profile.inside = row.own + seconds - profile.inside, outer_inside + seconds
  if #events < 3 * MOST_EVENTS or row.is_stage then
    events[#events + 1], events[#events + 2], events[#events + 3] = row, started, seconds
  else
    profile.dropped = profile.dropped + 1
  end
  return ...
end

--- The function that calls `inner(...)`, and books that in a row.
local function timer(profile)
  local device = require("rille.device")
  local function finished(...)
    device.synchronize()
    return ...
  end
  return function(row, inner, ...)
    local outer_inside = profile.inside
    profile.inside = 0
    return book(profile, row, now(), outer_inside, finished(inner(...)))
  end
end

local function time_hooks(hooks, profile)
  local timed = timer(profile)
  hooks:wrap("run.stage", function(inner, name, ...)
    local outer = profile.stage
    local _ <close> = require("rille.cleanup")(function() profile.stage = outer end)
    profile.stage = row_of(profile.stages, name)
    profile.stage.is_stage = true
    return timed(profile.stage, inner, name, ...)
  end, LOOKS)
  for _, name in ipairs(hooks.names()) do
    if name == "autograd.backward" or not UNTIMED[name:match("^[^.]*")] then
      hooks:wrap(name, function(inner, ...)
        return timed(row_of(profile.stage, name), inner, ...)
      end, LOOKS)
    end
  end
end

--- These timers go inside all other patches, since a call that one of those answers from memory
--- would count as work done.
local function time_ops(profile)
  local timed = timer(profile)
  rille.hooks.apply(OP_TIMERS, function(hooks)
    for _, name in ipairs(hooks.names("op")) do
      hooks:wrap(name, function(inner, ...)
        local row = row_of(profile.stage, name)
        row.operations = row.operations + (OPERATIONS[name] and OPERATIONS[name](...) or 0)
        return timed(row, inner, ...)
      end, LOOKS)
    end
  end)
  local sets = { table.unpack(rille.hooks.snapshot()) }
  table.insert(sets, 1, table.remove(sets))
  rille.hooks.restore(sets)
end

local function line_of(indent, row, total)
  local speed = row.operations > 0 and ("%9.1f"):format(row.operations / row.seconds / 1e9) or ""
  return ("%-28s%9d%10.4f%10.4f%6.1f%%%s"):format(indent .. row.name, row.calls, row.seconds,
    row.own, 100 * (row.is_stage and row.seconds or row.own) / total, speed)
end

--- The table, without the rows whose own time is under `least` of the step's.
local function table_of(profile, least)
  local lines = { ("%-28s%9s%10s%10s%7s%9s"):format("stage, hook or op", "calls", "seconds", "own",
    "share", "GFLOP/s") }
  for _, stage in ipairs(profile.stages) do
    table.sort(stage, function(a, b) return a.own > b.own or a.own == b.own and a.name < b.name end)
    lines[#lines + 1] = line_of("", stage, profile.seconds)
    for _, row in ipairs(stage) do
      lines[#lines + 1] = row.own >= least * profile.seconds and line_of("  ", row, profile.seconds)
        or nil
    end
  end
  return table.concat(lines, "\n")
end

--- The Trace Event Format, which Perfetto and chrome://tracing open. Times are microseconds.
local function trace_of(profile, step)
  local form = '{"name":%s,"cat":"%s","ph":"X","ts":%.3f,"dur":%.3f,"pid":0,"tid":0}'
  local lines, events = { form:format('"step ' .. step .. '"', "step", 0, profile.seconds * 1e6) },
    profile.events
  for i = 1, #events, 3 do
    local row = events[i]
    row.label = row.label or json.encode(row.name)
    lines[#lines + 1] = form:format(row.label,
      row.is_stage and "stage" or row.name:find("^op%.") and "op" or "hook",
      (events[i + 1] - profile.started) * 1e6, events[i + 2] * 1e6)
  end
  return '{"traceEvents":[\n' .. table.concat(lines, ",\n") .. "\n]}\n"
end

local function write(profile, run)
  local outside = profile.stages[1]
  profile.seconds = now() - profile.started
  outside.calls, outside.is_stage, outside.own = 1, true, profile.seconds - profile.inside
  outside.seconds = outside.own
  for _, row in ipairs(outside) do
    outside.seconds = outside.seconds + row.own
  end
  local stem = steps.stem(run.folder .. "/profile", run.step)
  fs.make_folder(fs.parent(stem))
  fs.write(stem .. ".txt", table_of(profile, 0) .. "\n")
  fs.write(stem .. ".json", trace_of(profile, run.step))
  require("rille.terminal").note(("%s\nstep %d took %.3f s; its trace is %s.json%s"):format(
    table_of(profile, LEAST_SHOWN), run.step, profile.seconds, stem,
    profile.dropped > 0 and (", without the last %d calls"):format(profile.dropped) or ""))
end

--- MindSpeed-RL's profiler stops before its end.
---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  if t:get("profiler_config.integrated.profile", "boolean") then
    local first, from = t:get("profiler_config.integrated.profile_step_start", "integer")
    local last, to = t:get("profiler_config.integrated.profile_step_end", "integer")
    t:set("profile_steps", ("%d-%d"):format(first, last - 1), from, to)
  end
end

return rille.feature({
  name = "profile",
  on_workers = false,
  summary = "Times chosen steps by stage, hook and op, with Chrome traces in the run's profile/",
  known_as = { mindspeed = "profiler_config.integrated.profile" },
  translate = { mindspeed = from_mindspeed },
  options = {
    profile_steps = { metavar = "STEPS",
      help = "Such as 3, 2-5 or 1,10-12; by default, the first two after it comes on",
      known_as = { verl = "global_profiler.steps" } },
  },
  is_needed = function(config)
    return config.profile or config.profile_steps, "--profile is not given"
  end,
  validate = function(config) return steps.problem(config, "profile_steps") end,
  patch = function(hooks, config)
    local open, chosen = steps.window(hooks, "profile (this step)"), config.profile_steps
    hooks:wrap("run.step_begin", function(inner, step)
      chosen = chosen or ("%d-%d"):format(step, step + 1)
      if steps.holds(chosen, step) then
        local profile = new_profile()
        open(function(patcher) time_hooks(patcher, profile) end, function(is_finished)
          hooks.undo(OP_TIMERS)
          if is_finished then
            write(profile, hooks.run)
          end
        end)
        time_ops(profile)
        profile.started = now()
      end
      return inner(step)
    end, LOOKS)
  end,
})
