-- How the tokens' losses become one. Each way is a weight for each token, from all samples of the
-- update, so none depends on how they are split into micro-batches.

--- What each way but the mean of means divides the sum over all tokens by.
local DIVISORS = {
  ["token-mean"] = function(_, tokens) return math.max(1, tokens) end,
  ["seq-mean-token-sum"] = function(samples) return samples end,
  -- Dr. GRPO (arXiv:2503.20783): a constant, so that no length changes a token's weight.
  ["seq-mean-token-sum-norm"] = function(samples, _, limit) return samples * limit end,
}

return rille.feature({
  name = "aggregation",
  summary = "Weighs the tokens of the loss as --loss-aggregation says",
  is_needed = function(config)
    return config.loss_aggregation, "--loss-aggregation is not given"
  end,
  options = {
    loss_aggregation = {
      choices = { "token-mean", "seq-mean-token-mean", "seq-mean-token-sum",
        "seq-mean-token-sum-norm" },
      help = "The mean over tokens; or over samples of their tokens' mean, their sum, or that sum "
        .. "over --max-new-tokens",
      known_as = { verl = "actor_rollout_ref.actor.loss_agg_mode",
        trl = { "loss_type", dapo = "token-mean", bnpo = "token-mean", grpo = "seq-mean-token-mean",
          dr_grpo = "seq-mean-token-sum-norm" },
        mindspeed = { "rl_config.token_level_loss", ["true"] = "token-mean",
          ["false"] = "seq-mean-token-mean" } },
    },
  },
  patch = function(hooks, config)
    local tokens, divisor = require("rille.train.tokens"), DIVISORS[config.loss_aggregation]
    hooks:replace("rl.token_weights", function(samples)
      if not divisor then
        return tokens.weigh_samples_equally(samples)
      end
      local each = 1 / divisor(#samples, tokens.count_live(samples), config.max_new_tokens)
      return require("rille.tables").repeated(each, #samples)
    end)
  end,
})
