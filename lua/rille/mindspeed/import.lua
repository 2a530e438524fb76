local Config = require("rille.mindspeed.config")
local Translation = require("rille.mindspeed.translation")
local apply_rules = require("rille.mindspeed.rules")
local errors = require("rille.errors")
local file_rules = require("rille.mindspeed.file_rules")
local json = require("rille.json")
local option_values = require("rille.options.values")
local report = require("rille.mindspeed.report")
local settings = require("rille.options.settings")
local tables = require("rille.tables")
local terminal = require("rille.terminal")

local TRAINERS = { ray_grpo = "grpo", ray_dapo = "dapo", ray_ppo = "ppo", dpo = "dpo" }

---@param config rille.mindspeed.Config
local function trainer_of(config)
  local stages = json.keys(TRAINERS)
  local entry = config:find("actor_config", "stage")[1]
    or errors.usage("%s: megatron_training needs a stage: %s", config.path,
      table.concat(stages, ", "))
  local stage, problem =
    option_values.from_node({ type = "string", choices = stages, default = "" }, entry.node)
  return TRAINERS[stage] or errors.usage("%s %s", entry.where, problem)
end

--- Reads one of MindSpeed-RL's training configs as a recipe.
---@param path string
---@param root rille.YamlNode
---@param flags string[] The rest of the command line, which may make up for what cannot be read.
---@return rille.Recipe
return function(path, root, flags)
  local config = Config.read(path, root)
  local trainer = trainer_of(config)
  local latest ---@type rille.mindspeed.Translation

  local function layer(schema, is_first_look)
    local _, flagged = settings.resolve(schema, { settings.flags(flags) }, is_first_look)
    local translation = Translation.new(config, trainer, schema, flagged)
    if is_first_look then -- which is after the run's folder, and nothing else that a config gives
      file_rules.folder(translation)
    else
      apply_rules(translation)
      translation:map_declared()
      latest = translation
    end
    return translation.settings
  end

  local function explain(values, in_full)
    for _, warning in ipairs(latest.warnings) do
      terminal.warn(warning)
    end
    local lines, unused = in_full and report.used(latest, values) or {}, report.unused(latest)
    return tables.append(lines, unused)
  end

  return { path = path, pipeline = trainer, layer = layer, explain = explain }
end
