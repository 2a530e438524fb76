local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local function walked(...)
  local out = support.temp_path()
  support.succeed(runs.walk(out, ...))
  return out
end

local function parting(a, b)
  local result = support.rille({ "compare", a, b })
  lu.assertEquals({ result.code, result.stderr }, { 1, "" })
  return result.stdout
end

local function changed(hook, body)
  return walked("--feature", runs.feature("changer", runs.before(hook, body)))
end

function T.test_runs_are_equal_in_the_steps_and_fields_that_both_have()
  local longer = changed("run.step_end", 'run:log("extra", 1)')
  lu.assertStrContains(support.succeed({ "compare", walked("--steps", "4"), longer }),
    "they are equal in the metrics and samples of 4 steps\n")
end

function T.test_names_the_first_step_and_what_differs_in_it()
  local plain = walked()
  local text = parting(plain, changed("run.between", 'if run.step == 3 then run:set("lr", 2) end'))
  lu.assertStrMatches(text, ".*they part at step 4\n  metric reward: [%d.]+ | [%d.]+\nfor the.*")
  text = parting(plain, changed("run.step_begin",
    'if ... == 5 then run:log_sample({ text = "\\27]0;x\\u{9b}" }) end'))
  lu.assertStrContains(text, "they part at step 5\n  sample 1 text: ")
  lu.assertNil(text:find("\27") or text:find("\u{9b}"))
  text = parting(plain, changed("run.step_end", "if run.step == 2 then run:log_sample({}) end"))
  lu.assertStrContains(text, "they part at step 2\n  sample 3: only in B\n")
end

function T.test_final_weights_count()
  local folders = { walked(), walked() }
  for i, folder in ipairs(folders) do
    rille.safetensors.write(folder .. "/model/model.safetensors",
      { { name = "w", tensor = rille.tensor({ 1, 2, i / 2 }) } })
  end
  lu.assertStrContains(parting(table.unpack(folders)), "w: 1 of 3 elements differ, by up to 0.5")
end

function T.test_refuses_what_it_cannot_compare()
  local out = walked("--steps", "0")
  support.refuse({ "compare", out }, 2, "B")
  support.refuse({ "compare", out, out .. "/absent" }, 1, "absent is no folder")
  support.refuse({ "compare", out, out }, 1, "no step in common")
end

return T
