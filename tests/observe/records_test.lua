local Records = require("rille.observe.records")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function steps_of(text)
  local records <close> = Records.open(support.temp_file(".jsonl", text))
  local steps = {}
  for record in records.next, records do
    steps[#steps + 1] = record.step
  end
  return steps
end

function T.test_leaves_out_only_a_last_line_that_is_cut_off()
  lu.assertEquals(steps_of('{"step":1}\n{"step":2,"te'), { 1 })
  lu.assertEquals(steps_of('{"step":1}\n{"step":2}'), { 1, 2 })
  lu.assertEquals(steps_of('\u{FEFF}{"step":1}\r\n\r\n  \n{"step":2}\r\n\n'), { 1, 2 })
  lu.assertEquals(steps_of(""), {})
  lu.assertNil(Records.open(support.temp_path()):next())
  support.raises(".jsonl:2", steps_of, '{"step":1}\n{"step":2,"te\n{"step":3}\n')
  support.raises(".jsonl:1: a line must be an object", steps_of, "[1]\n")
end

function T.test_seeks_agree_with_reading_from_the_start()
  local steps, lines = { 2, 2, 3, 7, 7, 7, 8, 20 }, {}
  for i, step in ipairs(steps) do
    local text = ("x"):rep(i == 4 and 2e5 or i)
    lines[i] = ('{"step":%d,"line":%d,"text":"%s"}\n'):format(step, i, text)
  end
  local records <close> = Records.open(support.temp_file(".jsonl", table.concat(lines) .. '{"st'))
  for wanted = 1, 21 do
    local line = 1
    while steps[line] and steps[line] < wanted do
      line = line + 1
    end
    records:seek(wanted)
    lu.assertEquals((records:next() or {}).line, steps[line] and line)
    lu.assertEquals(records:step_before(wanted), steps[line - 1])
  end
end

function T.test_refuses_an_endless_line()
  local path = support.temp_file(".jsonl", "")
  require("rille.fs").truncate(path, 1 << 32)
  local records <close> = Records.open(path)
  support.raises("is over 64 MiB", records.next, records)
end

return T
