-- For tests of runs and features: a pipeline without a model, and readers of a run's folder.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local M = {}

M.WALK = "tests/fixtures/run/walk.lua"

-- The arguments that run the walk into `out`.
function M.walk(out, ...)
  return { M.WALK, "--out", out, ... }
end

local grpo_inputs

-- The arguments of a GRPO run of a tiny model into `out`: ten shuffled prompts, two a step. The
-- schedule is constant, so that the rate does not depend on --steps.
function M.grpo(out, ...)
  if grpo_inputs == nil then
    local rows = {}
    for i = 1, 10 do
      rows[i] = json.encode({ prompt = ("What is %d + %d?"):format(i, 2 * i), answer = 3 * i })
    end
    grpo_inputs = {
      data = support.temp_file(".jsonl", table.concat(rows, "\n")),
      reward = support.temp_file(".lua", "return function(sample) return sample.ids[1] % 7 end"),
    }
  end
  return { "grpo", "--model", "tests/fixtures/models/llama", "--data", grpo_inputs.data,
    "--reward", grpo_inputs.reward, "--prompts-per-step=2", "--group-size=4", "--max-new-tokens=8",
    "--lr=1e-3", "--lr-schedule=constant", "--kl-coef=0.1", "--export-dtype=f32",
    "--out", out, ... }
end

-- The bytes of a finished run's weights.
function M.weights(out)
  return fs.read(out .. "/model/model.safetensors")
end

-- Writes a feature from the text of its fields, which begins on line 2. Gives its path.
function M.feature(name, fields, path)
  return support.write(path or support.temp_path(".lua"),
    ("return rille.feature({ name = %q,\n%s\n})\n"):format(name, fields))
end

-- The fields of a feature that runs `body`, on line 2, before a hook.
function M.before(hook, body)
  return ("patch = function(hooks, config, state) hooks:wrap(%q, function(inner, ...) "
    .. "local run = hooks.run %s\nreturn inner(...) end) end,"):format(hook, body)
end

-- The records of a JSON Lines file, or one field of each.
function M.lines(path, field)
  local records = {}
  for line in fs.read(path):gmatch("[^\n]+") do
    local record = json.decode(line, path)
    records[#records + 1] = field == nil and record or record[field] or false
  end
  return records
end

-- The steps of a run's checkpoints. Anything else in that folder appears by its name.
function M.checkpoints(out)
  local steps = {}
  for i, name in ipairs(fs.list(out .. "/checkpoints")) do
    steps[i] = tonumber(name:match("^step%-(%d%d%d%d%d%d)$")) or name
  end
  return steps
end

local function untimed_metrics(out)
  local lines = M.lines(out .. "/metrics.jsonl")
  for i, metrics in ipairs(lines) do
    for _, key in ipairs(json.keys(metrics)) do
      if key:find("second") or key:find("memory") then
        metrics[key] = nil
      end
    end
    lines[i] = json.encode(metrics)
  end
  return lines
end

-- Two runs must have written the same metrics and samples, times aside.
function M.assert_same(out, expected)
  lu.assertEquals(untimed_metrics(out), untimed_metrics(expected))
  lu.assertEquals(fs.read(out .. "/samples.jsonl"), fs.read(expected .. "/samples.jsonl"))
end

-- Starts rille and kills it after `seconds`. Tells whether it had succeeded by then.
function M.kill_after(seconds, arguments)
  local log = support.temp_path()
  local ok, _, code = os.execute(("timeout --foreground -s KILL %f %s >%s 2>&1"):format(seconds,
    support.command(arguments), log))
  lu.assertTrue(ok or code == 137 or code == 124, fs.read(log))
  return ok == true
end

return M
