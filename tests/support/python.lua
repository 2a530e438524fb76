-- Runs the Python of `make test-long` with some arguments, and gives its output.
local lu = require("luaunit")
local support = require("tests.support")

return function(...)
  local program = os.getenv("RILLE_TEST_PYTHON")
  lu.skipIf(not program, "RILLE_TEST_PYTHON is not set")
  local words = { program, ... }
  for i, word in ipairs(words) do
    words[i] = support.quote(word)
  end
  local pipe = assert(io.popen(table.concat(words, " ")))
  local output = pipe:read("a")
  lu.assertTrue(pipe:close())
  return output
end
