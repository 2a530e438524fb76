local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local real_model = require("tests.support.real_model")
local T = {}

function T.test_a_real_model_comes_whole()
  local folder = real_model()
  lu.assertEquals(json.read(folder .. "/config.json").model_type, "llama")
  lu.assertEquals(fs.size(folder .. "/model.safetensors"), 269060552)
  lu.assertFalse(fs.exists(folder .. "/README.md"))
end

return T
