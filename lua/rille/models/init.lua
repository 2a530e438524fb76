local errors = require("rille.errors")
local files = require("rille.models.files")
local forest = require("rille.engine.forest")
local json = require("rille.json")
local memory_advice = require("rille.memory_advice")
local model_hooks = require("rille.models.hooks")
local moves = require("rille.ranks.moves")
local peft = require("rille.models.peft")
local random = require("rille.random")
local shapes = require("rille.tensor.shapes")
local shares = require("rille.ranks.shares")
local tables = require("rille.tables")
local tensor = require("rille.tensor")

--- Language models from Hugging Face folders.
---@class rille.models
local M = {}

---@class rille.Model
---@field name string As it was given to `load`.
---@field folder string
---@field config rille.Config
---@field tokenizer rille.Tokenizer
---@field network rille.Network
---@field head rille.Tensor The output matrix, which may be the embedding; or a score head's row.
---@field frequencies rille.Tensor Of the rotary positions.
---@field vocabulary integer The ids that have both a token and an output row.
---@field context integer The most tokens in a prompt and its completion.
---@field stop_ids integer[]
---@field device string
---@field companions table<string, string> The tokenizer's files and the like, for saving.
---@field adapter? rille.Adapter
---@field base? rille.Model With an adapter: the same weights, frozen, without it.
---@field mesh? rille.Mesh Along which it is divided among the ranks.
---@field private weights rille.Tensor[]
local Model = {}
Model.__index = Model
M.Model = Model

--- The options of a call, none of which may be misspelt.
local function known_options(call, options, ...)
  shapes.check_options(call, options, tables.set_of({ ... }))
  return options or {}
end

---@class rille.LoadOptions
---@field offline? boolean Makes no request to the hub.
---@field frozen? boolean The weights get no gradient.
---@field head? "tokens"|"score"|"stored" What the model gives at each position: a distribution
--- over tokens (the default), one number, or whichever the folder holds. A language model gets a
--- fresh score head, unless it is frozen.
---@field adapter? string|rille.AdapterSettings A LoRA adapter's folder or name on the hub, or a
--- fresh one's settings. Only the adapter and a score head are then trained and saved.
---@field dtype? "f32"|"bf16"|"stored" Of frozen matrices. "stored", the default with an adapter, is
--- bf16 if the files are, which changes no result.
---@field divided? boolean If the command has a mesh, each rank keeps only its share, and all must
--- use the model together. That is the default for a model that is trained.

--- Loads a model onto the current device.
---@param name string A folder, or a name on the hub: `owner/name` or `owner/name@revision`. An
--- adapter gives the model that it names, with the adapter.
---@param options? rille.LoadOptions
---@return rille.Model
function M.load(name, options)
  local own = tables.merged(known_options("load", options, "offline", "frozen", "head", "adapter",
    "dtype", "divided"))
  local base, folder = require("rille.models.loading").find_adapter(name, own.adapter, own.offline)
  own.adapter = folder or own.adapter
  local _ <close> = memory_advice.during("weights")
  return model_hooks.load(base, own)
end

---@return string
function Model:__tostring()
  local count = 0
  for _, weight in ipairs(self.weights) do
    count = count + shares.elements(shares.whole_shape(weight))
  end
  if self.base then
    return ("%s, with an adapter of %.2fM"):format(self.base, count / 1e6)
  end
  return ("Model %s, %.1fM parameters, from %s"):format(self.config:get("model_type"), count / 1e6,
    self.folder)
end

--- Its weights, each once, in a fixed order. Each has the `name` that it has in files. With
--- an adapter they are the adapter's, and a score head.
---@return rille.Tensor[]
function Model:parameters()
  return table.move(self.weights, 1, #self.weights, 1, {})
end

--- Rises whenever a weight is written.
---@return integer
function Model:version()
  local sum = 0
  for _, weight in ipairs(self.weights) do
    sum = sum + weight:version()
  end
  return sum
end

--- A digest of each weight's first row, which tells a model from a fine-tuned copy of it. A
--- fresh adapter does not count.
---@return string
function Model:fingerprint()
  if self.base and not self.adapter.folder then
    return self.base:fingerprint()
  end
  local key = self.base and random.stream(0, self.base:fingerprint()).key or 0
  for _, weight in ipairs(self.weights) do
    local _ <close> = tensor.scope()
    local values = moves.whole(weight, weight:dim() > 1 and 1 or nil):to_list()
    key = random.stream(key, string.pack(("f"):rep(#values), table.unpack(values))).key
  end
  return ("%016x"):format(key)
end

--- Writes the model as a Hugging Face folder; one with an adapter, as PEFT's.
---@param folder string
---@param options? { dtype?: "f32"|"bf16"|"f16", merge?: boolean } f32, the default, keeps every
--- bit. `merge` writes a whole model, with the adapter added to its weights.
function Model:save(folder, options)
  options = known_options("save", options, "dtype", "merge")
  local write = self.adapter and not options.merge and peft.write or files.write
  write(self, folder, options.dtype or "f32")
end

--- Takes its weights from a folder of the same architecture, or with the same adapter.
---@param folder string
function Model:restore(folder)
  (self.adapter and peft or files).read_weights(folder, self.weights)
end

--- A model with an adapter as it was loaded, frozen. The two share the base's weights.
---@return rille.Model
function Model:before_training()
  local base, folder = assert(self.base, "the model has no adapter"), self.adapter.folder
  return folder and require("rille.models.loading").with_stored_adapter(base,
    peft.read_config(folder)) or base
end

--- The first of this model's token ids that means something else to another model, if any does.
---@param other rille.Model
---@return integer?
function Model:first_token_unlike(other)
  for id = 0, self.vocabulary - 1 do
    if id >= other.vocabulary
      or other.tokenizer:token_bytes(id) ~= self.tokenizer:token_bytes(id) then
      return id
    end
  end
end

--- Checks that `ids` are this model's, and that they fit its context after `before` others.
---@param ids any
---@param what string Begins a message.
---@param before? integer Without it they are a prompt, which must leave room for one more.
function Model:check_ids(ids, what, before)
  if type(ids) ~= "table" or next(ids) ~= nil and ids[1] == nil or ids == json.null then
    errors.fail("%s must be a list of token ids", what)
  elseif #ids == 0 and not before then
    errors.fail("%s has no tokens", what)
  elseif #ids + (before or 1) > self.context then
    local long = self.network.rope.long
    errors.fail("%s has %d tokens, but the model's context of %d leaves room for %d%s", what, #ids,
      self.context, self.context - (before or 1),
      long and long.context > self.context
      and ("; its long RoPE gives it %d (see rille features)"):format(long.context) or "")
  end
  for _, id in ipairs(ids) do
    if math.type(id) ~= "integer" or id < 0 or id >= self.vocabulary then
      errors.fail("%s holds %s, which is no token id from 0 to %d", what, json.encode(id),
        self.vocabulary - 1)
    end
  end
end

--- Refuses a call that needs the other kind of head.
local function check_head(model, call, needs_score)
  if needs_score and not model.network.score then
    error(('%s needs a model that was loaded with { head = "score" }'):format(call), 0)
  elseif model.network.score and not needs_score then
    error(("%s needs a language model, and this one has a score head"):format(call), 0)
  end
end

--- The batch for a call's samples or groups.
local function batch_for(model, call, samples, at_end)
  check_head(model, call, call ~= "logprobs")
  if type(samples) ~= "table" or #samples == 0 and next(samples) ~= nil then
    error(call .. " takes a list of samples or of groups", 0)
  end
  return forest.for_scoring(model, forest.samples_of(samples), at_end)
end

local function skip_masked(batch)
  local kept, row = {}, 0
  for _, sample in ipairs(batch.samples) do
    for i = 1, #sample.ids do
      kept[#kept + 1], row = not (sample.mask and sample.mask[i] == 0) and row or nil, row + 1
    end
  end
  local rows = tensor.tensor(kept, { dtype = "i32", device = batch.rows.device })
  batch.rows, batch.targets = batch.rows:index_select(1, rows), batch.targets:index_select(1, rows)
end

--- The final hidden states of a batch's rows: all that the engine asks of the network.
---@param batch rille.Batch
---@return rille.Tensor
function Model:forward(batch)
  return model_hooks.forward(self, batch)
end

--- Samples completions. Nothing is recorded for autograd.
---@param prompts rille.Prompt[]|string
---@param options? rille.GenerateOptions
---@return rille.Group[] groups One for each prompt, in order.
function Model:generate(prompts, options)
  check_head(self, "generate", false)
  local list = type(prompts) == "table" and prompts or { prompts }
  return require("rille.engine.hooks").generate(self, list, options or {})
end

--- Scores samples, computing a prompt once for all the adjacent samples that have it. The results
--- have one row for each token of each sample, in order, and are differentiable.
---@param samples (rille.Sample|rille.Group)[] Each with `prompt_ids` and `ids`; or groups of them.
---@param options? { temperature?: number, skip_masked?: boolean } The first divides the logits; 0
--- counts as 1. The second gives no row to a token whose `mask` is 0, which spares its logits.
---@return rille.Tensor logprobs, rille.Tensor entropy, rille.Tensor hidden
function Model:logprobs(samples, options)
  options = known_options("logprobs", options, "temperature", "skip_masked")
  local temperature = options.temperature ~= 0 and options.temperature or 1
  local scope <close> = tensor.scope()
  local _ <close> = memory_advice.during("passes")
  local batch = batch_for(self, "logprobs", samples)
  if options.skip_masked then
    skip_masked(batch)
  end
  local hidden = model_hooks.forward(self, batch)
  local logprobs, entropy = model_hooks.score(self, hidden, batch, temperature)
  return scope:keep(logprobs, entropy, hidden)
end

local function head_numbers(model, call, samples, at_end)
  local scope <close> = tensor.scope()
  local _ <close> = memory_advice.during("passes")
  local batch = batch_for(model, call, samples, at_end)
  return scope:keep(model_hooks.value(model, model_hooks.forward(model, batch), batch))
end

--- A score head's number for each token of each sample, at the position before that token, so that
--- the rows match those of `logprobs`. Differentiable.
---@param samples (rille.Sample|rille.Group)[]
---@return rille.Tensor
function Model:values(samples)
  return head_numbers(self, "values", samples, false)
end

--- A score head's number for each sample, at its last token. Differentiable.
---@param samples (rille.Sample|rille.Group)[]
---@return rille.Tensor
function Model:scores(samples)
  return head_numbers(self, "scores", samples, true)
end

return M
