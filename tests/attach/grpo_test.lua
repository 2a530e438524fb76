-- The real trainer on a tiny model, changed and looked at while it runs.
local fs = require("rille.fs")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local VARIED = "return function(sample) return sample.ids[1] % 5 end"

local function grpo(reward, ...)
  return { "grpo", "--model", "tests/fixtures/models/llama", "--data", "arithmetic", "--steps", 8,
    "--prompts-per-step", 2, "--group-size", 4, "--max-new-tokens", 6, "--lr", 1e-3, "--threads", 1,
    "--reuse-rollout", "--reward", reward, ... }
end

local function constant(value, path)
  return support.write(path or support.temp_path(".lua"),
    ("return function(sample) return %s end"):format(value))
end

local function bonus(amount, path)
  return runs.feature("bonus", ([[patch = function(hooks)
    hooks:wrap("rl.reward", function(inner, groups)
      for _, group in ipairs(inner(groups)) do
        for _, sample in ipairs(group.samples) do sample.reward = sample.reward + %s end
      end
      return groups
    end) end]]):format(amount), path)
end

local function rewards(job)
  return runs.lines(job.out .. "/metrics.jsonl", "reward")
end

function T.test_enable_edit_reload_and_disable_on_a_terminal()
  local job <close> = live.paused_job(grpo(constant(1)))
  local screen <close> = live.terminal({ "attach", job.out })
  local path = bonus(10)
  screen:await("job>")
  screen:enter("step()", "\n1\njob>")
  screen:enter(("enable(%q)"):format(path), "from step 2: enable bonus\njob>")
  screen:enter("step() return metrics().reward", "\n11.0\njob>")
  bonus(100, path)
  screen:enter("rel\t('bonus')", "reload('bonus')\nfrom step 3: reload bonus\njob>")
  screen:enter("step()", "\n3\njob>")
  screen:enter("metrics().reward", "\n101.0\njob>")
  screen:enter("print('on') while true do end", "\non")
  screen:press("C-c")
  screen:await("error: interrupted\njob>")
  screen:enter("disable('bonus')", "from step 4: disable bonus\njob>")
  screen:enter("resume", "going on after step 3\njob>")
  job:succeed()
  screen:enter("run.step", "the job ended after step 8 (finished)\nexit 0")
  lu.assertEquals(rewards(job), { 1, 11, 101, 1, 1, 1, 1, 1 })
end

function T.test_observing_and_generating_leave_the_weights_of_an_untouched_run()
  local reward, plain = support.temp_file(".lua", VARIED), support.temp_path()
  support.succeed(grpo(reward, "--out", plain, "--no-attach"))
  local job <close> = live.paused_job(grpo(reward))
  local observer = runs.feature("observer", runs.before("rl.loss", "seen = (...).logprobs"))
  job:ask(("step() enable(%q) step()"):format(observer))
  lu.assertEquals(job:ask("seen:sum():item() < 0"), "true")
  local prompt = "'What is 1 + 2?'"
  lu.assertEquals(job:ask(("#generate(%s, { group_size = 3 })"):format(prompt)), "3")
  lu.assertEquals(job:ask(("generate(%s) == generate(%s)"):format(prompt, prompt)), "false")
  lu.assertEquals(job:ask(("generate(%s, { temperature = 0 }) == run.models.policy:generate(%s, "
    .. "{ temperature = 0, max_new_tokens = 6 })[1].samples[1].text"):format(prompt, prompt)),
    "true")
  job:refuse("generate('a', 3)", "options as a table")
  job:refuse(("while true do generate(%s) end"):format(prompt), "held the job", "--timeout", 0.1)
  job:ask("step(2) print(samples(), run.models.policy:logprobs(run.last_samples)) resume()")
  job:succeed()
  runs.assert_same(job.out, plain)
  local weights = fs.read(job.out .. "/model/model.safetensors")
  lu.assertTrue(weights == fs.read(plain .. "/model/model.safetensors"))
  lu.assertTrue(runs.lines(plain .. "/metrics.jsonl", "grad_norm")[1] > 0)
end

function T.test_a_reloaded_reward_is_undone_if_it_raises_and_kept_on_resuming()
  local path = constant(1)
  local job <close> = live.paused_job(grpo(path))
  job:ask("step()")
  support.write(path, "return function(sam")
  job:refuse("reload('reward')", "near <eof>")
  constant(2, path)
  job:ask("step() reload('reward') step()")
  constant("rille.current_run().step < 5 and 3 or error('late')", path)
  local _, notes = job:ask(("reload(%q) step(2) stop()"):format(path))
  lu.assertStrContains(notes, "undid the live change: reload reward")
  job:succeed()
  constant(9, path)
  local _, log = support.succeed(grpo(path, "--out", job.out, "--resume"))
  lu.assertStrContains(log, "keeping the live change at step 3: reload reward")
  lu.assertEquals(rewards(job), { 1, 1, 2, 3, 2, 2, 2, 2 })
end

function T.test_watch_reloads_what_is_saved_and_waits_out_a_half_saved_file()
  local reward, feature = constant(1), bonus(10)
  local job <close> = live.paused_job(grpo(reward, "--feature", feature, "--watch"))
  job:ask("step()")
  support.write(feature, "return rille.feature({ name = ")
  job:await("warning: bonus stays as it was")
  job:ask("step()")
  bonus(20, feature)
  constant(2, reward)
  job:await("from step 3: reload bonus")
  job:await("from step 3: reload reward")
  job:ask("step()")
  bonus("nil", feature)
  job:await("from step 4: reload bonus")
  job:ask("step(2) stop()")
  job:succeed()
  lu.assertEquals(rewards(job), { 11, 11, 22, 22, 22 })
  lu.assertEquals(runs.lines(job.out .. "/changes.jsonl", "action"),
    { "reload", "reload", "reload", "undo" })
end

function T.test_a_client_can_do_the_watching()
  local reward = constant(1)
  local job <close> = live.paused_job(grpo(reward))
  local client <close> = live.start({ "attach", job.out, "--watch" })
  constant(2, reward)
  client:await("from step 1: reload reward")
  job:ask("step() stop()")
  job:succeed()
  lu.assertEquals(rewards(job), { 2 })
end

return T
