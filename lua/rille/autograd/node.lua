local host = require("rille.host.tensor")
local shapes = require("rille.tensor.shapes")
local tape_hooks = require("rille.autograd.hooks")

--- Where an input's gradient goes: to a result of an earlier node, or to a leaf's `grad`.
---@class rille.Edge
---@field node? rille.Node
---@field output? integer
---@field leaf? rille.Tensor
---@field shape integer[]
---@field dtype rille.Dtype

--- One saved tensor: a parameter, a view that only the tape can reach and so may free, or whatever
--- else the hook `autograd.save` gave.
---@class rille.Kept
---@field parameter? rille.Tensor
---@field view? rille.Tensor
---@field value? any
---@field version? integer

--- One recorded call. `forward` and `backward` may keep plain values in fields of their own.
---@class rille.Node
---@field op rille.OpDefinition
---@field order integer
---@field needs table<integer, rille.Edge> By argument: present if it needs a gradient.
---@field arguments integer
---@field results integer
---@field is_spent? boolean
---@field package kept? { n: integer, [integer]: rille.Kept? }
---@field package restored? { n: integer, [integer]: rille.Tensor? }
---@field [string] any
local Node = {}
Node.__index = Node

local NOTHING = { n = 0 }

---@param tensor rille.Tensor
---@return rille.Kept
local function keep(tensor)
  if not host.is_tensor(tensor) then
    shapes.fail("node:save keeps tensors; put %s in a field of the node", shapes.describe(tensor))
  elseif tensor.is_parameter then
    return { parameter = tensor, version = tensor:version() }
  end
  local value = tape_hooks.save(tensor)
  if host.is_tensor(value) then
    return { view = host.view(value):retain(), version = value:version() }
  end
  return { value = value }
end

--- Keeps tensors, or nils, for `backward`. Call it once.
---@param ... rille.Tensor?
function Node:save(...)
  if self.kept then
    shapes.fail("%s calls node:save twice; give it all tensors at once", self.op.name)
  end
  local kept = table.pack(...)
  for i = 1, kept.n do
    kept[i] = kept[i] and keep(kept[i]) or nil
  end
  self.kept = kept
end

--- In `backward`: the tensors that `forward` saved.
---@return rille.Tensor ...
function Node:saved()
  local restored = self.restored or NOTHING
  return table.unpack(restored --[[@as table]], 1, restored.n)
end

--- Makes the saved tensors ready for `saved`, as tensors of the current scope.
---@param is_last_use boolean
function Node:restore_saved(is_last_use)
  local kept = self.kept or NOTHING
  local restored = { n = kept.n }
  for i = 1, kept.n do
    local entry = kept[i]
    local held = entry and (entry.parameter or entry.view)
    if entry and held and held:version() ~= entry.version then
      shapes.fail("backward: %s needs a tensor %s that was changed in place after it ran",
        self.op.name, held.name or shapes.text(held.shape))
    elseif entry then
      restored[i] = entry.parameter
        or tape_hooks.restore(entry.view and host.view(entry.view) or entry.value, is_last_use)
    end
  end
  self.restored = restored
end

--- Ends a backward pass over the node. After the last, what it saved is freed.
---@param is_last_use boolean
function Node:release(is_last_use)
  local kept = is_last_use and self.kept or NOTHING
  for i = 1, kept.n do
    local view = kept[i] and kept[i].view
    if view then
      view:free()
    end
  end
  self.restored = nil
  if is_last_use then
    self.is_spent, self.kept = true, nil
  end
end

return Node
