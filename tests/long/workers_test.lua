local fs = require("rille.fs")
local keys = require("rille.sockets.keys")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local workers = require("tests.support.workers")
local T = {}

local EVALUATION = { "--eval-data=arithmetic", "--eval-limit=3" }
local APART = { "--rollout-workers=2", "--reward-workers=1" }

local function assert_as_shared(trainer, flags, ...)
  local out, messages = workers.train(trainer, flags, ...)
  workers.assert_same(out, (workers.train(trainer, flags)))
  return out, messages
end

function T.test_a_hung_worker_loses_its_task_and_is_replaced()
  local accident, pids = workers.accident(2, "STOP")
  local out, messages = assert_as_shared("grpo", {},
    { "--rollout-workers=1", "--worker-timeout=3s", "--feature", accident })
  lu.assertEquals(workers.metric(out, "repeated_tasks"), { 0, 1, 0 })
  lu.assertStrContains(messages, "was silent past --worker-timeout; starting another")
  workers.assert_nothing_left(out, pids)
end

function T.test_a_task_that_kills_every_worker_ends_the_run()
  local deadly = runs.feature("deadly", runs.before("engine.begin",
    'if run.step == 2 then os.execute("kill -KILL $PPID") end'))
  support.refuse(workers.arguments("grpo", support.temp_path(),
    { "--rollout-workers=1", "--feature", deadly }), 1, "every worker that took this task died",
    "saved ")
end

function T.test_a_lost_critic_ends_the_run_which_resumes_to_the_same_result()
  local once, out = support.temp_path(), support.temp_path()
  local deadly = runs.feature("deadly", runs.before("ppo.value_loss",
    ('if run.step == 3 and rille.fs.make_folder(%q) then os.execute("kill -KILL $PPID") end')
    :format(once)))
  local arguments = workers.arguments("ppo", out, { "--critic-workers=1", "--save-every=1",
    "--feature", deadly, "--resume", "--lora", "--rollout-workers=1" })
  support.refuse(arguments, 1, "is lost, and with it the critic")
  support.succeed(arguments)
  local shared = workers.train("ppo", { "--lora" })
  lu.assertEquals(workers.metric(out, "value_loss"), workers.metric(shared, "value_loss"))
  for _, model in ipairs({ "/model", "/critic" }) do
    lu.assertTrue(fs.read(out .. model .. "/adapter_model.safetensors")
      == fs.read(shared .. model .. "/adapter_model.safetensors"))
  end
end

-- A feature that holds the sampling for step 2 until a file exists.
local function gated(gate)
  return runs.feature("waits", runs.before("engine.begin", ([[
    while run.step == 2 and not rille.fs.exists(%q) do
      io.stderr:write("at the gate\n") require("rille.host.system").sleep(0.1)
      require("rille.poll")()
    end]]):format(gate)))
end

function T.test_a_signal_in_mid_rollout_saves_what_the_workers_hold_too()
  local out, gate = support.temp_path(), support.temp_path()
  local flags = { "--rollout-workers=1", "--critic-workers=1", "--staleness=1" }
  local job <close> = live.start(workers.arguments("ppo", out, flags, { "--feature", gated(gate) }))
  job:await("at the gate")
  job:await("step 1/3")
  job:signal("TERM")
  lu.assertEquals({ job:finish(), runs.checkpoints(out) }, { 1, { 1 } }, job:log())
  fs.write(gate, "")
  support.succeed({ "ppo", "--resume", "--out", out, "--threads=1" })
  workers.assert_same(out, (workers.train("ppo", flags)))
end

function T.test_workers_join_over_tcp_and_leave_in_mid_run()
  local key, out, gate = support.temp_path(), support.temp_path(), support.temp_path()
  local job <close> = live.start(workers.arguments("grpo", out, { "--separate=rollout",
    "--dock-tcp=127.0.0.1:0", "--dock-keys", keys.create(key), "--dock-shards=2",
    "--attach-tcp=127.0.0.1:0", "--attach-keys", keys.create(support.temp_path()),
    "--feature", gated(gate) }))
  job:await("waiting for a worker")
  local address, job_key = job:log():match("rille worker (tcp:%S+) %-%-job%-key (%x+)")
  support.refuse({ "attach", out, "--key", key, "-e", "1" }, 1, "refused this key")
  local first <close> = live.start({ "worker", address, "--job-key", job_key, "--key", key })
  first:await("at the gate")
  first:signal("INT")
  first:succeed()
  job:await("has left")
  fs.write(gate, "")
  local second <close> = live.start({ "worker", out, "--key", key, "--threads=1" })
  job:succeed()
  second:succeed()
  workers.assert_same(out, (workers.train("grpo")))
  lu.assertEquals(workers.metric(out, "repeated_tasks"), { 0, 1, 0 })
end

local CHANGES = [[
hooks:wrap("run.step_end", function(inner, metrics)
  if metrics.step == 1 then
    rille.fs.write(%q, "return function(sample) return sample.ids[2] %% 3 end")
    hooks.run:reload("reward")
    hooks.run:set("temperature", 0.7)
    hooks.run:enable("tensorboard")
    hooks.run:enable(%q)
  elseif metrics.step == 2 then
    hooks.run:enable(%q)
  end
  return inner(metrics)
end)]]

function T.test_live_changes_reach_a_worker_that_joined_and_one_that_raises_there_is_undone()
  local function flags()
    local reward = support.temp_file(".lua", "return function(sample) return sample.ids[1] % 5 end")
    local halving = runs.feature("halving", [[patch = function(hooks) hooks:wrap("engine.sample",
      function(inner, logits, draw) return inner(logits / 2, draw) end) end]])
    local broken = runs.feature("broken", runs.before("engine.begin", "error('no good')"))
    return { "--reward", reward, "--min-new-tokens=2",
      "--feature", training.patch(CHANGES:format(reward, halving, broken)) }
  end
  local out = support.temp_path()
  local job <close> = live.start(workers.arguments("grpo", out, flags(),
    { "--separate=rollout", "--reward-workers=1" }))
  job:await("waiting for a worker: rille worker " .. out .. " --role rollout")
  support.refuse({ "worker", out, "--role=critic" }, 2, "a critic worker, only for: reward,")
  local worker <close> = live.start({ "worker", out, "--threads=1" })
  job:succeed()
  worker:succeed()
  lu.assertStrMatches(job:log(), ".*rollout worker %d+ on .-:2: no good\nundid the live change.*")
  lu.assertStrContains(worker:log(), "leaves: the run has ended")
  workers.assert_same(out, (workers.train("grpo", flags())))
end

function T.test_dynamic_sampling_and_partial_rollout_have_the_shared_result()
  local coarse = support.temp_file(".lua", "return function(s) return s.ids[1] % 5 // 4 end")
  local flags = { "--dynamic-sampling", "--reward", coarse, "--limit=4" }
  local out = assert_as_shared("grpo", { "--partial-rollout", table.unpack(flags) }, APART,
    { "--worker-batch=1" })
  lu.assertTrue(math.max(table.unpack(workers.metric(out, "sampling_rounds"))) > 1)
  local stale = workers.train("grpo", flags, APART, { "--staleness=2", "--steps=4" })
  local resumed = workers.train("grpo", flags, APART, { "--staleness=2", "--steps=2" })
  support.succeed({ "grpo", "--resume", "--out", resumed, "--steps=4", "--threads=1" })
  workers.assert_same(resumed, stale)
  lu.assertTrue(math.max(table.unpack(workers.metric(stale, "staleness"))) <= 2)
end

function T.test_a_script_of_ones_own_with_replacements_in_bf16_has_the_shared_result()
  local script = support.temp_file(".lua",
    'require("rille.rl.trainer").grpo({ name = "mine", summary = "Mine." })')
  local replacing = training.patch([[
    hooks:replace("rl.reward", function(groups)
      for _, sample in ipairs(require("rille.engine.forest").samples_of(groups)) do
        sample.reward = sample.ids[1] % (state.modulus or 2)
      end
      hooks.run:log("modulus", state.modulus or 2)
    end)
    hooks:wrap("run.step_end", function(inner, metrics)
      state.modulus = metrics.step + 2
      return inner(metrics)
    end)]])
  local out = assert_as_shared(script, { "--mixed-precision", "--kl-coef=0.1", "--prefix-cache",
    "--feature", replacing, table.unpack(EVALUATION) }, APART,
    { "--reference-workers=2", "--dock-shards=5" })
  lu.assertEquals(workers.metric(out, "modulus"), { 2, 3, 4 })
end

function T.test_an_environment_answers_on_the_workers()
  local env = support.temp_file(".lua", [[return {
    reset = function(self, _, random) self.n = random:integer(1, 9) return "Say " .. self.n end,
    step = function(self, text) return "again", (#text + self.n) % 3, false end }]])
  local out = assert_as_shared("grpo", { "--env", env, "--reward=env", "--max-tool-rounds=2",
    "--stop=e", "--stop=t", "--stop=a", "--max-new-tokens=24", table.unpack(EVALUATION) }, APART)
  lu.assertTrue(workers.metric(out, "tool_rounds_max")[1] > 0)
end

function T.test_tools_answer_on_the_workers_and_a_patch_that_acts_only_there_is_not_idle()
  local dialogues = require("tests.support.dialogues")
  local tool = dialogues.lua_file([[return { { name = "roll", description = "Rolls a die.",
    call = function(arguments, context) return context.random:integer(1, arguments.sides) end } }]])
  local reward = dialogues.lua_file("return function(s) return tonumber(s.messages[2].content) end")
  local function roll(sides)
    return { dialogues.call("roll", { sides = sides }), "ok" }
  end
  local out, messages = assert_as_shared("grpo", { dialogues.scripted({ roll(6), roll(8), roll(9) },
    "--tools", tool, "--reward", reward, "--steps=2") }, APART)
  lu.assertEquals(workers.metric(out, "tool_rounds"), { 1, 1 })
  lu.assertNotStrContains(messages, "did nothing")
end

function T.test_memory_features_have_the_shared_result_and_workers_swap_where_the_run_does()
  local folder = support.temp_path()
  fs.make_folder(folder)
  local check = runs.feature("check", runs.before("run.start",
    ("assert(require('rille.memory.store').folder == %q)"):format(folder)))
  assert_as_shared("ppo", { "--kl-coef=0.1", "--mixed-precision", "--recompute", "--swap-weights",
    "--resident-weights-mb=0", "--swap-optimizer", "--swap-dir", folder, "--feature", check },
    { "--rollout-workers=1", "--reference-workers=1", "--critic-workers=1" })
end

function T.test_workers_on_a_device_have_the_shared_result_and_resume_stale()
  local images, environment = require("tests.support.images"),
    require("tests.support.cuda").environment()
  local function train(out, ...)
    support.succeed(workers.arguments("ppo", out, { "--device=cuda", "--deterministic", "--steps=2",
      "--model", images.folder(), "--data", images.ROWS, "--freeze-vision", "--kl-coef=0.1",
      "--prompts-per-step=1", "--group-size=2", "--max-new-tokens=3", ... }), environment)
    return out
  end
  workers.assert_same(train(support.temp_path(), "--rollout-workers=1", "--reference-workers=1",
    "--critic-workers=1", "--vision-workers=1"), train(support.temp_path()))
  local stale = train(support.temp_path(), "--rollout-workers=1", "--staleness=1", "--steps=1")
  train(stale, "--rollout-workers=1", "--staleness=1", "--resume")
  lu.assertEquals(workers.metric(stale, "staleness"), { 0, 1 })
end

function T.test_smaller_tasks_fit_a_step_that_is_past_the_limit_of_a_message()
  local flags = { "--prompts-per-step=12", "--steps=1", "--feature",
    training.patch('require("rille.dock.wire").MOST_BYTES = 16000') }
  support.refuse(workers.arguments("ppo", support.temp_path(), flags, { "--critic-workers=1" }), 1,
    "--worker-batch")
  assert_as_shared("ppo", flags, { "--critic-workers=1", "--worker-batch=1" })
end

function T.test_the_vision_tower_runs_on_its_workers_alone()
  local images, log = require("tests.support.images"), support.temp_file("", "")
  local flags = { "--model", images.folder(), "--data", images.ROWS, "--freeze-vision",
    "--kl-coef=0.1", "--eval-data", images.ROWS, "--steps=2" }
  local watch = runs.feature("spy", runs.before("model.image",
    ('io.open(%q, "a"):write(run.folder:match("(%%l*)%%-?%%d+$"), " "):close()'):format(log)))
  local shared = workers.train("ppo", flags)
  for _, more in ipairs({ {}, { "--rollout-workers=1", "--reference-workers=1",
    "--critic-workers=1" } }) do
    workers.assert_same(workers.train("ppo", flags, more, { "--vision-workers=1", "--feature",
      watch }), shared)
  end
  lu.assertStrMatches((fs.read(log):gsub("vision ", "v")), "v+")
end

function T.test_a_reward_model_is_loaded_by_its_workers_alone()
  local critic, log = workers.train("ppo", { "--steps=1" }) .. "/critic", support.temp_file("", "")
  local watch = runs.feature("spy", runs.before("model.load",
    ('if ... == %q then io.open(%q, "a"):write(run.folder, "\\n"):close() end')
    :format(critic, log)))
  assert_as_shared("grpo", { "--reward=model:" .. critic, table.unpack(EVALUATION) },
    { "--reward-workers=1", "--feature", watch })
  lu.assertStrMatches(fs.read(log), "[^\n]*/workers/reward%-%d+\n")
end

function T.test_a_worker_on_two_ranks_takes_its_share_of_each_version_and_outlives_a_failure()
  local out = support.temp_path()
  local broken = runs.feature("broken", runs.before("engine.sample",
    "assert(run.comm.rank == 0, 'no good')"))
  local enabling = runs.feature("enabling", runs.before("run.step_end",
    ("if run.step == 1 then run:enable(%q) end"):format(broken)))
  local job <close> = live.start(workers.arguments("grpo", out, { "--separate=rollout",
    "--model", training.folder("qwen3"), "--lr=1e-2", "--feature", enabling }))
  job:await("waiting for a worker")
  local worker <close> = live.start({ "worker", out, "--ranks=2", "--threads=1" })
  job:await("the model is in")
  job:succeed()
  worker:succeed()
  lu.assertStrMatches(job:log(), ".*rank 1: [^\n]*no good\nundid the live change.*")
  for _, gap in ipairs(workers.metric(out, "logprob_gap")) do
    lu.assertTrue(gap < 1e-4)
  end
end

function T.test_training_on_several_ranks_in_any_layout()
  local flags = { "--ranks=2", "--kl-coef=0.1", table.unpack(EVALUATION) }
  assert_as_shared("grpo", flags, APART, { "--reference-workers=1" })
  local layouts = { "--tensor-parallel=2", "--pipeline-parallel=2", "--shard-parameters" }
  for _, layout in ipairs(layouts) do
    local out = workers.train("ppo", flags, { "--model", training.folder("qwen3"), layout,
      "--rollout-workers=1", "--critic-workers=1", "--reference-workers=1" })
    for _, gap in ipairs(workers.metric(out, "logprob_gap")) do
      lu.assertTrue(gap < 1e-4, layout)
    end
  end
end

return T
