local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function gaps(metrics)
  local list = {}
  for i, line in ipairs(metrics) do
    list[i] = line.logprob_gap == json.null and "reused" or line.logprob_gap
  end
  return list
end

-- Trains with reuse and without, which must give the same weights. Gives the first run's metrics.
local function assert_same_weights(...)
  local out, metrics = training.train("--steps", 3, "--reuse-rollout", ...)
  local plain, plain_metrics = training.train("--steps", 3, ...)
  lu.assertTrue(training.result(out) == training.result(plain), "the weights differ")
  support.succeed({ "compare", out, plain })
  return metrics, plain_metrics
end

function T.test_the_weights_are_the_same_bits_in_each_family()
  for _, family in ipairs(training.FAMILIES) do
    local metrics, plain = assert_same_weights("--model", training.folder(family))
    lu.assertEquals(gaps(metrics), { 0, "reused", "reused" })
    lu.assertEquals(gaps(plain), { 0, 0, 0 })
  end
end

function T.test_with_every_loss_term_and_further_updates()
  local metrics = assert_same_weights("--kl-coef", 0.1, "--entropy-coef", 0.01,
    "--temperature", 0.8, "--updates-per-rollout", 2, "--micro-batch-tokens", 60)
  lu.assertEquals(gaps(metrics), { 0, "reused", "reused" })
end

function T.test_however_sampling_was_batched()
  for _, flags in ipairs({
    { "--max-batch", 3, "--prefill-tokens", 7 },
    { "--prefix-cache", "--mixed-precision", "--system-prompt", ("Be brief. "):rep(6) },
  }) do
    lu.assertEquals(gaps(assert_same_weights(table.unpack(flags))), { 0, "reused", "reused" })
  end
end

function T.test_with_tokens_from_an_environment()
  assert_same_weights("--stop", "e", "--max-new-tokens", 40, "--feature", training.patch([[
    hooks:replace("rl.turn", function(sample) return not sample.mask and { 5, 6, 7 } or nil end)]]))
end

function T.test_training_then_runs_no_forward_matmul_but_the_heads()
  local metrics, plain = assert_same_weights("--feature", training.patch([[
    local linear
    for _, op in ipairs(require("rille.host.ops")) do
      linear = op.name == "linear" and op.run or linear
    end
    hooks:replace("op.linear", function(x, weight, ...)
      local run = hooks.run
      if run.metrics.prepare_seconds and weight ~= run.models.policy.head then
        run:log("matmuls", (run.metrics.matmuls or 0) + 1)
      end
      return linear(x, weight, ...)
    end)]]))
  lu.assertEquals({ metrics[2].matmuls, plain[2].matmuls }, { nil, 14 })
end

function T.test_what_does_not_fit_the_budget_is_computed_again()
  local out, metrics = training.train("--steps", 3, "--reuse-rollout", "--reuse-mb", 0.01)
  lu.assertEquals(gaps(metrics), { 0, 0, 0 })
  lu.assertTrue(training.result(out) == training.result((training.train("--steps", 3))))
end

function T.test_the_gap_is_measured_now_and_then()
  local _, metrics = training.train("--steps", 5, "--reuse-rollout", "--reuse-check-every", 2)
  lu.assertEquals(gaps(metrics), { 0, "reused", 0, "reused", 0 })
end

function T.test_a_patch_that_parts_sampling_from_training_ends_reuse()
  local biased = training.patch([[
    hooks:wrap("engine.logits", function(inner, ...) return inner(...) * 1.1 end)]])
  local switch = support.temp_file(".lua", ([[
    return rille.feature({ name = "switch", patch = function(hooks)
      hooks:wrap("run.step_end", function(inner, metrics)
        if metrics.step == 2 then hooks.run:enable(%q) end
        return inner(metrics)
      end)
    end })]]):format(biased))
  local metrics = assert_same_weights("--steps", 4, "--feature", switch)
  lu.assertEquals({ gaps(metrics)[1], gaps(metrics)[2] }, { 0, "reused" })
  lu.assertTrue(metrics[3].logprob_gap > 0.01 and metrics[4].logprob_gap > 0.01)
end

-- Each does nothing to a log-prob in step 1, so the check of the gap cannot find it.
for name, patch in pairs({
  forces_the_last_token = [[hooks:wrap("rl.rollout", function(inner, prompts)
    local groups = inner(prompts)
    local ids = groups[1].samples[1].ids
    ids[#ids] = hooks.run.step > 1 and 2 or ids[#ids]
    return groups
  end)]],
  anneals_the_logits = [[hooks:wrap("engine.logits", function(inner, ...)
    return inner(...) * hooks.run.step
  end)]],
  anneals_the_logits_in_place = [[hooks:wrap("engine.sample", function(inner, logits, draw)
    logits:copy_from(logits * hooks.run.step)
    return inner(logits, draw)
  end)]],
  anneals_the_temperature = [[hooks:replace("rl.rollout", function(prompts)
    return hooks.run.models.policy:generate(prompts,
      { group_size = 4, max_new_tokens = 6, temperature = hooks.run.step })
  end)]],
  replaces_the_entropy = [[hooks:replace("model.score", function(model, hidden, batch, temperature)
    local logprobs, entropy = rille.nn.functional.token_logprobs(hidden, model.head, batch.targets,
      temperature, model.vocabulary)
    return logprobs, entropy * entropy
  end)]],
  runs_a_layer_twice = [[hooks:wrap("model.layer", function(inner, layer, x, batch)
    return inner(layer, hooks.run.step > 1 and layer.index == 2 and inner(layer, x, batch) or x,
      batch)
  end)]],
}) do
  T["test_with_a_patch_that_" .. name] = function()
    local flags = { "--entropy-coef", 0.1, "--steps", 2, "--feature", training.patch(patch) }
    local metrics, plain = assert_same_weights(table.unpack(flags))
    lu.assertEquals(gaps(metrics), gaps(plain))
  end
end

function T.test_a_change_to_a_patchs_option_or_to_the_rest_of_its_file_is_checked_at_once()
  for _, change in ipairs({ "run:set('scale', 2)", "run:reload('scaled')" }) do
    local path = support.temp_path(".lua")
    local function write(extra)
      return runs.feature("scaled", ([[options = { scale = { default = 1 } },
        patch = function(hooks, config)
          local function factor() return rille.autograd.is_enabled() and 1 or config.scale * %d end
          hooks:wrap("model.layer", function(inner, ...) return inner(...) * factor() end)
        end]]):format(extra), path)
    end
    local operator = runs.feature("operator", runs.before("run.between",
      ("if run.step == 2 then rille.fs.write(%q, %q) %s end"):format(path, support.read(write(2)),
        change)))
    local _, metrics = training.train("--steps", 3, "--reuse-rollout", "--feature", write(1),
      "--feature", operator)
    lu.assertEquals(gaps(metrics)[2], "reused")
    lu.assertTrue(gaps(metrics)[3] ~= "reused" and gaps(metrics)[3] > 0.01, change)
  end
end

function T.test_a_resumed_run_reuses_in_the_same_steps()
  local flags = { "--reuse-rollout", "--lr-schedule", "constant" }
  local out = training.train("--steps", 2, table.unpack(flags))
  support.succeed(training.arguments(out, "--resume", "--steps", 4, table.unpack(flags)))
  runs.assert_same(out, (training.train("--steps", 4, table.unpack(flags))))
end

return T
