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
