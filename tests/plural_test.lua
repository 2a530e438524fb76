local lu = require("luaunit")
local plural = require("rille.plural")
local T = {}

function T.test_only_one_is_singular()
  lu.assertEquals({ plural(0, "step"), plural(1, "step"), plural(1.0, "step"), plural(11, "step") },
    { "0 steps", "1 step", "1 step", "11 steps" })
  lu.assertEquals({ plural(1, "row is", "rows are"), plural(2, "row is", "rows are") },
    { "1 row is", "2 rows are" })
  lu.assertEquals({ plural("1", "epoch"), plural("0.2", "epoch") }, { "1 epoch", "0.2 epochs" })
end

return T
