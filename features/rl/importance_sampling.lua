-- Truncated importance sampling, for a sampler whose log-probs are not the trainer's. The ratio is
-- taken against the trainer's own first pass, and each token's loss is weighted by
-- min(exp(old - rollout), cap), without a gradient.
return rille.feature({
  name = "importance-sampling",
  summary = "Corrects for a sampler that differs from the trainer; on by itself where it may",
  known_as = { trl = "vllm_importance_sampling_correction",
    verl = { "algorithm.rollout_correction.rollout_is", token = true } },
  is_needed = function(config)
    local is_exact = config.deterministic or (config.device or "cpu"):match("^[^:]*") == "cpu"
    local can_differ = config.quantized_rollout or not is_exact
    return config.importance_sampling or can_differ and config.updates_per_rollout,
      "it serves a trainer with --quantized-rollout, or on a GPU without --deterministic"
  end,
  options = {
    importance_cap = { type = "number", default = 2, above = 0,
      help = "The most that a token weighs",
      known_as = { trl = "vllm_importance_sampling_clip_max",
        verl = "algorithm.rollout_correction.rollout_is_threshold" } },
  },
  patch = function(hooks, config)
    local first_pass = setmetatable({}, { __mode = "k" }) -- by a micro-batch's list of samples

    -- A later mini-batch's first pass comes after an update, so it needs one of its own.
    hooks:wrap("rl.prepare", function(inner, samples)
      local columns = inner(samples) or {}
      if config.mini_batch_size and not columns.old_logprobs then
        local score = require("rille.train.tokens").score
        columns.old_logprobs = score(hooks.run.models.policy, samples, config)
      end
      return columns
    end)

    hooks:wrap("rl.loss", function(inner, batch)
      if batch.update == 1 then
        first_pass[batch.samples] = batch.logprobs:detach()
      end
      batch.old_logprobs = first_pass[batch.samples] or batch.old_logprobs
      return inner(batch)
    end)

    hooks:wrap("rl.policy_loss", function(inner, batch)
      local ratios = (batch.old_logprobs - batch.rollout_logprobs):exp()
      local weights = ratios:clamp(nil, config.importance_cap)
      batch.token_maxima.importance_weight_max = weights
      return inner(batch) * weights
    end)
  end,
})
