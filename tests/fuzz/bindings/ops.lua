-- Calls of ops that are nearly right: those of tests/kernels/cases, with one or two things spoilt.
local fs = require("rille.fs")
local host = require("rille.host.tensor")
local suite = require("tests.kernels.suite")
local values = require("tests.fuzz.bindings.values")
local choose = values.choose
local M = {}

local cases = {}
for _, file in ipairs(fs.list("tests/kernels/cases")) do
  for name, case in pairs(dofile("tests/kernels/cases/" .. file)) do
    cases[name] = case
  end
end

-- By op: the arguments of its calls, on the CPU.
M.recorded = {}

local function record(name)
  local scope <close> = rille.scope()
  local trial, calls = suite.trial(name, "cpu"), {}
  function trial.run(_, ...)
    local arguments, size = table.pack(scope:keep(...)), 0
    for i = 1, arguments.n do
      size = size + (host.is_tensor(arguments[i]) and arguments[i]:retain():numel() or 0)
    end
    calls[#calls + 1] = (size < 30000 or #calls == 0) and arguments or nil
  end
  cases[name](trial)
  return trial.op == name and calls
    or { table.pack(rille.ones(21, 37, { device = "cpu" }):retain()) }
end

local function map_tensors(arguments, action)
  for i = 1, arguments.n do
    if values.is_live(arguments[i]) then
      arguments[i] = action(arguments[i])
    end
  end
end

local function laid_out_as(model, x)
  return model.device == "cpu" and model:is_packed() and x:numel() > 0 and x:pack() or x
end

local function any_tensor_of(arguments)
  local tensors = {}
  map_tensors(arguments, function(x)
    tensors[#tensors + 1] = x
    return x
  end)
  return choose(tensors)
end

-- Changes one size wherever it stands, so that the shapes still agree. Only a tensor that is empty
-- can have a huge one.
local function resize(arguments, new)
  local old = choose(any_tensor_of(arguments).shape)
  map_tensors(arguments, function(x)
    local shape, is_changed = x.shape, false
    for axis, size in ipairs(shape) do
      shape[axis], is_changed = size == old and new or size, is_changed or size == old
    end
    if is_changed and (new < 100 or x:numel() == 0) then
      return laid_out_as(x, x.dtype == "i32" and rille.zeros(shape, "i32")
        or values.tensor(shape, x.dtype))
    end
    return x
  end)
  for i = 1, arguments.n do
    arguments[i] = arguments[i] == old and new or arguments[i]
  end
end

local function spoil(arguments)
  local place, way = values.stream:integer(1, arguments.n), values.stream:integer(1, 12)
  local old = arguments[place]
  if way == 1 then
    arguments[place] = values.any()
  elseif way == 2 or old == nil then
    arguments[place] = choose(arguments)
  elseif way <= 4 then
    resize(arguments, choose(values.SIZES))
  elseif way == 5 then
    resize(arguments, 0)
    resize(arguments, choose({ 0, 1 << 36, 1 << 40 }))
  elseif not values.is_live(old) then
    arguments[place] = choose({ choose(values.NUMBERS), choose(values.NUMBERS), 1 << 31, 1 << 32 })
  elseif way <= 7 then -- the same shape, over another argument's memory
    arguments[place] = host.view(any_tensor_of(arguments), old.shape, nil, choose({ 0, 0, 1, 16 }))
  else
    arguments[place] = values.changed(old)
  end
end

-- The arguments of a call of the op `name`, on the current device.
function M.arguments(name)
  M.recorded[name] = M.recorded[name] or record(name)
  local right = choose(M.recorded[name])
  local arguments, device = table.pack(table.unpack(right, 1, right.n)), rille.device.current()
  map_tensors(arguments, function(x)
    return device == "cpu" and host.view(x) or laid_out_as(x, x:to(device))
  end)
  for _ = 1, choose({ 1, 1, 1, 2, 3 }) do
    pcall(spoil, arguments)
  end
  return arguments
end

return M
