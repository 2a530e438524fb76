local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function file(text)
  return support.temp_file(".yaml", text)
end

function T.test_values_are_set_as_typed_before_the_device_loads_and_reach_children()
  local script = support.temp_file(".lua", [[
    rille.command({ check = function()
      print(os.getenv("A"), package.loaded["rille.host.device"], io.popen("echo $B,$C,$D"):read())
    end })]])
  local path = file('\u{FEFF}env_vars:\r\n  A: 007\r\n  B: "x y"\r\n  C: true\r\n  D: ""\r\n')
  lu.assertEquals(support.succeed({ script, "--runtime-env-path", path }, { A = "old", D = "old" }),
    "007\tnil\tx y,true,\n")
end

function T.test_a_bad_file_is_refused_by_line()
  for text, message in pairs({
    ["env_vars: {A: 1}\nworking_dir: ./"] = ":2: only env_vars is read here, not working_dir",
    ["env_vars:\n  A: [1]"] = ":2: A needs one value",
    ["env_vars:\n  A:"] = ":2: A needs one value",
    ["env_vars:\n  A=B: 1"] = ":2: a variable's name",
    ["env_vars: [A]"] = " must hold env_vars",
  }) do
    local path = file(text)
    support.refuse(runs.walk(support.temp_path(), "--runtime-env-path", path), 1,
      "rille: " .. path .. message)
  end
  support.refuse(runs.walk(support.temp_path(), "--runtime-env"), 2, "needs --runtime-env-path")
end

function T.test_cannot_change_in_mid_run_and_changes_no_weight()
  local changer = runs.feature("changer", runs.before("run.step_begin",
    'run:disable("runtime-env") run:set("runtime_env_path", "other.yaml")'))
  local out, _, messages = training.train("--feature", changer, "--runtime-env-path",
    file("env_vars: {LD_LIBRARY_PATH: /nowhere}"))
  lu.assertStrContains(messages, "the feature runtime-env cannot change in mid-run")
  lu.assertStrContains(messages, "the option runtime_env_path cannot change in mid-run")
  lu.assertStrContains(messages, ":1: LD_LIBRARY_PATH is read as rille starts")
  lu.assertTrue(training.result(out) == training.result(training.train()))
end

return T
