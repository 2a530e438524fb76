local autograd = require("rille.autograd")
local experts = require("rille.models.experts")
local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local ops = require("rille.tensor.ops")
local tensor = require("rille.tensor")

--- Counts the tokens that go to each of the policy's experts, in sampling and in training.
---@class rille.eplb.loads
local M = {}

--- Each expert's tokens, by the layer's number from 0, as text.
---@alias rille.Loads table<string, integer[]>

--- Adds some loads to others.
---@param sums rille.Loads
---@param more rille.Loads
---@return rille.Loads sums
function M.add(sums, more)
  for layer, counts in pairs(more) do
    sums[layer] = sums[layer] or {}
    for expert, count in ipairs(counts) do
      sums[layer][expert] = (sums[layer][expert] or 0) + count
    end
  end
  return sums
end

--- On all ranks, the sum of their loads.
---@param own rille.Loads
---@return rille.Loads
function M.of_all(own)
  local all = {}
  for _, each in ipairs(meeting.gather("the summing of experts' loads", own)) do
    M.add(all, each)
  end
  return all
end

--- Tensor ranks all see the same tokens, so one of them counts.
local function is_counted(run, model, batch)
  local is_policy = not run or model == run.models.policy
  local is_padding = batch.samples and batch.samples[1] and batch.samples[1].is_padding
  return not (model.mesh and model.mesh.places.tensor > 0) and not is_padding
    and (batch.cache or is_policy and (not run or autograd.is_enabled()))
end

--- Patches the model so that it counts, on the device.
---@param hooks rille.Patcher
---@return fun(): rille.Loads take Gives this rank's loads since it was last called.
function M.count(hooks)
  local lean, sums = { keeps_tensors = false }, {}
  local pending = setmetatable({}, { __mode = "k" }) -- a layer that runs again counts only once

  hooks:wrap("model.forward", function(inner, model, batch)
    if is_counted(hooks.run, model, batch) then
      local blocks, layers = experts.blocks_of(model.network)
      pending[batch.parts] = {}
      for i, block in ipairs(blocks) do
        pending[batch.parts][block] = tostring(layers[i])
      end
    end
    return inner(model, batch)
  end, lean)

  hooks:wrap("model.experts", function(inner, block, x, chosen, weights, batch)
    local layers = pending[(batch.whole or batch).parts] or {}
    local layer, options = layers[block], { dtype = "i64", device = x.device }
    if layer then
      layers[block], sums[layer] = nil, sums[layer] or tensor.zeros(block.count, options):retain()
      ops.scatter_add(sums[layer], 1, chosen:flatten(), tensor.ones(chosen:numel(), options))
    end
    return inner(block, x, chosen, weights, batch)
  end, lean)

  return function()
    local own = {}
    for _, layer in ipairs(json.keys(sums)) do
      own[layer], sums[layer] = sums[layer]:to_list(), nil
    end
    return own
  end
end

return M
