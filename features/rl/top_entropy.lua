-- The few tokens at which the policy is unsure steer its reasoning, and training on those alone
-- does as well or better (arXiv:2506.01939). The quantile is that of the whole update.

--- The entropies under the present weights. Until an update, sampling has already given them.
local function entropies_of(samples, update)
  local lists = {}
  for i, sample in ipairs(samples) do
    if update > 1 or sample.stale_tokens or #(sample.entropies or {}) ~= #sample.ids then
      local given = rille.hooks.call("rl.model_pass", samples, "entropy")
      return require("rille.rl.checks").model_pass(given, samples)
    end
    lists[i] = sample.entropies
  end
  return lists
end

--- The least of some values that is not below their interpolated quantile.
local function threshold_of(values, quantile)
  table.sort(values)
  return values[math.ceil(quantile * (#values - 1) - 1e-9) + 1] or 0
end

return rille.feature({
  name = "top-entropy",
  summary = "Takes the policy's loss only at the tokens of highest entropy",
  options = {
    top_entropy_quantile = { type = "number", default = 0.2, min = 0, max = 1,
      help = "The share of an update's tokens that are kept",
      known_as = { trl = "top_entropy_quantile" } },
  },
  patch = function(hooks, config)
    hooks:wrap("rl.update_columns", function(inner, samples, update)
      local columns, masks = inner(samples, update) or {}, {}
      local entropies = hooks.run:stage("entropy", entropies_of, samples, update)
      local threshold = threshold_of(require("rille.train.tokens").live_values(samples, entropies),
        1 - config.top_entropy_quantile)
      for i, list in ipairs(entropies) do
        masks[i] = {}
        for at, entropy in ipairs(list) do
          masks[i][at] = entropy >= threshold and 1 or 0
        end
      end
      columns.entropy_mask = masks
      return columns
    end)

    hooks:wrap("rl.policy_loss", function(inner, batch)
      return inner(batch) * batch.entropy_mask
    end)
  end,
})
