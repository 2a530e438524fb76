-- rille tests/fuzz/bindings/run.lua ops|host SEED CALLS [DEVICE [verbose]]
-- Calls every op, or every other binding, with arguments that are wrong or nearly right. Each call
-- may succeed or raise, but the host must neither crash, hang nor leak. Prints a line of JSON.
local fs = require("rille.fs")
local root = fs.absolute(".")
package.path = ("%s/?.lua;%s/?/init.lua;"):format(root, root) .. package.path
local host = require("rille.host.tensor")
local meddling = require("tests.fuzz.bindings.meddling")
local support = require("tests.support")
local values = require("tests.fuzz.bindings.values")
local choose, one_in = values.choose, values.one_in

local part, seed, count, device, is_verbose = table.unpack(arg)
local LONGEST_SECONDS, KEPT_OF_EACH_TYPE = 5, 4

-- By type: the last objects that calls gave, some of which later calls have closed, and a function
-- that makes another.
local objects, makers = {}, {}

local function keep(object, maker)
  local name = type(object) == "userdata" and getmetatable(object)
  if io.type(object) == "file" and object ~= values.file then
    object:close() -- it may be a lock
  elseif type(name) == "string" and not host.is_tensor(object) then
    name = name:match("%w+$")
    objects[name], makers[name] = objects[name] or {}, makers[name] or maker
    table.insert(objects[name], 1, object)
    objects[name][KEPT_OF_EACH_TYPE + 1] = nil
  end
end

local function object_of(name)
  if makers[name] and one_in(2) then
    keep((select(2, pcall(makers[name]))))
    return objects[name][1]
  end
  return name == "Tensor" and values.any_tensor() or choose(objects[name] or { false }) or nil
end

-- All that a call can reach. The folder becomes the working one.
local function open_world()
  local world = { folder = support.temp_path(), object = object_of }
  local tcp = require("rille.host.tcp")
  do
    local finder <close> = assert(tcp.open("127.0.0.1", 0, "lo", 1))
    world.port = assert(finder:listen())
  end
  world.holder = assert(tcp.open("127.0.0.1", world.port, "lo", 1)) -- it refuses every call at once
  local set_variable = require("rille.host.machine").set_variable
  assert(set_variable("no_proxy", "*") and set_variable("RILLE_COMM_TIMEOUT", "0.001"))
  assert(set_variable("TERM", "dumb")) -- ncurses leaks what it reads of any other
  fs.make_folder(world.folder)
  assert(require("rille.host.fs").enter(world.folder))
  function world.path()
    return world.folder .. choose({ "/.", "/a", "/b", "/a/b", "/a\0b", "/" .. ("x"):rep(5000) })
  end
  return world
end

local function wrong_value(target, world)
  if one_in(8) then
    return object_of(choose({ "Tensor", table.unpack(rille.json.keys(objects)) }))
  end
  return (target.is_sealed and values.any or choose({ values.inert, world.path }))()
end

local function spoil(holder, key, target, world)
  local old = holder[key]
  local keys = type(old) == "table" and (old[1] and { 1, #old } or rille.json.keys(old)) or {}
  if keys[1] and getmetatable(old) == nil and not one_in(4) then
    spoil(old, choose(keys), target, world)
  elseif values.is_live(old) and not one_in(4) then
    holder[key] = values.changed(old)
  elseif target.is_sealed and type(old) == "string" and not one_in(4) then
    holder[key] = values.damaged(old)
  elseif target.is_sealed and type(old) == "number" and not one_in(4) then
    holder[key] = choose({ choose(values.NUMBERS), old + 1, old - 1 })
  else
    holder[key] = wrong_value(target, world)
  end
end

local function right_arguments(target, object)
  return object and table.pack(object, target.right_call(object)) or table.pack(target.right_call())
end

local function binding_arguments(target, world)
  local object = target.type and object_of(target.type)
  local arguments = { n = values.stream:integer(0, 5) }
  if target.right_call and (object or not target.type) and not one_in(4) then
    arguments = right_arguments(target, object)
    for _ = 1, choose({ 0, 1, 1, 2 }) do
      spoil(arguments, values.stream:integer(1, arguments.n + 1), target, world)
    end
    return arguments
  end
  for i = 1, arguments.n do
    arguments[i] = wrong_value(target, world)
  end
  if not one_in(4) then
    arguments[1] = object or target.is_sealed and values.any_tensor() or arguments[1]
  end
  return arguments
end

-- Each part gives its targets, a function that draws a target's arguments, and one that tidies up.
local PARTS = {}

function PARTS.ops()
  local ops, targets = require("tests.fuzz.bindings.ops"), {}
  for _, op in ipairs(require("rille.host.ops")) do
    local is_fused = #op.signature > #"a, b -> result" -- these have more that can be wrong
    for _ = 1, is_fused and 8 or 1 do
      targets[#targets + 1] = { name = op.name, action = op.run }
    end
  end
  return targets, function(target) return ops.arguments(target.name) end,
    function() ops.recorded = nil end
end

function PARTS.host()
  local targets, calls_in = require("tests.fuzz.bindings.targets")(),
    require("tests.fuzz.bindings.calls")
  local world = open_world()
  local calls = calls_in(world)
  for i = 1, #targets do
    targets[i].right_call = calls[targets[i].name]
    for _ = 1, targets[i].right_call and 4 or 0 do
      targets[#targets + 1] = targets[i]
    end
  end
  return targets, function(target) return binding_arguments(target, world) end,
    function() objects = {} end
end

local function make_call(target, arguments)
  if is_verbose then
    local words = {}
    for i = 1, arguments.n do
      local x = arguments[i]
      words[i] = values.is_live(x) and ("%s[%s]"):format(x.dtype, table.concat(x.shape, ","))
        or host.is_tensor(x) and "freed" or tostring(x):sub(1, 60)
    end
    io.stderr:write(target.name, "(", table.concat(words, ", "), ")\n")
  end
  local started = os.clock()
  local results = table.pack(meddling.run(target.action, arguments, one_in(5)))
  assert(os.clock() - started < LONGEST_SECONDS, target.name .. " took too long")
  for i = 2, results[1] and results.n or 0 do
    keep(results[i], target.right_call and function()
      local right = right_arguments(target, target.type and object_of(target.type))
      return target.action(table.unpack(right, 1, right.n))
    end)
    for _ = 1, type(results[i]) == "function" and 12 or 0 do
      meddling.run(results[i], { n = 0 }, one_in(2))
    end
  end
  return results[1]
end

local function fuzz()
  local targets, draw_arguments, tidy_up = PARTS[part]()
  local report, has_worked = { succeeded = 0, raised = 0, never_worked = {} }, {}
  for number = 1, math.tointeger(count) do
    local _ <close> = rille.scope()
    local target = choose(targets)
    if number % 101 == 0 then
      rille.device.threads(values.stream:integer(1, 3))
      rille.device.instruction_set(choose(rille.device.instruction_sets()))
    end
    local outcome = make_call(target, draw_arguments(target)) and "succeeded" or "raised"
    report[outcome] = report[outcome] + 1
    has_worked[target.name] = has_worked[target.name] or outcome == "succeeded"
  end
  for _, name in ipairs(rille.json.keys(has_worked)) do
    report.never_worked[#report.never_worked + 1] = not has_worked[name] and name or nil
  end
  tidy_up()
  return report
end

collectgarbage("generational")
values.stream = rille.random.stream(math.tointeger(seed), "fuzz")
rille.device.use(device or "cpu")
rille.device.blocking(true) -- so that an error belongs to its call
local report = fuzz()
for _ = 1, 4 do -- a finaliser's object, and what that holds, each outlive a collection
  collectgarbage()
end
report.leaked = rille.device.memory_allocated()
support.remove_scratch()
print(rille.json.encode(report))
