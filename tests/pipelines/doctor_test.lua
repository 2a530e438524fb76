local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_devices_lists_the_cpu_as_the_library_sees_it()
  lu.assertStrMatches(support.succeed({ "devices" }),
    ("cpu  .*%s, %%d+ threads?, [%%d.]+ %%uiB\n.*"):format(rille.device.instruction_sets()[1]))
end

function T.test_passes_here_and_shows_no_secret()
  local cache = support.temp_path()
  rille.fs.make_folder(cache .. "/models--a--b")
  local text = support.succeed({ "doctor" },
    { HF_HUB_CACHE = cache, HF_TOKEN = "secret", HF_ENDPOINT = "http://me:secret@127.0.0.1:9" })
  lu.assertStrContains(text, "ok    device cpu        a linear layer and its gradient are exact")
  lu.assertStrContains(text, "iB free, models: 1\n")
  lu.assertStrContains(text, "with a token")
  lu.assertNotStrContains(text, "secret")
end

function T.test_says_what_to_do_and_goes_on_after_a_failure()
  local result = support.rille({ "doctor" },
    { HF_HUB_CACHE = support.temp_file("", "") .. "/hub", HF_ENDPOINT = "hub.example" })
  lu.assertEquals({ result.code, result.stderr }, { 1, "rille: 1 of the checks failed\n" })
  lu.assertStrMatches(result.stdout,
    ".*FAIL  hub +HF_ENDPOINT must.*warn  model cache.*set HF_HOME.*ok    device cpu.*")
end

function T.test_a_wrong_kernel_fails()
  local script = support.temp_file(".lua", [[
    rille.hooks.apply("fault", function(hooks)
      hooks:wrap("op.linear", function(inner, ...) return inner(...) + 0.5 end)
    end)
    dofile("pipelines/doctor.lua")]])
  lu.assertStrContains(support.rille({ script }).stdout, "FAIL  device cpu        1850 numbers")
end

return T
