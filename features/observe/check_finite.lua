-- An op is to blame when it gives worse than it got: an infinity from finite numbers, or a NaN from
-- anything but a NaN. So a mask of -inf passes, until something multiplies it by zero.
local errors = require("rille.errors")
local home = require("rille.home")

local LOOKS = { keeps_tensors = false }
local FINITE, INFINITE, NAN = 0, 1, 2

--- Arguments that may hold unset memory.
local UNSET = { to = true, into = true, key_cache = true, value_cache = true }

local function grade(value)
  local nans, infinities = value ~= value and 1 or 0, 0
  if type(value) == "userdata" then
    nans, infinities = require("rille.observe.tensors").count_non_finite(value)
  elseif type(value) == "number" and math.abs(value) == math.huge then
    infinities = 1
  end
  return nans > 0 and NAN or infinities > 0 and INFINITE or FINITE
end

local function describe(name, value)
  if type(value) ~= "userdata" then
    return ("  %s: %s"):format(name, value)
  end
  local found = require("rille.observe.tensors").summary(value)
  local words = { ("  %s%s: %s [%s]"):format(name, value.name and " (" .. value.name .. ")" or "",
    value.dtype, table.concat(value.shape, ", ")) }
  local range = ("from %g to %g"):format(found.min, found.max)
  words[#words + 1] = found.min <= found.max and range or nil
  words[#words + 1] = found.nans > 0 and found.nans .. " NaN" or nil
  words[#words + 1] = found.infinities > 0 and found.infinities .. " infinite" or nil
  return table.concat(words, ", ")
end

local function is_plumbing(path)
  local own = path:sub(1, #home) == home and path:sub(#home + 1) or ""
  return own:find("^/lua/rille/tensor/") or own:find("^/lua/rille/autograd/")
    or own:find("^/lua/rille/nn/") or own:find("^/features/observe/")
    or own == "/lua/rille/hooks.lua"
end

--- The line that called for an op, and the user's own line that led to it, if that is another.
local function caller()
  local lines = {}
  for level = 3, 100 do
    local frame = debug.getinfo(level, "Sl")
    if frame == nil then
      break
    end
    local path = frame.source:sub(2)
    local is_users = path:sub(1, #home + 1) ~= home .. "/"
    if frame.currentline > 0 and (is_users or #lines == 0 and not is_plumbing(path)) then
      lines[#lines + 1] = (is_users and path or path:sub(#home + 2)) .. ":" .. frame.currentline
      if is_users then
        break
      end
    end
  end
  return "at " .. table.concat(lines, ", from ")
end

--- Knows where the computation is, in a backward pass too.
local function locator(hooks)
  local now, origins = {}, setmetatable({}, { __mode = "k" })
  local function within(key)
    return function(inner, value, ...)
      local outer = now[key]
      local _ <close> = require("rille.cleanup")(function() now[key] = outer end)
      now[key] = value
      return inner(value, ...)
    end
  end
  local function here()
    local layer = now.layer or now.model and now.last_layer
    return (layer and ("%s layer %d, "):format(now.layer and "in" or "after", layer.index) or "")
      .. caller()
  end
  hooks:wrap("model.forward", function(...)
    now.last_layer = nil
    return within("model")(...)
  end, LOOKS)
  hooks:wrap("model.layer", function(inner, layer, ...)
    now.last_layer = layer
    return within("layer")(inner, layer, ...)
  end, LOOKS)
  hooks:wrap("autograd.backward", within("node"), LOOKS)
  hooks:wrap("autograd.record", function(inner, node)
    origins[node] = here()
    return inner(node)
  end, LOOKS)
  return function()
    return now.node and ("in the backward pass of %s, which ran %s"):format(now.node.op.name,
      origins[now.node] or "earlier") or here()
  end
end

local function names_in(text)
  local names = {}
  for name in text:gmatch("[%w_]+") do
    names[#names + 1] = name
  end
  return names
end

--- The wrapper of an op. `report(what, details)` hears of a fault.
local function checker(op, signature, report)
  local inputs = names_in(signature:match("^[^>]*"))
  local outputs = names_in(signature:match(">.*") or "")
  local function is_read(i, arguments)
    return not UNSET[inputs[i]] and not (op == "linear_weight_grad" and i == 3 and not arguments[4])
  end
  local function worst_of(arguments)
    local worst = FINITE
    for i = 1, #inputs do
      worst = math.max(worst, is_read(i, arguments) and grade(arguments[i]) or FINITE)
    end
    return worst
  end
  local function judge(name, value, arguments, given)
    local made = grade(value)
    given = made > FINITE and (given or worst_of(arguments))
    if not given or made <= given and (made == INFINITE or op == "copy") then
      return
    end
    local lines = { describe(name, value) }
    for i, input in ipairs(inputs) do
      local is_shown = is_read(i, arguments) and arguments[i] ~= nil and arguments[i] ~= value
      lines[#lines + 1] = is_shown and describe(input, arguments[i]) or nil
    end
    report(op, given == NAN and "was given a NaN from a file or a Lua number"
      or ("made %s from %s"):format(made == NAN and "a NaN" or "an infinity",
        given == FINITE and "finite inputs" or "an infinity"), table.concat(lines, "\n"))
  end
  return function(inner, ...)
    local arguments, versions = { ... }, {}
    for i = 1, #outputs == 0 and #inputs or 0 do
      versions[i] = type(arguments[i]) == "userdata" and arguments[i]:version() or nil
    end
    local given = #outputs == 0 and worst_of(arguments) or nil -- while it is not yet overwritten
    local results = table.pack(inner(...))
    for i, name in ipairs(#outputs > 0 and outputs or inputs) do
      local is_written = versions[i] and arguments[i]:version() > versions[i]
      judge(name, is_written and arguments[i] or results[i], arguments, given)
    end
    return table.unpack(results, 1, results.n)
  end
end

return rille.feature({
  name = "check-finite",
  summary = "Names the op that first makes a NaN or an infinity, and where it was called",
  options = {
    check_finite_action = { default = "stop", choices = { "stop", "warn" },
      help = "Whether that is an error, or a warning for each place" },
  },
  is_needed = function(config) return config.check_finite, "--check-finite is not given" end,
  patch = function(hooks, config)
    local locate, warned = locator(hooks), {}
    local function report(op, what, details)
      local fault = ("the op %s %s, %s"):format(op, what, locate())
      local message = ("%s%s\n%s"):format(hooks.run and ("step %d: "):format(hooks.run.step) or "",
        fault, details)
      if config.check_finite_action == "stop" then
        local failure = errors.new(1, message) --[[@as rille.Explained]]
        failure.cause, failure.traceback = message, debug.traceback("") -- so no place is added
        error(failure)
      elseif not (warned[fault] or next(warned) and what:find("^was given")) then
        warned[fault] = true
        require("rille.terminal").warn(message)
      end
    end
    for _, name in ipairs(hooks.names("op")) do
      hooks:wrap(name, checker(name:sub(4), hooks.describe(name).doc, report), LOOKS)
    end
  end,
})
