local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local HOSTILE = '</script><img src=x onerror="alert(1)"><!--<script>{{script}}\27[2J\u{202e}'

local function walked(...)
  local out = support.temp_path()
  local _, messages = support.succeed(runs.walk(out, ...))
  return out, messages
end

-- The data in the page that `rille report ...` writes, and the page.
local function report(...)
  local path = support.temp_path() .. "/page.html"
  lu.assertEquals(support.succeed({ "report", "--out", path, ... }), path .. "\n")
  local page = fs.read(path)
  return json.decode(page:match('type="application/json">(.-)</script>')), page
end

local function curve_of(run, key)
  for _, curve in ipairs(run.metrics.curves) do
    if curve.key == key then
      return curve
    end
  end
end

local function write_lines(path, count, line_of)
  local file <close> = assert(io.open(path, "wb"))
  for i = 1, count do
    file:write(line_of(i), "\n")
  end
end

function T.test_holds_curves_changes_and_the_options_that_differ()
  local setter = runs.feature("setter", runs.before("run.between",
    'if run.step == 2 then run:set("lr", 3) end'))
  local first, second = walked(), walked("--style", "brisk", "--feature", setter)
  local data, page = report(first, second .. "/")
  local rewards, curve = runs.lines(second .. "/metrics.jsonl", "reward"),
    curve_of(data.runs[2], "reward")
  lu.assertEquals({ data.runs[2].name, #curve.points, curve.last }, { second, 6, rewards[6] })
  for step, point in ipairs(curve.points) do
    lu.assertAlmostEquals({ table.unpack(point) }, { step, rewards[step] }, rewards[step] * 5e-6)
  end
  lu.assertEquals(json.encode(data.runs[2].changes), '[{"step":3,"title":"set lr = 3"}]')
  local differing = {}
  for _, row in ipairs(data.options) do
    differing[row.name] = row.differs and table.concat(row.values, " ") or nil
  end
  lu.assertEquals(json.keys(differing), { "feature", "setter", "style" })
  lu.assertEquals(differing.style, '"plain" "brisk"')
  lu.assertEquals({ page:gsub("http://www.w3.org/2000/svg", ""):find("https?:") }, {})
end

function T.test_a_completion_stays_text_in_the_page_and_on_the_terminal()
  local logger = runs.feature("logger", runs.before("run.step_begin",
    ("local t = %q run:log_sample({ text = t, prompt = t, [t] = t }) run:log(t, 1)")
    :format(HOSTILE)))
  local out, messages = walked("--feature", logger)
  local shown = HOSTILE:gsub("\27", "\\x1b"):gsub("\u{202e}", "\\xe2\\x80\\xae")
  lu.assertStrContains(messages, shown)
  lu.assertNotStrContains(messages, "\27")
  local data, page = report(out)
  local group = data.runs[1].samples[1].groups[1]
  lu.assertEquals({ group.prompt, group.samples[1].text }, { shown, shown })
  lu.assertEquals({ select(2, page:gsub("<script", "")), (select(2, page:gsub("</script", ""))) },
    { 2, 2 })
  for _, part in ipairs({ "<img", "<!--", "\27", "innerHTML" }) do
    lu.assertNotStrContains(page, part)
  end
end

function T.test_many_steps_share_points_and_keep_their_spike()
  local out = walked()
  write_lines(out .. "/metrics.jsonl", 5000, function(step)
    return ('{"step":%d,"loss":%d}'):format(step, step == 1234 and 1e6 or step)
  end)
  local curve = curve_of(report(out).runs[1], "loss")
  lu.assertEquals({ curve.span, #curve.points }, { 16, 313 })
  lu.assertEquals({ table.unpack(curve.points[1]) }, { 16, 8.5, 1, 16 })
  lu.assertEquals(curve.points[78][4], 1e6)
  lu.assertEquals({ table.unpack(curve.points[313]) }, { 5000, 4996.5, 4993, 5000 })
end

function T.test_shows_whole_groups_of_spread_steps_of_a_live_run()
  local out = walked()
  write_lines(out .. "/samples.jsonl", 1200, function(i)
    return json.encode({ step = (i + 11) // 12, group = (i - 1) // 4 % 3, prompt = "same",
      text = ("é"):rep(i > 1188 and 8000 or 1) .. i, ids = { 1, 2 }, reward = i % 2 })
  end)
  assert(io.open(out .. "/samples.jsonl", "a")):write('{"step":101,"te'):close()
  local steps = report(out).runs[1].samples
  lu.assertEquals({ #steps, steps[1].step, steps[40].step }, { 40, 1, 100 })
  lu.assertEquals(json.encode(steps[1].groups[3].samples[4]),
    '{"fields":{"reward":0,"tokens":2},"text":"é12"}')
  lu.assertEquals({ #steps[40].groups, #steps[40].groups[2].samples, steps[40].has_more },
    { 2, 4, true })
  lu.assertStrMatches(steps[40].groups[1].samples[1].text, ".*2004 characters left out.*é1189")
  local chosen = {}
  for i, step in ipairs(report(out, "--sample-steps", "99-,7-8,500").runs[1].samples) do
    chosen[i] = step.step
  end
  lu.assertEquals(chosen, { 7, 8, 99, 100 })
end

function T.test_goes_into_the_runs_folder_and_refuses_what_is_no_run()
  local out = walked("--steps", "0")
  lu.assertEquals(support.succeed({ "report", out }), out .. "/report.html\n")
  support.refuse({ "report" }, 2, "RUN")
  support.refuse({ "report", out, "--out", out }, 2, "is a folder")
  support.refuse({ "report", out, "--sample-steps", "last" }, 2, "--sample-steps must name steps")
  support.refuse({ "report", out .. "/absent" }, 1, "absent is no folder")
  support.refuse({ "report", fs.parent(out) }, 1, "has no run.json")
  support.write(out .. "/metrics.jsonl", '{"step":1}\nnonsense\n')
  support.refuse({ "report", out }, 1, "metrics.jsonl:2")
end

return T
