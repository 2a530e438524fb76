-- The KL term's reference is the model that the run began with.
local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local FLAGS = { "--steps", 4, "--lr-schedule", "constant", "--kl-coef", 0.5 }

local function launch(out, environment, ...)
  local arguments = training.arguments(out, table.unpack(FLAGS))
  table.move({ ... }, 1, select("#", ...), #arguments + 1, arguments)
  return support.rille(arguments, environment)
end

local function assert_as_unbroken(out, result)
  lu.assertEquals(result.code, 0, result.stderr)
  local expected, metrics = training.train(table.unpack(FLAGS))
  lu.assertTrue(metrics[3].kl > 0)
  runs.assert_same(out, expected)
  lu.assertTrue(training.result(out) == training.result(expected), "the weights differ")
end

-- Makes a folder the newest commit of owner/tiny in a cache, with no hub behind it.
local function publish(environment, folder, digit)
  local cache = environment.HF_HUB_CACHE .. "/models--owner--tiny"
  fs.make_folder(cache .. "/snapshots")
  fs.make_folder(cache .. "/refs")
  fs.rename(folder, cache .. "/snapshots/" .. digit:rep(40))
  fs.write(cache .. "/refs/main", digit:rep(40))
end

local function new_cache()
  return { HF_HUB_CACHE = support.temp_path(), HF_HUB_OFFLINE = 1 }
end

function T.test_a_resumed_run_keeps_its_reference_when_main_moves()
  local out, environment = support.temp_path(), new_cache()
  publish(environment, training.variant("llama"), "a")
  launch(out, environment, "--model", "owner/tiny", "--steps", 2)
  publish(environment, training.variant("qwen3"), "b")
  assert_as_unbroken(out, launch(out, environment, "--model", "owner/tiny", "--resume"))
end

function T.test_a_folder_that_was_overwritten_is_refused_and_a_copy_serves()
  local out, folder = support.temp_path(), training.variant("llama")
  launch(out, nil, "--model", folder, "--steps", 2)
  fs.write(folder .. "/model.safetensors", training.result(out))
  local result = launch(out, nil, "--model", folder, "--resume")
  lu.assertEquals(result.code, 1)
  lu.assertStrContains(result.stderr, "no longer has the weights that this run began with")
  assert_as_unbroken(out, launch(out, nil, "--resume"))
end

function T.test_kl_coef_can_be_set_in_mid_run()
  local function setting(value)
    return training.patch(([[hooks:replace("run.step_end", function(metrics)
      hooks.run:log("has_reference", hooks.run.models.reference ~= nil)
      if metrics.step == 2 then hooks.run:set("kl_coef", %s) end
    end)]]):format(value))
  end
  local _, late = training.train("--steps", 4, "--feature", setting(0.5))
  local _, early = training.train("--steps", 4, "--feature", setting(0.5), "--kl-coef", 1e-30)
  lu.assertEquals({ late[2].kl, late[2].has_reference }, { rille.json.null, false })
  lu.assertTrue(late[3].kl > 0)
  lu.assertEquals({ late[3].kl, late[4].loss }, { early[3].kl, early[4].loss })
end

function T.test_an_unsupported_architecture_is_refused_before_its_weights_are_sought()
  local environment = new_cache()
  publish(environment, training.variant("llama", function(config, folder)
    config.model_type = "mamba"
    os.remove(folder .. "/model.safetensors")
  end), "a")
  local result = launch(support.temp_path(), environment, "--model", "owner/tiny")
  lu.assertEquals(result.code, 1)
  lu.assertStrContains(result.stderr,
    'model_type is "mamba"; the supported architectures are ')
end

return T
