-- The report in a real browser: a script appended to the page uses its controls.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local USER = [[<script>
const seen = {}, one = (selector) => document.querySelector(selector);
const texts = (selector) => [...document.querySelectorAll(selector)].map((n) => n.textContent);
function enter(node, value, kind = "input") {
  node.value = value;
  node.dispatchEvent(new Event(kind));
}
const chart = one(".lead svg"), third = chart.querySelectorAll("circle")[2].getBoundingClientRect();
const place = { clientX: third.x, clientY: innerHeight - 2 };
chart.dispatchEvent(new PointerEvent("pointermove", place));
seen.tip = one("#tip").innerText;
seen.tip_fits = one("#tip").getBoundingClientRect().bottom <= innerHeight;
chart.dispatchEvent(new PointerEvent("pointerleave"));
seen.tip_goes = one("#tip").hidden;
const isSmoothed = () => new Set([...document.querySelectorAll(".lead polyline")].slice(0, 2)
  .map((line) => line.getAttribute("points"))).size === 2;
seen.smoothed = [isSmoothed()];
enter(one("#curves [type=range]"), 0.5);
seen.smoothed.push(isSmoothed());
enter(one("[type=search]"), "Dist ");
seen.charts = texts(".chart b");
one("#runs input").click();
seen.points = document.querySelectorAll(".lead circle").length;
seen.steps = texts("#samples label");
enter(one("#samples select"), one("#samples option:last-child").value, "change");
seen.steps.push(...texts("#samples label"));
enter(one("#samples input"), 1);
seen.steps.push(...texts("#samples label"));
seen.text = one(".sample pre").textContent;
document.body.replaceChildren(JSON.stringify(seen));
</script>]]

local HOSTILE = "</script><img src=x onerror=alert(1)>"

-- What USER sees in the report of some runs.
local function browse(...)
  local page = support.temp_path(".html")
  support.succeed({ "report", "--out", page, ... })
  fs.write(page, fs.read(page) .. USER)
  local browser <close> = assert(io.popen(("chromium --headless --no-sandbox --disable-gpu "
    .. "--disable-background-networking --user-data-dir=%s --dump-dom file://%s 2>%s"):format(
    support.temp_path(), page, support.temp_path())))
  local body = browser:read("a"):match("<body>({.*})%s*</body>")
  lu.assertNotNil(body, "the page's script raised, or chromium did not start")
  return json.decode((body:gsub("&(%l)t;", { l = "<", g = ">" })))
end

function T.test_the_pointer_the_sliders_and_the_filter()
  local first, second = support.temp_path(), support.temp_path()
  support.succeed(runs.walk(first))
  support.succeed(runs.walk(second, "--steps=4", "--feature", runs.feature("meddler",
    runs.before("walk.stride", ("run:log_sample({ text = %q }) "):format(HOSTILE)
      .. "if run.step == 2 then run:set('lr', 3) end"))))
  local seen = browse(first, second)
  local reward = runs.lines(first .. "/metrics.jsonl", "reward")[3]
  lu.assertStrContains(seen.tip, ("%s, step 3: %.4g"):format(first, reward))
  lu.assertStrContains(seen.tip, "set lr = 3")
  lu.assertEquals({ seen.tip_fits, seen.tip_goes }, { true, true })
  lu.assertEquals({ table.unpack(seen.smoothed) }, { false, true })
  lu.assertEquals({ seen.points, table.unpack(seen.charts) }, { 4, "distance" })
  lu.assertEquals({ table.unpack(seen.steps) }, { "Step 6", "Step 4", "Step 2" })
  lu.assertEquals(seen.text, HOSTILE)
end

return T
