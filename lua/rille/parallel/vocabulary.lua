local errors = require("rille.errors")
local functional = require("rille.nn.functional")
local ops = require("rille.tensor.ops")
local regions = require("rille.parallel.regions")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- One tensor rank's rows of the embedding and of the output matrix. Each rank takes a softmax over
--- its own logits, and three numbers a token make the whole one of those.
---@class rille.Vocabulary
---@field private mesh rille.Mesh
---@field private rows integer Of all ranks.
---@field private before integer The rows of the ranks before this one.
---@field package count integer
local Vocabulary = {}
Vocabulary.__index = Vocabulary

---@class rille.Network
---@field divided_head? fun(): rille.Vocabulary

--- Gives each rank its rows of a network's embedding and head.
---@param network rille.Network
---@param mesh rille.Mesh
function Vocabulary.divide(network, mesh)
  local embedding = network.model.embed_tokens
  local rows, look_up = #embedding.weight, embedding.forward
  local part = regions.part(rows, mesh.places.tensor, mesh.degrees.tensor)
  local self = setmetatable({ mesh = mesh, rows = rows, before = part[1] - 1, count = part[2] },
    Vocabulary)
  for _, module in ipairs({ embedding, network.lm_head }) do
    shares.keep(module.weight, 1, { part })
    module.weight.share.is_partial = true
  end
  function embedding.forward(module, ids)
    local own, is_own = self:own_ids(ids, self.count)
    return regions.sum(look_up(module, own):to("f32"):where(is_own:unsqueeze(-1), 0), mesh)
  end
  network.divided_head = function() return self end -- a table would be searched for weights
end

--- The ids among this rank's first `count` rows, with a stand-in for each that is not there.
---@package
function Vocabulary:own_ids(ids, count)
  local shifted = ids - self.before
  local own = shifted:clamp(0, count - 1)
  return own:to("i32"), own:eq(shifted)
end

--- The rows of this rank that have a token: the output matrix may be padded.
---@private
function Vocabulary:used_by(model)
  local degree = self.mesh.degrees.tensor
  if regions.part(self.rows, degree - 1, degree)[1] > model.vocabulary then
    errors.usage("tensor degree %d leaves a rank none of the %d tokens, in %d output rows", degree,
      model.vocabulary, self.rows)
  end
  return math.min(self.count, model.vocabulary - self.before)
end

--- The log-probs and the entropy, from those within each rank's rows and the log-sum-exps there.
---@private
function Vocabulary:join(is_own, logprobs, entropy, logsumexp)
  local all = regions.stack(tensor.stack({ logprobs, entropy, logsumexp, is_own:to("f32") }),
    self.mesh):permute(2, 3, 1):contiguous() -- [4, tokens, ranks]
  local log_weights = all[3]:log_softmax(2)
  return ((all[1] + log_weights) * all[4]:detach()):sum(2),
    (log_weights:exp() * (all[2] - log_weights)):sum(2)
end

--- As `functional.token_logprobs`.
---@param model rille.Model
---@param hidden rille.Tensor
---@param ids rille.Tensor
---@param temperature number
---@return rille.Tensor logprobs, rille.Tensor entropy
function Vocabulary:score(model, hidden, ids, temperature)
  local used = self:used_by(model)
  local own, is_own = self:own_ids(ids, used)
  return self:join(is_own, functional.partial_logprobs(regions.enter(hidden, self.mesh), model.head,
    own, { temperature = temperature, vocabulary = used, cap = model.network.logit_cap }))
end

--- All ranks' logits side by side, to sample from.
---@param logits rille.Tensor This rank's.
---@return rille.Tensor
function Vocabulary:gather(logits)
  local degree, parts = self.mesh.degrees.tensor, {}
  local padded = tensor.empty(#logits, -(-self.rows // degree), { device = logits.device })
  ops.copy(padded:narrow(2, 1, self.count), logits)
  local all = regions.stack(padded, self.mesh)
  for place = 1, degree do
    parts[place] = all[place]:narrow(2, 1, regions.part(self.rows, place - 1, degree)[2])
  end
  return tensor.cat(parts, 2)
end

--- The same bits as `score` gives, from gathered logits.
---@param model rille.Model
---@param logits rille.Tensor
---@param ids rille.Tensor
---@param temperature number
---@return rille.Tensor logprobs, rille.Tensor entropy
function Vocabulary:score_logits(model, logits, ids, temperature)
  local used = self:used_by(model)
  local own, is_own = self:own_ids(ids, used)
  return self:join(is_own, functional.partial_scores(
    logits:narrow(2, self.before + 1, self.count):contiguous(), own, temperature, used))
end

return Vocabulary
