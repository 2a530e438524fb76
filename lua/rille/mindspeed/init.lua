local errors = require("rille.errors")
local settings = require("rille.options.settings")

--- Tells MindSpeed-RL's files from rille's recipes, and from one another.
---@class rille.mindspeed
local M = {}

local function has_any(node, names)
  for _, entry in ipairs(node and node.entries or {}) do
    if (" " .. names .. " "):find(" " .. entry.key:gsub("-", "_") .. " ", 1, true) then
      return entry
    end
  end
end

--- The recipe that a file of MindSpeed-RL's stands for; nil for any other file.
---@param path string
---@param root rille.YamlNode
---@param flags string[] The rest of the command line.
---@return rille.Recipe?
function M.recipe(path, root, flags)
  local first, tools = (root.entries or {})[1], has_any(root, "tools")
  if has_any(root, "pipeline") then
    return nil
  elseif has_any(root, "defaults megatron_training actor_config rl_config generate_config") then
    return require("rille.mindspeed.import")(path, root, flags)
  elseif has_any(root, "handler_name output_prefix") then
    return settings.recipe(path, "preprocess", root)
  elseif has_any(first and first.value, "num_layers hidden_size") then
    errors.usage("%s describes the model %s for MindSpeed-RL; run a config whose defaults include "
      .. "it. rille itself reads a model's config.json", path, first.key)
  elseif has_any(tools and (tools.value.items or {})[1], "class_name") then
    errors.usage("%s describes tools; give it to a trainer as --tools, or run a config whose "
      .. "tool_config_path names it", path)
  elseif has_any(root, "env_vars") then
    errors.usage("%s holds environment variables; give it as --runtime-env-path", path)
  end
end

return M
