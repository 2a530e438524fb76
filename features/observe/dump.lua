-- A line for each tensor that passes a hook, in order, so that `rille compare` can find the first
-- that differs. The patches are there only in the chosen steps.
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local steps = require("rille.observe.steps")

local LOOKS = { keeps_tensors = false }
local FORMAT = 1
local FAMILIES = { "data", "engine", "model", "rl", "train" }

--- A tensor, or a list of numbers as one. Nil for any other value.
local function as_tensor(value)
  if rille.is_tensor(value) then
    return value
  elseif not json.is_array(value) or #value == 0 then
    return nil
  end
  for _, item in ipairs(value) do
    if type(item) ~= "number" then
      return nil
    end
  end
  return rille.tensor(value, "f32")
end

local Dump = {}
Dump.__index = Dump

function Dump.open(run, saved_start)
  local stem = steps.stem(run.folder .. "/dump", run.step)
  fs.make_folder(fs.parent(stem))
  fs.remove_tree(stem)
  local dump = setmetatable({ stem = stem, step = run.step, saved_start = saved_start, lines = 0,
    counts = {} }, Dump)
  dump.file = dump:check(io.open(stem .. ".jsonl", "wb"))
  dump:write({ format = FORMAT, step = run.step })
  return dump
end

function Dump:check(ok, problem)
  return ok or errors.fail("cannot write %s.jsonl: %s", self.stem, problem:match(":? ?([^:]*)$"))
end

function Dump:write(line)
  self:check(self.file:write(json.encode(line), "\n"))
  self.lines = self.lines + 1
end

--- Adds the line of `value`, if it is a tensor. `call` counts its namesakes within the stage.
function Dump:add(name, value, layer)
  local _ <close> = rille.scope()
  local tensor = as_tensor(value)
  if tensor == nil then
    return
  end
  local key, line = ("%s %s %s"):format(self.stage, name, layer), json.object({ step = self.step })
  self.counts[key] = (self.counts[key] or 0) + 1
  line.stage = self.stage
  line.tensor = name
  line.layer = layer
  line.call = self.counts[key]
  line.dtype = tensor.dtype
  line.shape = json.array(tensor.shape)
  local summary = require("rille.observe.tensors").summary(tensor)
  for _, figure in ipairs({ "min", "max", "mean", "norm", "nans", "infinities" }) do
    line[figure] = summary[figure]
  end
  line.digest = ("%016x"):format(summary.digest)
  if self.saved_start and name:sub(1, #self.saved_start) == self.saved_start then
    local path = ("%s/%d.safetensors"):format(self.stem, self.lines + 1)
    rille.safetensors.write(path, { { name = "values", tensor = tensor } })
    line.file = path:match("[^/]*/[^/]*$")
  end
  self:write(line)
end

function Dump:add_results(hook, layer, ...)
  for i = 1, select("#", ...) do
    self:add(("%s output%s"):format(hook, i > 1 and " " .. i or ""), select(i, ...), layer)
  end
  return ...
end

--- Parameters' names count layers from 0, and hooks from 1.
function Dump:add_parameter(what, parameter, value)
  local name = parameter.name or "an unnamed parameter"
  local index = name:match("%f[%w]layers%.(%d+)%.")
  self:add(("%s of %s"):format(what, name), value, index and index + 1)
end

function Dump:watch(hooks)
  hooks:wrap("run.stage", function(inner, name, ...)
    local outer = self.stage
    local _ <close> = require("rille.cleanup")(function() self.stage = outer end)
    self.stage = name
    return inner(name, ...)
  end, LOOKS)
  for _, family in ipairs(FAMILIES) do
    for _, name in ipairs(hooks.names(family)) do
      hooks:wrap(name, function(inner, ...)
        local layer, x = ...
        local index = name == "model.layer" and layer.index or nil
        if index == 1 then -- every other layer's input is an output
          self:add(name .. " input", x, index)
        end
        return self:add_results(name, index, inner(...))
      end, LOOKS)
    end
  end
  hooks:wrap("autograd.grad_ready", function(inner, parameter)
    inner(parameter)
    self:add_parameter("gradient", parameter, parameter.grad)
  end, LOOKS)
end

function Dump:add_weights(models)
  for _, name in ipairs(json.keys(models)) do
    for _, parameter in ipairs(models[name].parameters and models[name]:parameters() or {}) do
      self:add_parameter(name .. "'s new value", parameter, parameter.requires_grad and parameter)
    end
  end
end

--- msprobe counts steps from 0.
---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  if t:get("msprobe_config.msprobe", "boolean") then
    local first, from = t:get("msprobe_config.step_start", "integer")
    local last, to = t:get("msprobe_config.step_end", "integer")
    t:set("dump_steps", ("%d-%d"):format(first + 1, last + 1), from, to)
  end
end

return rille.feature({
  name = "dump",
  on_workers = false,
  summary = "Records each tensor's figures and digest in the run's dump/, for rille compare",
  known_as = { mindspeed = "msprobe_config.msprobe" },
  translate = { mindspeed = from_mindspeed },
  options = {
    dump_steps = { metavar = "STEPS", help = "Such as 3, 2-5 or 1,10-12; by default, all" },
    dump_values = { metavar = "NAME",
      help = "Also saves the values of tensors whose names begin so, such as rl.loss" },
  },
  is_needed = function(config) return config.dump or config.dump_steps, "--dump is not given" end,
  validate = function(config) return steps.problem(config, "dump_steps") end,
  patch = function(hooks, config)
    local open = steps.window(hooks, "dump (this step)")
    hooks:wrap("run.start", function(inner)
      local folder = hooks.run.folder .. "/dump"
      for _, name in ipairs(fs.is_folder(folder) and fs.list(folder) or {}) do
        if (tonumber(name:match("^step%-(%d+)")) or 0) > hooks.run.step then
          fs.remove_tree(folder .. "/" .. name) -- as its metrics were, on resuming
        end
      end
      return inner()
    end, LOOKS)
    hooks:wrap("run.step_begin", function(inner, step)
      if steps.holds(config.dump_steps or "1-", step) then
        local dump = Dump.open(hooks.run, config.dump_values)
        open(function(patcher) dump:watch(patcher) end, function(is_finished)
          dump:add_weights(is_finished and hooks.run.models or {})
          dump:check(dump.file:close())
        end)
      end
      return inner(step)
    end, LOOKS)
  end,
})
