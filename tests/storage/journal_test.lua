local Journal = require("rille.storage.journal")
local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local terminal = require("rille.terminal")
local T = {}

local function lines(first, last, ending)
  local list = {}
  for step = first, last do
    list[#list + 1] = ('{"step":%d,"text":"%s"}%s'):format(step, ("x"):rep(30000), ending or "\n")
  end
  return table.concat(list)
end

function T.setUp()
  terminal.is_silent = true
end

function T.tearDown()
  terminal.is_silent = nil
end

function T.test_it_is_cut_after_the_checkpoints_step_however_it_was_edited()
  for _, case in ipairs({
    { lines(1, 9) .. '{"st', lines(1, 4) },
    { lines(1, 4) .. "\0\0\0\n" .. lines(6, 9), lines(1, 4) },
    { lines(1, 9, "\r\n"), lines(1, 4, "\r\n") },
    { lines(3, 9), lines(3, 4) },
    { lines(5, 6), "" },
    { lines(1, 2) .. '{"step":3', lines(1, 2) },
    { "a note\n" .. lines(5, 5), "a note\n" },
    { "", "" },
  }) do
    local path = support.temp_file(".jsonl", case[1])
    lu.assertEquals(Journal.open(path, #lines(1, 4), 4).size, #case[2])
    lu.assertTrue(fs.read(path) == case[2])
  end
end

function T.test_it_may_be_emptied_or_deleted_in_mid_run()
  for _, removal in ipairs({ "os.remove(path)", "rille.fs.truncate(path, 0)" }) do
    local out = support.temp_path()
    support.succeed(runs.walk(out, "--steps=3", "--save-every=2", "--feature", runs.feature("tidy",
      runs.before("run.metrics", "local path = run.folder .. '/samples.jsonl' "
        .. ("if run.step == 2 then %s end"):format(removal)))))
    fs.remove_tree(out .. "/checkpoints/step-000003")
    support.succeed(runs.walk(out, "--resume", "--steps=4"))
    lu.assertEquals(runs.lines(out .. "/samples.jsonl", "step"), { 3, 3, 4, 4 })
  end
end

return T
