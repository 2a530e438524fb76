--- The library. Its fields load on first use, which keeps the start fast.
---@class rille
---@field errors rille.errors
---@field fs rille.fs
---@field hooks rille.hooks
---@field json rille.json
---@field random rille.random
local M = {}

--- Where each field comes from: a module, and the key in it if the field is not the whole module.
---@type table<string, string[]>
local SOURCES = {
  errors = { "rille.errors" },
  fs = { "rille.fs" },
  hooks = { "rille.hooks" },
  json = { "rille.json" },
  random = { "rille.random" },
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
