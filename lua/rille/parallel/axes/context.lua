local errors = require("rille.errors")
local json = require("rille.json")

--- Context parallelism divides tokens and no weight, so all that is left is what it cannot do.
---@class rille.parallel.axes.context
local M = {}

---@class rille.Axis
---@field divides_heads? boolean Of the context axis: its attention gives each rank some heads.

local function check_block(block, layer, mesh)
  local degree, tensor = mesh.degrees.context, mesh.degrees.tensor
  if block.mixes_tokens then
    errors.usage("--context-parallel divides a sequence among ranks, but layer %d has %s, which "
      .. "needs all of it", layer.index, block.mixes_tokens)
  elseif block == layer.self_attn and mesh.layout.context.divides_heads
    and block.heads % degree ~= 0 then
    errors.usage("--context-parallel %d does not divide the %d attention heads%s; "
      .. "--context-algorithm ring takes any number", degree, block.heads,
      tensor > 1 and (" that --tensor-parallel %d leaves to a rank"):format(tensor) or "")
  end
end

--- Refuses a network whose tokens cannot be divided.
---@param network rille.Network
---@param mesh rille.Mesh
function M.divide(network, mesh)
  for _, layer in ipairs(network.model.layers) do
    check_block(layer, layer, mesh)
    for _, field in ipairs(json.keys(layer)) do
      if type(layer[field]) == "table" then
        check_block(layer[field], layer, mesh)
      end
    end
  end
end

return M
