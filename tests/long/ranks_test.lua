-- Runs on several ranks, with patches, scripts and features that one rank would not strain.
local fs = require("rille.fs")
local live = require("tests.support.live")
local lu = require("luaunit")
local ranks = require("tests.support.parallel")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function grpo(out, ...)
  return training.arguments(out, "--prompts-per-step", 3, "--lr", 1e-5, "--lr-schedule", "constant",
    ...)
end

-- Two ranks, with the flags `only_there` too, must give the metrics of one. Gives their folder.
local function assert_like_one_rank(arguments_of, only_there, ...)
  local flags = { ... }
  local alone = ranks.run(arguments_of, ...)
  table.move(only_there, 1, #only_there, #flags + 1, flags)
  local out, notes = ranks.run(arguments_of, "--ranks", 2, table.unpack(flags))
  ranks.assert_close_metrics(out, alone)
  return out, notes
end

function T.test_every_rank_sees_all_that_replacements_did_to_a_share()
  local patch = training.patch([[
    local run = hooks.run
    hooks:replace("rl.rollout", function(prompts)
      for i, group in ipairs(run.models.policy:generate(prompts, { group_size = 2,
        max_new_tokens = 4 })) do
        prompts[i].samples, prompts[i].level = group.samples, 3
        for _, sample in ipairs(group.samples) do
          sample.level, sample.notes, sample.stale = 3, {}, true
        end
      end
      return prompts
    end)
    hooks:replace("rl.reward", function(groups)
      for _, group in ipairs(groups) do
        group.bonus = 10
        for place, sample in ipairs(group.samples) do
          sample.reward, sample.notes[1], sample.stale = place, 100, nil
        end
      end
      return groups
    end)
    hooks:wrap("rl.select", function(inner, groups)
      local sum = 0
      for _, group in ipairs(groups) do
        for _, sample in ipairs(group.samples) do
          sum = sum + group.level + group.bonus + sample.level + sample.notes[1]
            + (sample.stale and 1000 or 0)
        end
      end
      run:log("sum", sum + (run.last_metrics and run.last_metrics.sum or 0))
      assert(run.step == 1 or run.last_metrics.sum == sum and #run.last_samples == 6)
      return inner(groups)
    end)
    hooks:replace("rl.evaluate", function(prompts, generate)
      local groups = generate(prompts)
      for _, sample in ipairs(require("rille.engine.forest").samples_of(groups)) do
        sample.reward = 7
      end
      return groups
    end)]])
  local out = ranks.run(grpo, "--ranks", 2, "--feature", patch, "--eval-data", "arithmetic",
    "--eval-limit", 3)
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "sum"), { 6 * 116, 12 * 116 })
  lu.assertEquals(runs.lines(out .. "/metrics.jsonl", "eval/reward"), { false, 7 })
end

function T.test_a_model_pass_over_one_ranks_share_gives_that_shares_results()
  assert_like_one_rank(grpo, {}, "--kl-coef", 0.1, "--feature", training.patch([[
    hooks:replace("rl.prepare", function(samples)
      return { ref_logprobs = rille.hooks.call("rl.model_pass", samples, "ref_logprobs") }
    end)]]))
end

function T.test_ranks_that_choose_differently_are_stopped_and_the_runs_streams_stay_alike()
  local function choosing(source)
    return training.patch(([[
      local run = hooks.run
      hooks:wrap("engine.finish", function(inner, ...) local _ = %s return inner(...) end)
      hooks:wrap("rl.select", function(inner, groups)
        table.remove(groups[1].samples, 1 + %s %% 4)
        table.remove(groups, 1 + %s %% 3)
        return inner(groups)
      end)]]):format(source, source, source))
  end
  ranks.run(grpo, "--ranks", 2, "--feature", choosing("run.random:bits()"))
  support.refuse(grpo(support.temp_path(), "--ranks", 2, "--feature", choosing("math.random(0)")),
    1, "rank 1 has other samples than rank 0", "run.random")
end

function T.test_patches_of_train_reduce_get_this_ranks_own_gradients()
  local DOUBLE = [[for _, parameter in ipairs(parameters) do
    parameter.grad = (2 * parameter.grad):contiguous():retain() %s end]]
  assert_like_one_rank(grpo, {}, "--feature", training.patch(([[
    hooks:wrap("train.reduce", function(inner, parameters) %s return inner(parameters) end)]])
    :format(DOUBLE:format(""))))
  local function replacement(sum)
    return training.patch(('hooks:replace("train.reduce", function(parameters) %s end)')
      :format(DOUBLE:format(sum)))
  end
  local summing = replacement("hooks.run.comm:all_reduce(parameter.grad)")
  assert_like_one_rank(grpo, {}, "--feature", summing)
  support.refuse(grpo(support.temp_path(), "--ranks", 2, "--feature", replacement("")), 1,
    "left rank 1 with other gradients")
  support.refuse(grpo(support.temp_path(), "--ranks", 2, "--feature", summing, "--shard-optimizer"),
    2, "wrapped, but not replaced")
end

function T.test_a_warning_of_any_rank_is_printed_once()
  local _, notes = ranks.run(grpo, "--ranks", 2, "--feature", training.patch([[
    hooks:wrap("rl.loss", function(inner, batch)
      require("rille.terminal").warn(hooks.run.comm.rank == 1 and "only here" or "elsewhere")
      hooks.run:warn("everywhere")
      return inner(batch)
    end)]]))
  lu.assertEquals(select(2, notes:gsub("warning: rank 1: only here", "")), 1, notes)
  lu.assertEquals(select(2, notes:gsub("everywhere", "")), 1, notes)
end

function T.test_a_resumed_run_begins_with_its_live_changes_on_every_rank()
  local witness = runs.feature("witness", runs.before("run.start",
    "assert(run.comm:gather_values(run.options.kl_coef)[run.comm.size] == 0.1)"))
  local changing = training.patch(([[
    hooks:wrap("run.start", function(inner)
      if hooks.run.step == 0 then hooks.run:set("kl_coef", 0.1) hooks.run:enable(%q) end
      return inner()
    end)]]):format(witness))
  local out = ranks.run(grpo, "--ranks", 2, "--feature", changing, "--steps", 1)
  lu.assertEquals(runs.lines(out .. "/changes.jsonl", "name"), { "kl_coef", "witness" })
  support.succeed({ "grpo", "--resume", "--out", out, "--steps", 2, "--ranks", 3,
    "--shard-parameters" })
  ranks.assert_close_metrics(out, (ranks.run(grpo, "--feature", changing)))
end

function T.test_with_sharded_weights_no_rank_borrows_once_sampling_has_begun()
  ranks.run(grpo, "--ranks", 2, "--shard-parameters", "--eval-data", "arithmetic", "--eval-limit",
    2, "--feature", runs.feature("witness", runs.before("engine.cache", [[
    for _, weight in ipairs(run.models.policy:parameters()) do
      assert(not require("rille.host.eviction").is_evicted(weight), weight.name)
    end]])))
end

function T.test_max_time_ends_a_step_that_only_another_rank_is_still_at_work_on()
  local endless = runs.feature("endless", [[patch = function(hooks)
    hooks:wrap("engine.finish", function(inner, ...)
      while hooks.run.step == 2 and hooks.run.comm.rank == 1 do
        require("rille.host.system").sleep(0.01)
        require("rille.run").poll()
      end
      return inner(...)
    end)
    hooks:wrap("run.error", function() io.stderr:write("taken for an error\n") end)
  end]])
  local out, notes = ranks.run(grpo, "--ranks", 2, "--max-time", 4, "--rank-timeout", 60,
    "--feature", endless)
  lu.assertStrContains(notes, "stopped (max-time) after step 1")
  lu.assertNotStrContains(notes, "taken for an error")
  lu.assertEquals(runs.checkpoints(out), { 1 })
end

function T.test_sharding_is_refused_without_what_sums_the_gradients()
  support.refuse(grpo(support.temp_path(), "--ranks", 2, "--shard-optimizer", "--no-data-parallel"),
    2, "it needs data-parallel")
  support.refuse(grpo(support.temp_path(), "--ranks", 2, "--shard-parameters",
    "--no-shard-optimizer"), 2, "it needs shard-optimizer")
end

function T.test_attached_code_samples_saves_and_loads_a_model_on_one_rank_of_a_sharded_run()
  local job <close> = live.paused_job(grpo("", "--steps", 100, "--ranks", 2, "--shard-parameters"))
  job:ask("step() generate('2 + 2?') run.origin:reference() step() save() step() stop()")
  job:succeed()
  lu.assertEquals(runs.checkpoints(job.out), { 2, 3 })
  ranks.assert_close_metrics(job.out, (ranks.run(grpo, "--steps", 3)))
end

function T.test_a_rank_that_is_killed_while_it_lends_to_a_save_leaves_the_checkpoint_before()
  local out, killing = support.temp_path(), training.patch([[
    local services = require("rille.ranks.meeting").services
    hooks:wrap("run.step_end", function(inner, metrics)
      if metrics.step == 2 and config.steps == 2 and hooks.run.comm.rank == 1 then
        function services.lend()
          os.execute("kill -KILL " .. require("rille.host.system").pid())
        end
      end
      return inner(metrics)
    end)]])
  local result = support.rille(grpo(out, "--ranks", 2, "--shard-optimizer", "--save-every", 1,
    "--feature", killing))
  lu.assertNotEquals(result.code, 0)
  lu.assertStrContains(result.stderr, "rank 1")
  lu.assertEquals(runs.checkpoints(out), { 1 })
  support.succeed({ "grpo", "--resume", "--out", out, "--steps", 3 })
  ranks.assert_close_metrics(out, (ranks.run(grpo, "--steps", 3)))
end

function T.test_episodes_that_pause_go_on_on_any_rank()
  local env = support.temp_file(".lua", [[return {
    reset = function(self) self.turns = 0 end,
    step = function(self, reply)
      self.turns = self.turns + 1
      return "more", #reply % 3, self.turns == 3
    end }]])
  local short = training.patch([[hooks:wrap("engine.logits", function(inner, model, batch)
    local logits = inner(model, batch)
    return logits + 4 * rille.arange(logits:size(2)):eq(model.tokenizer.eos_id):to("f32")
  end)]])
  local out = assert_like_one_rank(grpo, {}, "--env", env, "--reward", "env", "--feature", short,
    "--partial-rollout", "--partial-rollout-parts", 3, "--max-new-tokens", 18, "--steps", 3)
  lu.assertTrue(runs.lines(out .. "/metrics.jsonl", "tool_rounds")[3] > 0)
end

function T.test_ranks_on_processors_of_their_own_use_them_all()
  local place = require("rille.run.ranks").take_places
  local meeting, device = require("rille.ranks.meeting"), require("rille.device")
  local gather, threads = meeting.gather, device.threads()
  local _ <close> = require("rille.cleanup")(function()
    meeting.gather, meeting.comm = gather, nil
    device.threads(threads)
  end)
  for cpus, expected in pairs({ [false] = 2, others = 4 }) do
    meeting.comm = { rank = 0 }
    function meeting.gather(_, own)
      return { own, { host = own.host, cpus = cpus or own.cpus } }
    end
    device.threads(4)
    place({})
    lu.assertEquals(device.threads(), expected)
  end
end

local SCRIPT = [[
  local run = rille.run({ defaults = { steps = 3 } })
  local weights = {}
  for i = 1, 3 do weights[i] = rille.nn.parameter(rille.full({ 4, 4 }, i + 0.5)) end
  weights[3].requires_grad = false
  local optimizer = run:track("optimizer", rille.optim.adamw(weights, { lr = 0.1 }))
  run:loop(function(step)
    weights[3].requires_grad = step > 1
    local loss = (weights[1] * weights[2] * weights[3]):sum()
    loss:backward()
    run:log("loss", loss:item())
    run:log("norm", optimizer:step())
  end)
]]

function T.test_a_script_that_shares_nothing_and_thaws_a_weight_can_shard_its_optimiser()
  local script = support.temp_file(".lua", SCRIPT)
  assert_like_one_rank(function(out, ...) return { script, "--out", out, ... } end,
    { "--shard-optimizer" })
end

function T.test_rank_0_may_work_long_after_the_loop_but_cannot_begin_another_run()
  local script = support.temp_file(".lua", SCRIPT
    .. 'require("rille.host.system").sleep(3) rille.run({})')
  local impatient = runs.feature("impatient",
    runs.before("run.finish", "run.comm:barrier() run.comm:set_timeout(2)"))
  support.refuse({ script, "--out", support.temp_path(), "--ranks", 2, "--feature", impatient }, 1,
    "has one run")
  support.refuse({ script, "--out", support.temp_path(), "--ranks", 2, "--debug" }, 2,
    "--debug needs the terminal")
end

local ROWS = {}
for i = 1, 5 do
  ROWS[i] = { prompt = ("?"):rep(i), completion = ("yes"):rep(i), chosen = "yes",
    rejected = ("no"):rep(i) }
end
local SAMPLING = { "--reward", training.REWARD, "--max-new-tokens", 6, "--group-size", 3 }

local SHARDED = {
  ppo = { "--lora", "--kl-coef", 0.1, "--mini-batch-size", 2, table.unpack(SAMPLING) },
  dapo = { "--partial-rollout", "--reuse-rollout", "--dump", "--profile", "--tensorboard",
    table.unpack(SAMPLING) },
  dpo = { "--lora", "--micro-batch-tokens", 20 },
  sft = { "--mixed-precision", "--check-finite", "--batch-size", 1 },
}

for command, flags in pairs(SHARDED) do
  T[("test_sharded_%s_gives_the_metrics_and_the_best_model_of_one_rank"):format(command)] =
    function()
      local data = training.data(ROWS)
      local out = assert_like_one_rank(function(folder, ...)
        return { command, "--model", training.folder(), "--data", data, "--eval-data", data,
          "--keep-best", "--lr", 1e-5, "--steps", 2, "--threads", 1, "--out", folder, ... }
      end, { "--shard-parameters", "--async-log-allreduce" }, table.unpack(flags))
      lu.assertTrue(fs.exists(out .. "/best/best.json"))
    end
end

return T
