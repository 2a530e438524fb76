---@meta rille.host.summary

--- The last four are of the finite elements alone.
---@class rille.TensorSummary
---@field digest integer Of the elements' bits, in row-major order.
---@field nans integer
---@field infinities integer
---@field min number
---@field max number
---@field mean number
---@field norm number

--- Sums up a contiguous tensor.
---@param tensor rille.Tensor
---@return rille.TensorSummary
local function summarise(tensor) end

return summarise
