--- The library. Its fields load on first use, which keeps the start fast.
---@class rille
---@field command fun(spec: rille.CommandSpec): table<string, any>, rille.Command Reads the command
--- line and the recipe, checks the options and applies the features.
---@field errors rille.errors
---@field feature fun(declaration: rille.FeatureDeclaration): rille.Feature Declares a feature.
---@field fs rille.fs
---@field hooks rille.hooks
---@field json rille.json
---@field random rille.random
---@field run fun(spec: rille.CommandSpec): rille.Run As `command`, and opens the run's folder.
---@field yaml rille.yaml
local M = { version = "0.1.0" }

--- Where each field comes from: a module, and the key in it if the field is not the whole module.
---@type table<string, string[]>
local SOURCES = {
  command = { "rille.run.command", "start" },
  errors = { "rille.errors" },
  feature = { "rille.run.feature", "declare" },
  fs = { "rille.fs" },
  hooks = { "rille.hooks" },
  json = { "rille.json" },
  random = { "rille.random" },
  run = { "rille.run", "open" },
  yaml = { "rille.yaml" },
}

--- The run under way, if there is one.
---@return rille.Run?
function M.current_run()
  return M.hooks.run
end

return setmetatable(M, {
  __index = function(_, name)
    local source = SOURCES[name]
    if source then
      local module = require(source[1])
      M[name] = source[2] and module[source[2]] or module
    end
    return rawget(M, name)
  end,
  -- Lists the fields that are not loaded yet too, for completion.
  __pairs = function()
    for name in pairs(SOURCES) do
      local _ = M[name]
    end
    return next, M, nil
  end,
})
