local Cache = require("rille.engine.cache")
local hooks = require("rille.hooks")
local model_hooks = require("rille.models.hooks")
local ops = require("rille.tensor.ops")

--- The hooks of sampling.
---@class rille.engine.hooks
local M = {}

M.cache = hooks.declare("engine.cache",
  "model, options, action -> what action(cache) gives: lends a cache to one call of generate",
  ---@param model rille.Model
  ---@param options rille.GenerateOptions
  ---@param action fun(cache: rille.Cache)
  function(model, options, action)
    local cache = Cache.new(model, options.cache_mb)
    local _ <close> = require("rille.cleanup")(function() cache:close() end)
    return action(cache)
  end)

M.prefix = hooks.declare("engine.prefix",
  "cache, ids -> the segment that, after its ancestors, holds the start of a prompt",
  ---@param _ rille.Cache
  ---@param ids integer[]
  ---@return rille.Segment
  function(_, ids)
    return Cache.segment(ids)
  end)

M.logits = hooks.declare("engine.logits",
  "model, batch -> the logits of `batch.rows`: one pass of sampling",
  ---@param model rille.Model
  ---@param batch rille.Batch
  ---@return rille.Tensor
  function(model, batch)
    return ops.linear(model_hooks.forward(model, batch), model.head)
  end)

M.sample = hooks.declare("engine.sample",
  "logits, draw -> the next token of each of `draw.samples`, as a tensor",
  ---@param logits rille.Tensor
  ---@param draw rille.Draw
  ---@return rille.Tensor
  function(logits, draw)
    local options = draw.options
    return ops.sample(logits, draw.bits, options.temperature, draw.vocabulary, options.top_k,
      options.top_p, options.min_p, draw.banned)
  end)

return M
