local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local function crc32c(bytes)
  local crc = 0xffffffff
  for i = 1, #bytes do
    crc = crc ~ bytes:byte(i)
    for _ = 1, 8 do
      crc = crc & 1 == 1 and crc >> 1 ~ 0x82f63b78 or crc >> 1
    end
  end
  return crc ~ 0xffffffff
end

local function assert_checksum(bytes, masked)
  local rotated = masked - 0xa282ead8 & 0xffffffff
  lu.assertEquals((rotated >> 17 | rotated << 15) & 0xffffffff, crc32c(bytes))
end

local function varint(bytes, at)
  local byte = bytes:byte(at)
  if byte < 0x80 then
    return byte, at + 1
  end
  local rest, after = varint(bytes, at + 1)
  return rest << 7 | byte & 0x7f, after
end

-- A protocol buffer's values, as a list for each field's number.
local function decode(bytes)
  local fields, at = {}, 1
  while at <= #bytes do
    local key, value
    key, at = varint(bytes, at)
    if key & 7 == 1 or key & 7 == 5 then
      value, at = string.unpack(key & 7 == 1 and "<d" or "<f", bytes, at)
    else
      value, at = varint(bytes, at)
    end
    if key & 7 == 2 then
      value, at = bytes:sub(at, at + value - 1), at + value
    end
    fields[key >> 3] = fields[key >> 3] or {}
    table.insert(fields[key >> 3], value)
  end
  return fields
end

-- The steps and values of each tag, in the run's last event file. The others must be empty.
local function series(out)
  local names, found, at = fs.list(out .. "/tensorboard"), {}, 1
  for i = 1, #names - 1 do
    lu.assertEquals(fs.size(out .. "/tensorboard/" .. names[i]), 0)
  end
  local bytes = fs.read(out .. "/tensorboard/" .. names[#names])
  while at <= #bytes do
    local length, length_sum, start = string.unpack("<I8I4", bytes, at)
    local event, sum, after = string.unpack("<c" .. length .. "I4", bytes, start)
    assert_checksum(bytes:sub(at, at + 7), length_sum)
    assert_checksum(event, sum)
    event, at = decode(event), after
    for _, value in ipairs(event[5] and decode(event[5][1])[1] or {}) do
      local tag = decode(value)[1][1]
      found[tag] = found[tag] or {}
      table.insert(found[tag], { event[2][1], decode(value)[2][1] })
    end
  end
  return found, names[#names]
end

local function assert_matches_metrics(out, steps)
  local expected = {}
  for _, key in ipairs({ "distance", "reward", "step_seconds", "stride_seconds" }) do
    expected["train/" .. key] = {}
    for step, value in ipairs(runs.lines(out .. "/metrics.jsonl", key)) do
      expected["train/" .. key][step] = { step, (string.unpack("f", string.pack("f", value))) }
    end
  end
  lu.assertEquals(#expected["train/reward"], steps)
  lu.assertEquals(series(out), expected)
end

function T.test_the_tests_checksum_gives_the_published_check_value()
  lu.assertEquals(crc32c("123456789"), 0xe3069283)
end

function T.test_holds_every_number_of_the_metrics_and_changes_nothing()
  local out, plain = support.temp_path(), support.temp_path()
  lu.assertEquals(support.succeed(runs.walk(out, "--tensorboard", "--steps", "130")),
    (support.succeed(runs.walk(plain, "--steps", "130"))))
  assert_matches_metrics(out, 130)
  lu.assertFalse(fs.exists(plain .. "/tensorboard"))
end

function T.test_resuming_from_an_earlier_checkpoint_doubles_no_step()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--tensorboard", "--save-every", "3"))
  local _, first_name = series(out)
  fs.remove_tree(out .. "/checkpoints/step-000006")
  support.succeed(runs.walk(out, "--resume", "--lr", "2", "--steps", "5"))
  assert_matches_metrics(out, 5)
  lu.assertTrue(select(2, series(out)) > first_name)
end

function T.test_catches_up_when_switched_on_late()
  local resumed, live = support.temp_path(), support.temp_path()
  support.succeed(runs.walk(resumed))
  support.succeed(runs.walk(resumed, "--resume", "--tensorboard"))
  assert_matches_metrics(resumed, 6)
  local switcher = runs.feature("switcher", runs.before("run.between",
    'if run.step > 0 and run.step < 4 then run:set("tensorboard", run.step ~= 2) end'))
  support.succeed(runs.walk(live, "--feature", switcher))
  assert_matches_metrics(live, 6)
end

function T.test_flattens_objects_and_leaves_out_what_is_no_finite_number()
  local out = support.temp_path()
  local logger = runs.feature("logger", runs.before("run.step_end",
    'run:log("parts", { a = 0.5, ok = true, text = "x" }) run:log("lost", 0 / 0)'))
  support.succeed(runs.walk(out, "--tensorboard", "--steps", "1", "--feature", logger))
  local found = series(out)
  lu.assertEquals(found["train/parts/a"], { { 1, 0.5 } })
  lu.assertEquals(found["train/parts/ok"], { { 1, 1 } })
  lu.assertNil(found["train/lost"] or found["train/parts/text"] or found["train/gap"])
end

function T.test_works_at_the_lowest_optimization_level_and_says_why_it_is_off()
  local out = support.temp_path()
  support.succeed(runs.walk(out, "--tensorboard", "--optimization-level", "0"))
  assert_matches_metrics(out, 6)
  lu.assertStrContains(support.succeed({ "features" }), "off: --tensorboard is not given")
end

return T
