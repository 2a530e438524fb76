---@meta rille.host.ops

--- Every op of the host. A signature reads "x, weight, bias? -> y".
---@type { name: string, signature: string, run: function }[]
local ops = {}

return ops
