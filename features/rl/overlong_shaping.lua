-- DAPO's soft length penalty (arXiv:2503.14476). It grows from nothing to its full size over the
-- last tokens before --max-new-tokens.
return rille.feature({
  name = "overlong-shaping",
  summary = "Lowers the reward of samples that come near the length limit (DAPO)",
  known_as = { verl = "reward_model.overlong_buffer.enable",
    mindspeed = "rl_config.overlong_buffer_enable" },
  options = {
    overlong_buffer = { type = "integer", min = 1,
      help = "Tokens over which the penalty grows; by default a fifth of --max-new-tokens",
      known_as = { verl = "reward_model.overlong_buffer.len",
        mindspeed = "rl_config.overlong_buffer" } },
    overlong_penalty = { type = "number", default = 1, min = 0, help = "The penalty at the limit",
      known_as = { verl = "reward_model.overlong_buffer.penalty_factor",
        mindspeed = "rl_config.overlong_buffer_penalty_factor" } },
  },
  validate = function(config)
    return (config.overlong_buffer or 0) >= (config.max_new_tokens or math.huge)
      and ("--overlong-buffer %d must be below --max-new-tokens %d"):format(config.overlong_buffer,
        config.max_new_tokens) or nil
  end,
  patch = function(hooks, config)
    local function shape(sample)
      local limit = config.max_new_tokens
      local buffer = config.overlong_buffer or math.ceil(limit / 5)
      local excess = require("rille.train.tokens").count_live({ sample }) - (limit - buffer)
      local change = excess > 0 and -config.overlong_penalty * math.min(1, excess / buffer) or 0
      local parts = { overlong = change } -- a reward may give many samples the same table
      for name, value in pairs(sample.reward_parts or {}) do
        parts[name] = parts[name] or value
      end
      sample.unshaped_reward, sample.reward_parts = sample.reward, parts
      sample.reward = sample.reward + change
    end

    hooks:wrap("rl.reward", function(inner, groups)
      local result = inner(groups)
      for _, sample in ipairs(require("rille.engine.forest").samples_of(groups)) do
        if sample.reward then
          shape(sample)
        end
      end
      return result
    end)
  end,
})
