local errors = require("rille.errors")
local option_values = require("rille.options.values")
local suggest = require("rille.suggest")
local yaml = require("rille.yaml")

local RL, SAMPLING = "rl_config", "generate_config.sampling_config"

---@param t rille.mindspeed.Translation
local function is_on(t, key)
  return (t:get(RL .. "." .. key, "boolean"))
end

---@param t rille.mindspeed.Translation
local function advantages(t)
  local name, entry = t:get("rl_config.adv_estimator", "string")
  local wanted = t.trainer == "ppo" and "gae" or "group_norm"
  if name ~= wanted then
    errors.usage("%s is %s, but %s takes only %s", entry.where, name, t.trainer, wanted)
  end
  t:accept(entry, "is what this trainer does")
  if t.trainer ~= "ppo" then
    t:set("advantage_eps", 1e-6, entry)
  end
end

---@param t rille.mindspeed.Translation
local function kl(t)
  local all = "init_kl_coef kl_penalty kl_ctrl_type kl_target kl_horizon"
  if t.trainer == "dapo" then
    t:drop(RL, all, "DAPO has no KL term")
  elseif t.trainer == "ppo" and not is_on(t, "use_kl_in_reward") then
    t:set("kl_coef", 0, t:entry("rl_config.use_kl_in_reward"))
    t:drop(RL, all, "PPO has no KL penalty without use_kl_in_reward")
  elseif t:get("rl_config.init_kl_coef", "number") == 0 then
    t:drop(RL, all:match(" .*"), "the KL's weight is 0")
  elseif t.trainer == "grpo" then
    t:drop(RL, "kl_ctrl_type kl_target kl_horizon", "only PPO adapts the KL's weight")
  end
  if t.trainer == "ppo" and is_on(t, "use_kl_in_reward") then
    t:accept(t:entry("rl_config.use_kl_in_reward"), "is where PPO's penalty goes")
  end
end

---@param t rille.mindspeed.Translation
local function reward(t)
  local has_rules, switch = t:get("rl_config.rule_reward", "boolean")
  if (t.config.has_section.reward_config or not has_rules) and not t.flagged.reward then
    errors.usage("%s scores with a reward model; name it with --reward model:FOLDER, or in a sum "
      .. "such as --reward 'model:FOLDER + base_acc'", t.config.path)
  end
  local names, listed = t:get("rl_config.verifier_function", "list")
  local weights, weighed = t:get("rl_config.verifier_weight", "list")
  if #names ~= #weights or #names == 0 then
    errors.usage("%s must have one weight for each verifier, of which there must be some: it has "
      .. "%d, for %d", weighed.where, #weights, #names)
  end
  local terms, known = {}, require("rille.rewards").names()
  for i, name in ipairs(names) do
    local _, problem = option_values.convert({ type = "string", choices = known }, name)
    if problem and not t.flagged.reward then
      errors.usage("%s: there is no verifier %s%s", listed.where, name, suggest(name, known))
    end
    local weight = yaml.number(weights[i])
      or errors.usage("%s must hold numbers, not %s", weighed.where, weights[i])
    terms[i] = #names == 1 and weight == 1 and name or option_values.show(weight) .. "*" .. name
  end
  t:set("reward", table.concat(terms, " + "), listed, weighed, switch)
end

--- Where the filter's size and metric are the whole step's and the whole reward's, they are left
--- to follow those, and so follow a flag that changes them.
---@param t rille.mindspeed.Translation
local function filter(t)
  local names, is_listed = t:get("rl_config.verifier_function", "list"), false
  local metric, entry = t:get("rl_config.filter_groups_metric", "string")
  for _, name in ipairs(names) do
    is_listed = is_listed or name == metric
  end
  if not is_listed then
    errors.usage("%s is %s, which verifier_function does not list", entry.where, metric)
  elseif #names == 1 then
    t:accept(entry, "is the whole reward")
  end
  local size, sized = t:get("rl_config.filter_groups_train_batch_size", "integer")
  if size == t:get("actor_config.global_batch_size", "integer") then
    t:accept(sized, "is as many as --prompts-per-step")
  end
end

---@param t rille.mindspeed.Translation
local function dapo_parts(t)
  if t.trainer ~= "dapo" then
    for _, key in ipairs({ "clip_higher_enable", "filter_groups_enable" }) do
      if is_on(t, key) then
        t:warn(t:entry("rl_config." .. key) --[[@as table]], "has no effect outside ray_dapo")
      end
    end
    return t:drop(RL, [[token_level_loss clip_higher_enable clip_ratio_low clip_ratio_high
      filter_groups_enable filter_groups_metric filter_groups_max_batches
      filter_groups_train_batch_size]], "MindSpeed-RL reads it only in the stage ray_dapo")
  elseif is_on(t, "clip_higher_enable") then
    t:set("clip_range", t:get("rl_config.clip_ratio_low", "number"))
    t:drop(RL, "clip_ratio", "clip_ratio_low and clip_ratio_high take its place")
  else
    t:drop(RL, "clip_ratio_low", "its feature is switched off")
  end
  if is_on(t, "filter_groups_enable") then
    filter(t)
  end
end

---@param t rille.mindspeed.Translation
local function lengths(t)
  local new_tokens = t:get(SAMPLING .. ".max_tokens", "integer")
  local limit, entry = t:get("rl_config.rollout_max_tokens", "integer")
  if not is_on(t, "overlong_buffer_enable") then
    t:drop(RL, "rollout_max_tokens", "its feature is switched off")
  elseif limit ~= new_tokens then
    errors.usage("%s is %d, but must equal sampling_config.max_tokens, %d", entry.where, limit,
      new_tokens)
  else
    t:accept(entry, "is --max-new-tokens")
  end
  limit, entry = t:get("generate_config.max_model_len", "integer")
  if limit < new_tokens + t:get("rl_config.max_prompt_length", "integer")
    and not t.flagged.max_new_tokens then
    t:warn(entry, "is %d, but here a long prompt too gets its %d new tokens", limit, new_tokens)
  end
  if not is_on(t, "use_dynamic_bsz") then
    t:drop(RL, "update_max_packing_token_size", "use_dynamic_bsz is off")
  end
end

---@param t rille.mindspeed.Translation
local function sampling(t)
  local top_k, entry = t:get(SAMPLING .. ".top_k", "integer")
  if top_k == -1 then
    t:set("top_k", 0, entry)
  end
  for _, key in ipairs({ "max_tokens", "temperature", "top_k" }) do
    local value, source = t:get(SAMPLING .. "." .. key, "number")
    if not source.place and t.config.has_section[SAMPLING] then
      t:warn(source, "holds: %s", option_values.show(value))
    end
  end
end

--- The critic has a learning rate of its own, and the policy's other settings.
---@param t rille.mindspeed.Translation
local function critic(t)
  if t.trainer ~= "ppo" then
    return
  elseif not (t:entry("critic_config.lr") or t.flagged.critic_lr) then
    errors.usage("%s: critic_config needs lr, for which MindSpeed-RL has no default", t.config.path)
  end
  for key in ([[lr_decay_style min_lr lr_warmup_fraction weight_decay clip_grad adam_beta1
    adam_beta2 adam_eps]]):gmatch("%S+") do
    local kind = key == "lr_decay_style" and "string" or "number"
    local value, entry = t:get("critic_config." .. key, kind)
    local policy_value, policy_entry = t:get("actor_config." .. key, kind)
    if (value or 0) ~= (policy_value or 0) then
      t:warn(entry or policy_entry, "differs between the critic and the actor; both get the "
        .. "actor's")
    end
    if entry and entry.section == "critic_config" then
      t:drop("critic_config", key, "the critic's optimiser is set as the actor's is, but for lr")
    end
  end
end

---@param t rille.mindspeed.Translation
local function unsupported(t)
  local has_images, entry = t:get("rl_config.is_multimodal", "boolean")
  if has_images then
    t:accept(entry, "follows from the model and the data")
  end
  for _, name in ipairs({ "rl_config.integrated_mode_config.ref_model_load_path",
    t.config.has_section.ref_config and "ref_config.load" or nil }) do
    local path, source = t:get(name, "string")
    if path and path ~= t:get("actor_config.load", "string") then
      t:warn(source, "is not used: the reference is the model that the run begins from")
    end
  end
  for _, key in ipairs({ "use_wandb", "use_swanlab" }) do
    if is_on(t, key) then
      t:warn(t:entry("rl_config." .. key) --[[@as table]], "sends nothing; use_tensorboard works")
    end
  end
end

--- What `known_as` cannot say of the trainers that sample: keys that depend on one another.
---@type fun(t: rille.mindspeed.Translation)[]
return { unsupported, advantages, kl, reward, dapo_parts, lengths, sampling, critic }
