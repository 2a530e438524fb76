local hooks = require("rille.hooks")

--- The host's ops, without autograd. Each is the hook `op.NAME`, so call them through this table.
--- host/device/kernels.h says what they compute.
---@type table<string, fun(...): ...>
local ops = {}

for _, op in ipairs(require("rille.host.ops")) do
  ops[op.name] = op.run
  hooks.declare_field("op." .. op.name, op.signature, ops, op.name)
end

return ops
