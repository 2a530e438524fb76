local lu = require("luaunit")
local renamed = require("rille.renamed")
local T = {}

function T.test_an_old_name_gives_the_very_module_that_the_new_one_gives()
  for old, new in pairs(renamed) do
    lu.assertNil(package.searchpath(old, package.path), old)
    lu.assertTrue(require(old) == require(new), old)
  end
  lu.assertIsFunction(require("rille.parallel.moves").whole)
  lu.assertIsFunction(require("rille.parallel.fp8").encode)
end

return T
