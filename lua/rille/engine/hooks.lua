local Cache = require("rille.engine.cache")
local errors = require("rille.errors")
local functional = require("rille.nn.functional")
local hooks = require("rille.hooks")
local ops = require("rille.tensor.ops")

--- The hooks of sampling.
---@class rille.engine.hooks
local M = {}

--- A row's prompt on its way to token ids.
---@class rille.PromptSource
---@field tokenizer rille.Tokenizer
---@field prompt string|table[] Text, or messages.
---@field options rille.PromptOptions
---@field row? table
---@field where string

--- What a turn may need besides its sample.
---@class rille.Turn
---@field model rille.Model
---@field group rille.Group
---@field key integer Names the sample's random stream.
---@field at_stop_token boolean The sample's last id is a stop token.
---@field default? fun(sample: rille.Sample): integer[]|rille.PendingTurn|nil `generate`'s `turn`.

--- An answer that takes time. The other samples go on meanwhile.
---@class rille.PendingTurn
---@field poll fun(): boolean, (integer[]|rille.PendingTurn)? Whether it has come, and the answer.
---@field close? fun() Abandons it, if sampling fails or is interrupted.

---@type fun(...: any)
local function ignore(...) end -- luacheck: no unused args

M.prompt = hooks.declare("engine.prompt",
  "source, with a row's `prompt`, the `tokenizer` and its `options` -> the prompt's token ids",
  ---@param source rille.PromptSource
  ---@return integer[]
  function(source)
    local tokenizer = source.tokenizer
    local ok, result = pcall(tokenizer.encode_prompt, tokenizer, source.prompt, source.options)
    if not ok then
      errors.fail("%s: %s", source.where, result)
    end
    return result
  end)

M.generate = hooks.declare("engine.generate",
  "model, prompts, options -> groups: what `model:generate` does",
  ---@param model rille.Model
  ---@param prompts rille.Prompt[]
  ---@param options rille.GenerateOptions
  ---@return rille.Group[]
  function(model, prompts, options)
    return require("rille.engine.rollout")(model, prompts, options)
  end)

M.begin = hooks.declare("engine.begin", "group, model: its samples are about to be drawn",
  ignore)

M.turn = hooks.declare("engine.turn",
  "sample that has stopped, turn -> ids to add, nil to end it, or `{ poll }` to answer later",
  ---@param sample rille.Sample
  ---@param turn rille.Turn
  ---@return integer[]|rille.PendingTurn|nil
  function(sample, turn)
    return turn.default and turn.default(sample)
  end)

M.finish = hooks.declare("engine.finish",
  "sample, group, model: it has ended, for whatever reason", ignore)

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
    local logits = ops.linear(model:forward(batch), model.head)
    return functional.soft_cap(logits, model.network.logit_cap)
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

M.logprobs = hooks.declare("engine.logprobs",
  "model, logits, the drawn ids, temperature -> their log-probs, and the entropy",
  ---@param model rille.Model
  ---@param logits rille.Tensor
  ---@param ids rille.Tensor
  ---@param temperature number
  ---@return rille.Tensor, rille.Tensor
  function(model, logits, ids, temperature)
    return ops.logprobs(logits, ids, temperature, model.vocabulary)
  end)

return M
