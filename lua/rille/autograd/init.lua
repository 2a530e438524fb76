local host = require("rille.host.tensor")
local mode = require("rille.autograd.mode")
local scope = require("rille.host.scope")
local tape_hooks = require("rille.autograd.hooks")

--- Automatic differentiation: ops record themselves on a tape, which `backward` runs in reverse.
---@class rille.autograd
local M = {}

---@class rille.Tensor
---@field requires_grad? boolean
---@field grad? rille.Tensor Of a tensor that no op made: the sum over all backward passes.
---@field node? rille.Node The recorded op that made it.
---@field output? integer Which of that op's results it is.
---@field name? string A parameter's name.
---@field is_parameter? boolean

--- Where an input's gradient goes: to a result of an earlier node, or to a leaf's `grad`.
---@class rille.Edge
---@field node? rille.Node
---@field output? integer
---@field leaf? rille.Tensor
---@field shape integer[]
---@field dtype rille.Dtype

--- One recorded call. `forward` and `backward` may keep plain values in fields of their own.
---@class rille.Node
---@field op rille.OpDefinition
---@field order integer
---@field needs table<integer, rille.Edge> By argument: present if it needs a gradient.
---@field arguments integer
---@field results integer
---@field kept? table What `save` kept.
---@field is_spent? boolean
---@field keeps_graph? boolean
---@field [string] any
local Node = {}
Node.__index = Node

--- Keeps tensors, or nils, for `backward`.
---@param ... rille.Tensor?
function Node:save(...)
  local kept = table.pack(...)
  for i = 1, kept.n do
    local tensor = kept[i]
    if tensor and tensor.is_parameter then
      kept[i] = { parameter = tensor, version = tensor:version() }
    elseif tensor then
      kept[i] = { value = tape_hooks.save(tensor), version = tensor:version() }
    end
  end
  self.kept = kept
end

--- The tensors that `forward` saved. Call it once.
---@return rille.Tensor ...
function Node:saved()
  local kept, tensors = self.kept or { n = 0 }, {}
  for i = 1, kept.n do
    local entry = kept[i]
    if entry then
      local same_memory = entry.parameter or host.is_tensor(entry.value) and entry.value
      if same_memory and same_memory:version() > entry.version then
        error(("backward: a tensor that %s needs was changed in place"):format(self.op.name), 0)
      end
      tensors[i] = entry.parameter or tape_hooks.restore(entry.value, not self.keeps_graph)
    end
  end
  return table.unpack(tensors, 1, kept.n)
end

--- Stands for the node when nothing is recorded.
local UNRECORDED = setmetatable({ needs = {}, save = function() end }, { __newindex = function() end })

local FLOATS = { f32 = true, bf16 = true, f16 = true }
local recorded_count = 0

local function edges_of(...)
  local edges
  for i = 1, select("#", ...) do
    local input = select(i, ...)
    if type(input) == "userdata" and input.requires_grad then
      edges = edges or {}
      local node = input.node
      edges[i] = { node = node, output = input.output, leaf = not node and input or nil,
        shape = input.shape, dtype = input.dtype }
    end
  end
  return edges
end

--- Gives each float result a handle of its own that leads back to the node.
local function attach(node, ...)
  local results = table.pack(...)
  node.results = results.n
  for i = 1, results.n do
    if host.is_tensor(results[i]) and FLOATS[results[i].dtype] then
      local result = host.view(results[i])
      result.requires_grad, result.node, result.output = true, node, i
      results[i] = result
    end
  end
  return table.unpack(results, 1, results.n)
end

---@class rille.OpDefinition
---@field name string
---@field forward fun(node: rille.Node, ...): ... Gives the results. Nothing in it is recorded.
---@field backward fun(node: rille.Node, ...): ... Takes a gradient, or nil, for each result, and
---gives one for each argument that `node.needs`. One that is broadcast is summed back to shape.
---@field keeps_tensors? boolean False promises that neither stores a tensor but through `save`.

--- Defines a differentiable function.
---@param definition rille.OpDefinition
---@return fun(...): ...
function M.op(definition)
  local forward, exposes = definition.forward, definition.keeps_tensors ~= false
  if not (definition.name and forward and definition.backward) then
    error("autograd.op: give a name, a forward and a backward", 2)
  end
  return function(...)
    if exposes then
      scope.expose()
    end
    local needs = mode.is_enabled() and edges_of(...)
    if not needs then
      return forward(UNRECORDED, ...)
    end
    recorded_count = recorded_count + 1
    local node = { op = definition, order = recorded_count, needs = needs }
    node.arguments = select("#", ...)
    local _ <close> = mode.set(false)
    return attach(setmetatable(node, Node), forward(node, ...))
  end
end

--- Defines one of the library's own differentiable functions, which store no tensors.
---@param name string
---@param forward fun(node: rille.Node, ...): ...
---@param backward fun(node: rille.Node, ...): ...
---@return fun(...): ...
function M.builtin(name, forward, backward)
  return M.op({ name = name, forward = forward, backward = backward, keeps_tensors = false })
end

local function switch(enabled, action, ...)
  if action == nil then
    return mode.set(enabled)
  end
  local _ <close> = mode.set(enabled)
  return action(...)
end

--- Calls `action(...)` with recording off. Without one, gives a guard for a `<close>` variable.
---@param action? function
---@param ... any
---@return any ...
function M.no_grad(action, ...)
  return switch(false, action, ...)
end

--- As `no_grad`, but turns recording on: for an op's `backward` that runs a pass of its own.
---@param action? function
---@param ... any
---@return any ...
function M.enable_grad(action, ...)
  return switch(true, action, ...)
end

M.is_enabled = mode.is_enabled

return M
