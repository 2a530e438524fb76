-- Deleting a feature's file removes it whole.
local feature_files = require("rille.run.feature")
local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

-- It reaches the rules of LoRA, recomputation, the layout and the workers.
local CONFIG = [[
megatron_training: {stage: ray_grpo, train_iters: 1, lr: 0.1, global_batch_size: 1, load: M,
  data_path: D, lora_target_modules: [linear_fc1], recompute_granularity: full,
  tensor_model_parallel_size: 2}
rl_config: {n_samples_per_prompt: 2, use_integrated_worker: false, reward_resource: {num_npus: 1}}
]]

function T.test_each_shipped_feature_can_be_deleted()
  local home, config = support.temp_path(), support.temp_file(".yaml", CONFIG)
  fs.make_folder(home)
  assert(os.execute(("cp -r features lua pipelines %s"):format(support.quote(home))))
  local environment = { RILLE_HOME = home }
  for _, feature in ipairs(feature_files.discover()) do
    local path = home .. feature.path:match("/features/[^/]*/[^/]*$")
    assert(os.remove(path))
    lu.assertNotStrContains(support.succeed({ "grpo", "--help" }, environment),
      ("Feature %s:"):format(feature.name))
    local result = support.rille({ "run", config, "--ranks", 2, "--dry-run" }, environment)
    if result.code == 0 then
      for _, option in ipairs(feature.declared_options) do
        lu.assertNotStrContains(result.stdout, ("-> %s:"):format(option.name))
      end
    else
      lu.assertStrContains(result.stderr, ("requires %s,"):format(feature.name))
    end
    fs.write(path, feature.source)
  end
end

return T
