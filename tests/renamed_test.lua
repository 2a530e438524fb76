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

function T.test_a_function_that_has_moved_is_still_in_its_old_module()
  local inputs, rl_hooks = require("rille.rl.inputs"), require("rille.rl.hooks")
  local data_hooks, train_hooks = require("rille.data.hooks"), require("rille.train.hooks")
  for i, pair in ipairs({
    { inputs.model, require("rille.inputs").model },
    { inputs.reward, require("rille.rewards").for_command },
    { inputs.reward_options, require("rille.rewards.options").group },
    { rl_hooks.rows, data_hooks.rows }, { rl_hooks.prompt, data_hooks.prompt },
    { rl_hooks.reduce, train_hooks.reduce }, { rl_hooks.update, train_hooks.update },
    { require("rille.rl.update").optimizer, require("rille.train").optimizer },
    { require("rille.rl.checks").is_replaced, require("rille.train.checks").is_replaced },
    { require("rille.data.contains"), require("rille.tables").contains },
    { require("rille.run").poll, (require("rille.poll")) },
  }) do
    lu.assertTrue(pair[1] ~= nil and pair[1] == pair[2], "pair " .. i)
  end
  lu.assertEquals(require("rille.observe.machine").gibibytes(3 << 29), "1.5 GiB")
end

function T.test_a_mesh_still_takes_a_commands_options()
  local Mesh = require("rille.parallel.mesh")
  local options = { ranks = 8, tensor_parallel = 2, context_parallel = 2, expert_parallel = 1,
    rollout_pipeline_parallel = 4 }
  lu.assertEquals(Mesh.new(options, 8, 0).degrees,
    { data = 2, tensor = 2, context = 2, expert = 1, pipeline = 1 })
  lu.assertEquals(Mesh.new(options, 8, 0, "rollout_").degrees,
    { data = 1, tensor = 2, context = 1, expert = 1, pipeline = 4 })
  lu.assertTrue((Mesh.uses(options, "pipeline")))
  lu.assertEquals({ Mesh.uses(options, "expert") }, { false, "--expert-parallel is 1" })
  options.ranks = 4
  require("tests.support").raises("needs 8 ranks", Mesh.check, options)
end

function T.test_a_hub_still_takes_a_set_of_roles()
  local options = { rollout_workers = 2, worker_timeout = 9, worker_devices = {}, device = "cpu",
    dock_shards = 1 }
  local settings = { roles = { rollout = true }, counts = { rollout = 2 }, timeout = 9,
    devices = { "cpu" }, dock = { shards = 1 } }
  lu.assertEquals(require("rille.released").workers({ rollout = true }, options), settings)
  lu.assertIs(require("rille.released").workers(settings, options), settings)
end

return T
