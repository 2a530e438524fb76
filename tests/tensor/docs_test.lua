local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_the_examples_print_what_the_page_says()
  local blocks, promised = {}, {}
  for block in support.read("docs/tensors.md"):gmatch("```lua\n(.-)```") do
    blocks[#blocks + 1] = block
  end
  local script = table.concat(blocks)
  for line in script:gmatch("%-%-> ([^\n]*\n)") do
    promised[#promised + 1] = line
  end
  lu.assertTrue(#promised > 0)
  local output = support.succeed({ support.temp_file(".lua", script) })
  lu.assertEquals(output:gsub("\t", " "), table.concat(promised))
end

return T
