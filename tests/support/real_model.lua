-- Gives the folder of the real model that tests use, downloading it if need be. Skips the test if
-- it cannot be had.
local hub = require("rille.hub")
local lu = require("luaunit")

local NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
local is_found, result

return function()
  if is_found == nil then
    is_found, result = pcall(hub.resolve, NAME)
  end
  if not is_found and not require("rille.errors").is_failure(result) then
    error(result, 0)
  end
  lu.skipIf(not is_found, tostring(result))
  return result
end
