-- Each command gets more and more room, so that its writes fail one after another.
local MockHub = require("tests.support.mock_hub")
local disk = require("tests.support.disk")
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function assert_clear(result)
  local message = result.stderr:match("[^\n]*\n$") or ""
  lu.assertEquals(result.code, 1, result.stderr)
  lu.assertStrMatches(message, "rille: .*cannot .*/.*No space left on device.*")
  lu.assertNotStrContains(message, "/lua/rille/")
end

-- Calls `attempt(room)` with room that grows by `stride`, until that succeeds.
local function sweep(kind, stride, attempt)
  for amount = 0, 1000, stride do
    local result = attempt({ [kind] = amount })
    if result.code == 0 then
      return lu.assertTrue(amount > 0, "it succeeded with no room")
    end
    assert_clear(result)
  end
  lu.fail("it never succeeded")
end

local function assert_same_files(files, expected)
  lu.assertEquals(json.keys(files), json.keys(expected))
  for name, bytes in pairs(files) do
    lu.assertTrue(bytes == expected[name], name .. " differs")
  end
end

local function assert_no_draft(folder)
  for name in pairs(disk.contents(folder)) do
    lu.assertNotStrContains(name, "partial")
  end
end

-- However a run fails, it keeps its checkpoints, and resumes to the end of an undisturbed one.
local function sweep_run(strides, arguments_for, results)
  local expected = support.temp_path()
  support.succeed(arguments_for(expected))
  for kind, stride in pairs(strides) do
    sweep(kind, stride, function(room)
      local folder = support.temp_path()
      local out = folder .. "/run"
      local result = disk.rille(folder, room, arguments_for(out))
      assert_no_draft(folder)
      if result.code ~= 0 then
        local named = result.stderr:match("last good checkpoint, (%S+)")
        lu.assertTrue(not named or fs.exists(named), result.stderr)
        support.succeed(arguments_for(out, "--resume"))
      end
      lu.assertEquals(json.read(out .. "/run.json").status, "finished")
      runs.assert_same(out, expected)
      for _, name in ipairs(results) do
        assert_same_files(disk.contents(out .. name), disk.contents(expected .. name))
      end
      return result
    end)
  end
end

function T.test_options_logs_live_changes_events_checkpoints_and_their_pruning()
  local operator = runs.feature("operator", runs.before("run.between",
    "run:log_sample({}) if run.step == 2 and run.options.lr ~= 3 then run:set('lr', 3) end"))
  local wordy = runs.feature("wordy", runs.before("walk.stride",
    "run:log_sample({ text = ('x'):rep(3000) }) run:log('text', ('y'):rep(3000))"))
  sweep_run({ pages = 1, names = 1 }, function(out, ...)
    return runs.walk(out, "--save-every=2", "--keep=1", "--tensorboard", "--feature", operator,
      "--feature", wordy, ...)
  end, { "/checkpoints/step-000006/weight" })
end

function T.test_weights_the_best_model_dumps_and_profiles()
  sweep_run({ pages = 13 }, function(out, ...)
    return training.arguments(out, "--limit=8", "--save-every=1", "--dump-steps=2",
      "--profile-steps=1", "--eval-data=arithmetic", "--eval-limit=2", "--keep-best", ...)
  end, { "/model", "/best", "/dump" })
end

function T.test_ranks_save_when_the_reader_of_their_messages_leaves()
  local out = support.temp_path()
  os.execute(support.command(runs.walk(out, "--ranks=2", "--steps=20", "--pause=2"))
    .. " 2>&1 | grep -q '^step'")
  lu.assertEquals(json.read(out .. "/run.json").status, "stopped")
  lu.assertEquals(runs.checkpoints(out), { #runs.lines(out .. "/metrics.jsonl") })
end

function T.test_ranks_end_together()
  local expected, folder = training.train("--ranks=2"), support.temp_path()
  local function arguments(...)
    return training.arguments(folder .. "/run", "--ranks=2", "--save-every=1", ...)
  end
  assert_clear(disk.rille(folder, { pages = 120 }, arguments()))
  lu.assertEquals(runs.checkpoints(folder .. "/run"), { 1 })
  support.succeed(arguments("--resume"))
  lu.assertTrue(runs.weights(folder .. "/run") == runs.weights(expected))
end

-- A command that fails leaves its folder as it was: empty, or with the results of `earlier` flags.
local function sweep_command(arguments_for, stride, earlier)
  local expected = support.temp_path()
  fs.make_folder(expected)
  support.succeed(arguments_for(expected))
  for kind, step in pairs({ pages = stride, names = 1 }) do
    local folder = support.temp_path()
    fs.make_folder(folder)
    if earlier then
      support.succeed(arguments_for(folder, earlier))
    end
    local before = disk.contents(folder)
    sweep(kind, step, function(room)
      local result = disk.rille(folder, room, arguments_for(folder))
      assert_same_files(disk.contents(folder),
        result.code == 0 and disk.contents(expected) or before)
      return result
    end)
  end
end

function T.test_export()
  sweep_command(function(folder)
    return { "export", training.folder(), "--out", folder .. "/model" }
  end, 5)
end

local function preprocess(folder, ...)
  return { "preprocess", "--tokenizer-name-or-path", training.folder(), "--output-prefix",
    folder .. "/data", "--handler-name=AlpacaStyleInstructionHandler",
    "--input", training.data({ { instruction = "a", input = "", output = "b" } }), ... }
end

function T.test_preprocess()
  sweep_command(preprocess, 1, "--prompt-type=qwen")
end

function T.test_report_and_new()
  local out = support.temp_path()
  support.succeed(runs.walk(out))
  sweep_command(function(folder, ...)
    return { "report", out, "--out", folder .. "/report.html", ... }
  end, 2, "--sample-steps=1")
  sweep_command(function(folder) return { "new", "feature", "idea", "--out", folder } end, 1)
end

function T.test_the_copy_of_piped_data()
  local data = support.temp_file("", ('{"prompt":"%s"}\n'):format(("a"):rep(1010)):rep(9))
  sweep("pages", 1, function(room)
    local folder = support.temp_path()
    local result = disk.rille(folder, room, { "-e", "#require('rille.data').open('/dev/stdin')" },
      { TMPDIR = folder }, data)
    lu.assertEquals(result.stdout, result.code == 0 and "9\n" or "")
    return result
  end)
end

function T.test_the_hubs_cache()
  local weights = ("0123456789"):rep(1000)
  for _, kind in ipairs({ "pages", "names" }) do
    sweep(kind, 1, function(room)
      local hub <close> = MockHub.new({ ["config.json"] = "{}", ["tokenizer.json"] = "{}",
        ["model.safetensors"] = weights })
      local folder, failure = disk.within(hub.home, room, function(confine)
        hub.confine = confine
        return hub:resolve()
      end)
      hub.confine = nil
      lu.assertTrue(fs.read(assert(folder or hub:resolve()) .. "/model.safetensors") == weights)
      return { code = folder and 0 or 1, stderr = ("rille: %s\n"):format(failure) }
    end)
  end
end

function T.test_no_command_succeeds_when_its_output_is_lost()
  local out, log, model = training.train(), support.temp_path(), "--model=" .. training.folder()
  local data = "--data=" .. training.data({ { prompt = "a", completion = "1", answer = "1" } })
  for _, arguments in ipairs({
    { "--help" }, { "--version" }, { "features" }, { "hooks" }, { "devices" }, { "doctor" },
    { "tokenize", model, data }, { "score", model, data }, { "grade", "--reward=exact", data },
    { "generate", model, data, "--max-new-tokens=2" },
    { "generate", model, "--prompt=a", "--max-new-tokens=2" },
    { "eval", model, data, "--reward=exact", "--max-new-tokens=2" },
    { "report", out }, { "compare", out, out }, { "compare", out, (training.train("--seed=1")) },
    preprocess(out),
    { "plan", "grpo", model }, training.arguments(support.temp_path(), "--dry-run"),
    { "new", "reward", "idea", "--out", support.temp_path() }, { "cluster", "template", "-l" },
    { "bench", "all-reduce", "--ranks=2", "-b", "8", "-e", "8" }, { "all_reduce_demo" },
  }) do
    local _, _, code = os.execute(("%s >/dev/full 2>%s"):format(support.command(arguments), log))
    local name = table.concat(arguments, " ")
    lu.assertStrContains(fs.read(log), "rille: cannot write to standard output", false, name)
    lu.assertEquals(code, 1, name)
  end
end

return T
