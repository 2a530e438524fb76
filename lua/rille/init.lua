--- The library. Its fields load on first use, which keeps the start fast.
---@class rille: rille.tensor
---@field autograd rille.autograd
---@field breakpoint fun() Opens the REPL here, where it can read and write the caller's locals.
---@field comm rille.comm
---@field data rille.data
---@field device rille.device
---@field dock rille.dock
---@field load fun(name: string, options?: rille.LoadOptions): rille.Model Loads a model from a
--- folder or the hub.
---@field nn rille.nn
---@field no_grad fun(action?: function, ...): ... Calls `action` with autograd off.
---@field optim rille.optim
---@field rewards rille.rewards
---@field safetensors rille.safetensors
---@field command fun(spec: rille.CommandSpec): table<string, any>, rille.Command Reads the command
--- line and the recipe, checks the options and applies the features.
---@field errors rille.errors
---@field feature fun(declaration: rille.FeatureDeclaration): rille.Feature Declares a feature.
---@field fs rille.fs
---@field hooks rille.hooks
---@field json rille.json
---@field random rille.random
---@field run fun(spec: rille.CommandSpec): rille.Run As `command`, and opens the run's folder.
---@field tools rille.tools
---@field yaml rille.yaml
local M = { version = "0.1.0" }

--- Where each field comes from: a module, and the key in it if the field is not the whole module.
---@type table<string, string[]>
local SOURCES = {
  autograd = { "rille.autograd" },
  breakpoint = { "rille.repl.debugger", "breakpoint" },
  comm = { "rille.comm" },
  command = { "rille.run.command", "start" },
  data = { "rille.data" },
  device = { "rille.device" },
  dock = { "rille.dock" },
  errors = { "rille.errors" },
  feature = { "rille.run.feature", "declare" },
  fs = { "rille.fs" },
  hooks = { "rille.hooks" },
  json = { "rille.json" },
  load = { "rille.models", "load" },
  nn = { "rille.nn" },
  no_grad = { "rille.autograd", "no_grad" },
  optim = { "rille.optim" },
  random = { "rille.random" },
  rewards = { "rille.rewards" },
  run = { "rille.run", "open" },
  safetensors = { "rille.safetensors" },
  tools = { "rille.tools" },
  yaml = { "rille.yaml" },
}
for _, name in ipairs({ "allclose", "arange", "cat", "empty", "empty_like", "eye", "full",
  "is_tensor", "ones", "ones_like", "rand", "randn", "scope", "stack", "tensor", "where", "zeros",
  "zeros_like" }) do
  SOURCES[name] = { "rille.tensor", name }
end

for old, new in pairs(require("rille.renamed")) do
  package.preload[old] = function() return (require(new)) end
end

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
