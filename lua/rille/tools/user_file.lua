--- Runs a user's Lua file, and gives what it returns. An error in it becomes one message.
local explain = require("rille.explain")
local fs = require("rille.fs")

---@param path string
---@return any
return function(path)
  local ok, result = xpcall(explain.compile(fs.read(path), path), explain.handler)
  if not ok then
    error(result)
  end
  return result
end
