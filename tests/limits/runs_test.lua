-- Run folders from anyone, given to the commands that only read them.
local fs = require("rille.fs")
local limits = require("tests.support.limits")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local REPORT = 'require("rille.observe.report").page({ ... }, { { 1, math.huge } })'

local walked

-- A run's folder, and the path in it of a file that is not there.
local function run_without(name)
  if not walked then
    walked = support.temp_path()
    support.succeed(runs.walk(walked))
  end
  local out = support.temp_path()
  assert(os.execute(("cp -r %s %s"):format(walked, out)))
  fs.make_folder(out .. "/plots")
  os.remove(out .. "/" .. name)
  return out, out .. "/" .. name
end

function T.test_a_pipe_is_not_waited_for()
  for _, name in ipairs({ "run.json", "config.yaml", "metrics.jsonl", "samples.jsonl",
    "changes.jsonl", "plots/a.json" }) do
    local out, path = run_without(name)
    assert(os.execute("mkfifo " .. path))
    limits.refused(name .. ": it is a device, a pipe or a socket", REPORT, out)
  end
end

function T.test_a_file_of_gigabytes_with_no_line_end()
  for name, message in pairs({ ["run.json"] = "over the limit", ["config.yaml"] = "at most 4 MiB",
    ["samples.jsonl"] = "is over 64 MiB", ["plots/a.json"] = "over the limit" }) do
    local out, path = run_without(name)
    fs.truncate(support.write(path, ""), 5 << 30)
    limits.refused(message, REPORT, out)
  end
end

function T.test_a_change_whose_fields_have_other_types()
  local out, path = run_without("changes.jsonl")
  fs.write(path, '{"step":1,"action":"undo","name":true,"options":7,"error":[1]}\n')
  support.succeed({ "report", out })
  lu.assertStrContains(fs.read(out .. "/report.html"), '{"detail":"[1]","step":1,"title":"undo"}')
end

return T
