local errors = require("rille.errors")
local file_rules = require("rille.mindspeed.file_rules")
local layout_rule = require("rille.mindspeed.layout_rule")
local rl_rules = require("rille.mindspeed.rl_rules")

--- Keys for which MindSpeed-RL has no default, and the options that may stand in for each.
local REQUIRED = { { "train_iters", "steps", "epochs" }, { "lr", "lr" },
  { "global_batch_size", "prompts_per_step", "batch_size" } }

---@param t rille.mindspeed.Translation
local function training(t)
  for _, names in ipairs(REQUIRED) do
    if not (t:entry("actor_config." .. names[1]) or t.flagged[names[2]] or t.flagged[names[3]]) then
      errors.usage("%s: megatron_training needs %s, for which MindSpeed-RL has no default",
        t.config.path, names[1])
    end
  end
  t:accept(t:entry("actor_config.stage"), "is rille " .. t.trainer)
  local optimizer, entry = t:get("actor_config.optimizer", "string")
  if optimizer ~= "adam" then
    errors.usage("%s is %s, but rille has only adam", entry.where, optimizer)
  end
  t:accept(entry, "is AdamW")
  local skips, switch = t:get("actor_config.skip_train", "boolean")
  if skips then
    errors.usage("%s is true; to measure a model without training, use rille eval", switch.where)
  end
  for _, key in ipairs({ "attention_dropout", "hidden_dropout" }) do
    local share, source = t:get("actor_config." .. key, "number")
    if share ~= 0 then
      t:warn(source, "is %g, but rille has no dropout", share)
    end
  end
end

--- Settles all that `known_as` cannot say, with the features' own rules. It runs first, and what it
--- settles stays so.
---@param t rille.mindspeed.Translation
return function(t)
  for _, rule in ipairs({ training, file_rules.model, file_rules.second_model, file_rules.folder,
    file_rules.data, table.unpack(t.trainer == "dpo" and {} or rl_rules) }) do
    rule(t)
  end
  for _, option in ipairs(t.schema.list) do
    local feature = option.feature
    if feature and feature.key == option.name and (feature.translate or {}).mindspeed then
      feature.translate.mindspeed(t)
    end
  end
  layout_rule(t)
end
