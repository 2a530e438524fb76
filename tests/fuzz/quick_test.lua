-- The first cases of each target, and the fuzzer's own checks. `make fuzz` goes on for minutes.
local errors = require("rille.errors")
local fs = require("rille.fs")
local fuzzer = require("tests.fuzz.fuzzer")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function run(target, cases)
  return fuzzer.run(target, { seed = 1, cases = cases, folder = support.temp_path() })
end

for _, file in ipairs(fs.list("tests/fuzz/targets")) do
  local name = file:match("^(.*)%.lua$")
  T["test_" .. name] = function()
    local target = require("tests.fuzz.targets." .. name)
    local result = run(target, target.quick_cases or 300)
    lu.assertEquals(result.findings, {})
    lu.assertTrue(result.accepted > 0, "no input was accepted")
  end
end

local function finding_of(read)
  return select(3, fuzzer.try({ read = read }, ""))
end

function T.test_only_a_clear_failure_is_no_finding()
  lu.assertNil(finding_of(function() errors.fail("a file is damaged") end))
  lu.assertStrContains(finding_of(function(input) return input + {} end), "attempt to")
  lu.assertStrContains(finding_of(function()
    errors.fail("a file: %s", select(2, pcall(string.unpack, "i4", "")))
  end), "bad argument")
end

function T.test_a_seed_gives_the_same_cases()
  local function cases()
    local inputs = {}
    run({ seeds = function() return { "one 1", "two 22" } end,
      read = function(input) inputs[#inputs + 1] = input end }, 50)
    return inputs
  end
  lu.assertEquals(cases(), cases())
end

return T
