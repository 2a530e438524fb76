local host = require("rille.host.tensor")
local scope = require("rille.host.scope")
local summarise = require("rille.host.summary")

--- Looking at tensors without calling any hook, so that a patch of an op may do it.
---@class rille.observe.tensors
local M = {}

local unpatched = {}
for _, op in ipairs(require("rille.host.ops")) do
  unpatched[op.name] = op.run
end

--- Sums up a tensor of any layout.
---@param tensor rille.Tensor
---@return rille.TensorSummary
function M.summary(tensor)
  if tensor:is_contiguous() then
    return summarise(tensor)
  end
  local _ <close> = scope.open()
  local dense = host.allocate(tensor.shape, tensor.dtype, tensor.device)
  unpatched.copy(dense, tensor)
  return summarise(dense)
end

--- Counts a tensor's NaNs and infinities. It is quick when there are none.
---@param tensor rille.Tensor
---@return integer nans, integer infinities
function M.count_non_finite(tensor)
  if not tensor.dtype:find("f") then
    return 0, 0
  elseif tensor.dtype == "f32" and (tensor:is_packed() or tensor:is_contiguous()) then
    local _ <close> = scope.open()
    if host.get_list(unpatched.sum_squares(tensor))[1] < math.huge then
      return 0, 0
    end
  end
  local summary = M.summary(tensor)
  return summary.nans, summary.infinities
end

return M
