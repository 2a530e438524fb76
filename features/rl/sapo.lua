-- SAPO (arXiv:2511.20347) fades a token's gradient out as its ratio leaves 1, where a clip cuts it.
return rille.feature({
  name = "sapo",
  summary = "Gates the probability ratio softly in place of clipping it (SAPO)",
  known_as = { trl = { "loss_type", sapo = true },
    verl = { "actor_rollout_ref.actor.policy_loss.loss_mode", sapo = true } },
  options = {
    sapo_positive = { type = "number", default = 1, above = 0,
      help = "The gate's steepness where the advantage is positive",
      known_as = { trl = "sapo_temperature_pos", verl = "actor_rollout_ref.actor.tau_pos" } },
    sapo_negative = { type = "number", default = 1.05, above = 0, help = "The same elsewhere",
      known_as = { trl = "sapo_temperature_neg", verl = "actor_rollout_ref.actor.tau_neg" } },
  },
  validate = function(config)
    local is_changed = config.clip_range and config.clip_range ~= 0.2
    return is_changed and "--clip-range has no part in SAPO" or nil
  end,
  patch = function(hooks, config)
    hooks:replace("rl.policy_loss", function(batch)
      local advantages, ratio = batch.advantages, rille.hooks.call("rl.ratio", batch)
      local steepness = (rille.ones_like(advantages) * config.sapo_positive)
        :where(advantages:gt(0), config.sapo_negative)
      return -(steepness * (ratio - 1)):sigmoid() * 4 / steepness * advantages
    end)

    -- Every sample weighs the same, unless other weights were asked for.
    hooks:wrap("rl.token_weights", function(inner, samples)
      return require("rille.train.checks").is_replaced("rl.token_weights") and inner(samples)
        or require("rille.train.tokens").weigh_samples_equally(samples)
    end)
  end,
})
