-- The Switch Transformer's loss (arXiv:2101.03961), E * sum of f_e * P_e: f_e is the share of
-- tokens that chose expert e, and P_e its mean probability. Both are over all expert layers and the
-- whole update, so a pass without gradients counts f before the first backward pass. The loss is
-- then linear in each token's probabilities, and each router adds its own gradient.

local LEAN = { keeps_tensors = false, replayable = true }

--- An op that gives the router's weights as they are, and `slopes` as its probabilities' gradient.
local function op_with_slopes()
  return rille.autograd.builtin("balance loss", function(node, weights, _, slopes)
    node:save(slopes)
    return weights:detach()
  end, function(node, grad)
    return grad, node:saved()
  end)
end

--- How often each token of a batch counts: a prompt's once for each sample, as if it were not
--- shared, and a sample's last token, which most passes leave out, never.
---@param batch rille.Batch
---@return rille.Tensor [tokens, 1]
local function token_counts(batch)
  local whole, counts, children = batch.whole or batch, {}, {}
  for _, part in ipairs(whole.parts) do
    if part.parent and not part.source.is_padding then
      children[part.parent] = (children[part.parent] or 0) + 1
    end
  end
  for _, part in ipairs(whole.parts) do
    for i = 1, part.count do
      counts[#counts + 1] = part.parent and (i < #part.ids and 1 or 0) or children[part] or 0
    end
  end
  local all = rille.tensor(counts, { dtype = "f32", device = batch.ids.device })
  return (batch.stripe and all:index_select(1, batch.stripe) or all):unsqueeze(2)
end

--- One layer's choices of each expert, and the sums of its probabilities, as two rows.
local function tally(chosen, logits, counts)
  local choices = rille.zeros(logits:size(2), { device = logits.device })
    :index_add(1, chosen:flatten(), counts:expand(chosen.shape):flatten())
  return rille.stack({ choices, (logits:softmax(2) * counts):sum(1) })
end

--- Tensor ranks have the same tokens, and their routers' gradients are summed, so one counts.
local function share_of(model)
  return model.mesh and model.mesh.places.tensor > 0 and 0 or 1
end

--- Runs the model over an update, and gives the sum of `tally` over all layers and ranks.
---@return number[] choices, number[] probabilities
local function count_update(now, model, micro_batches)
  local forest, experts = require("rille.engine.forest"), now.block.count
  -- Stages whose expert ranks were still at another model would stall each other.
  require("rille.ranks.meeting").wait("the start of the counting of routed tokens")
  local _ <close> = require("rille.cleanup")(function() now.sums = nil end)
  now.sums = rille.zeros(2, experts, { device = model.device }):retain()
  rille.no_grad(rille.hooks.call, "train.forward_passes", micro_batches, function(items)
    rille.hooks.call("model.forward", model, forest.for_scoring(model, forest.samples_of(items)))
    return true
  end)
  local choices, probabilities = {}, {}
  for _, sums in ipairs(require("rille.ranks.meeting").gather("the counting of routed tokens",
    (now.sums * share_of(model)):to_table())) do
    for expert = 1, experts do
      choices[expert] = (choices[expert] or 0) + sums[1][expert]
      probabilities[expert] = (probabilities[expert] or 0) + sums[2][expert]
    end
  end
  return choices, probabilities
end

--- The loss, and its derivative by one token's probability of each expert.
local function loss_and_slopes(choices, probabilities, per_token)
  local rows, loss, slopes = 0, 0, {}
  for _, count in ipairs(choices) do
    rows = rows + count / per_token
  end
  for expert, count in ipairs(choices) do
    slopes[expert] = #choices * count / math.max(rows, 1) ^ 2
    loss = loss + slopes[expert] * probabilities[expert]
  end
  return loss, slopes
end

local function patch_routers(hooks, now)
  local with_slopes = op_with_slopes()
  hooks:wrap("model.route", function(inner, block, x, batch)
    local chosen, weights, logits = inner(block, x, batch)
    if now.sums then
      now.sums:copy_from(now.sums + tally(chosen, logits, token_counts(batch)))
    elseif now.slopes and logits.requires_grad then
      weights = with_slopes(weights, logits:softmax(2), token_counts(batch) * now.slopes)
    end
    return chosen, weights, logits
  end, LEAN)
end

local function patch_updates(hooks, config, now)
  local model ---@type rille.Model

  hooks:wrap("train.begin", function(inner, optimizer)
    model = require("rille.train").model_of(optimizer)
    return inner(optimizer)
  end, LEAN)

  hooks:wrap("train.passes", function(inner, micro_batches, ...)
    local is_policy = model == hooks.run.models.policy
    now.block = require("rille.models.experts").blocks_of(model.network)[1]
    if not now.block then
      if is_policy then -- no refusal, since a large model's recipe may be tried on a small one
        hooks.run:warn(("--balance-loss does nothing, as %s has no experts"):format(model.name))
      end
      return inner(micro_batches, ...)
    end
    local choices, probabilities = count_update(now, model, micro_batches)
    local loss, slopes = loss_and_slopes(choices, probabilities, now.block.per_token)
    hooks.run:log(is_policy and "balance_loss" or "critic_balance_loss", loss)
    local coef = config.balance_coef or model.config:get("router_aux_loss_coef") == 0 and 0
      or model.config:number("router_aux_loss_coef", 0.001)
    local _ <close> = require("rille.cleanup")(function() now.slopes = nil end)
    now.slopes = (rille.tensor(slopes, { device = model.device }) * coef * share_of(model)):retain()
    return inner(micro_batches, ...)
  end, LEAN)
end

return rille.feature({
  name = "balance-loss",
  summary = "Adds a loss that spreads tokens evenly over a model's experts",
  serves = "training",
  needs_language_model = true,
  known_as = { mindspeed = { "megatron_training.moe_router_load_balancing_type", aux_loss = true,
    none = false, noaux_tc = false } },
  on_workers = false,
  options = {
    balance_coef = { type = "number", min = 0,
      help = "Its weight; by default the model's router_aux_loss_coef, or 0.001",
      known_as = { trl = "router_aux_loss_coef",
        mindspeed = "megatron_training.moe_aux_loss_coeff" } },
  },
  patch = function(hooks, config)
    local now = {}
    patch_routers(hooks, now)
    patch_updates(hooks, config, now)
    if config.updates_per_rollout then
      hooks:wrap("rl.needs_gradient", function() return true end, LEAN)
    end
  end,
})
