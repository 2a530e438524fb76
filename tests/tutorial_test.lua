local follow = require("tests.support.tutorial")
local fs = require("rille.fs")
local T = {}

function T.test_the_tutorial_on_a_tiny_model()
  follow(fs.absolute("tests/fixtures/models/llama"))
end

return T
