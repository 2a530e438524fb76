local follow = require("tests.support.tutorial")
local real_model = require("tests.support.real_model")
local T = {}

function T.test_the_tutorial_on_its_own_model()
  follow(real_model())
end

return T
