-- Estimates of the KL divergence from one drawn token, by d = logprob - reference.
local ESTIMATORS = {
  k1 = function(d) return d end,
  abs = function(d) return d:abs() end,
  k2 = function(d) return d * d / 2 end,
  k3 = function(d)
    local u = d:clamp(-20, 20):neg()
    return (u:expm1() - u):clamp(-10, 10)
  end,
}

local function their_names(...)
  return { kl = "k1", k1 = "k1", abs = "abs", mse = "k2", k2 = "k2", low_var_kl = "k3", k3 = "k3",
    ... }
end

return rille.feature({
  name = "kl-estimators",
  summary = "Estimates the KL divergence as --kl-estimator says",
  is_needed = function(config)
    return config.kl_estimator, "--kl-estimator is not given"
  end,
  options = {
    kl_estimator = { choices = { "k1", "abs", "k2", "k3" },
      help = "With d = logprob - reference: d, abs(d), d^2 / 2, or exp(-d) + d - 1 up to 10",
      known_as = {
        verl = their_names("actor_rollout_ref.actor.kl_loss_type", "algorithm.kl_penalty"),
        mindspeed = their_names("rl_config.kl_penalty") } },
    kl_times_ratio = { type = "boolean",
      help = "Multiplies it by the probability ratio, as GRPO's own estimate is",
      known_as = { trl = "use_bias_correction_kl" } },
  },
  patch = function(hooks, config)
    hooks:replace("rl.kl", function(batch)
      local reference = require("rille.rl.checks").reference(batch)
      local kl = ESTIMATORS[config.kl_estimator](batch.logprobs - reference)
      return config.kl_times_ratio and kl * rille.hooks.call("rl.ratio", batch) or kl
    end)
  end,
})
