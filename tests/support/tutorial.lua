-- Follows docs/tutorial.md as a reader would. A Lua block is saved under the file name that comes
-- last before it, and a shell block is run.
local fs = require("rille.fs")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")

local MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

local function script_for(model)
  local lines = {}
  for prose, language, code in fs.read("docs/tutorial.md"):gmatch("(.-)\n```(%a+)\n(.-\n)```") do
    lines[#lines + 1] = language == "sh" and code:gsub(MODEL:gsub("%p", "%%%0"), model)
      or ("cat >saving <<'END'\n%sEND\nmv saving %s"):format(code, prose:match(".*`(%w+%.lua)`"))
    if code:find("&\n$") then -- a reader takes a while over the next command, and a model is slow
      lines[#lines + 1] = "job=$!; trap 'kill $job 2>/dev/null || true' EXIT\n"
        .. "until [ -e runs/brief/attach.json ]; do kill -0 $job; sleep 0.02; done"
    end
  end
  return table.concat(lines, "\n")
end

-- Runs the tutorial with `model` in place of its own, and checks what it promises.
return function(model)
  local folder = support.temp_path()
  fs.make_folder(folder)
  local shell <close> = live.spawn(("cd %s; PATH=%s:$PATH exec sh -e %s"):format(folder,
    support.quote(fs.parent(support.executable)), support.temp_file(".sh", script_for(model))))
  shell:succeed()
  local out, log = folder .. "/runs/brief", shell:log()
  lu.assertEquals(runs.lines(out .. "/changes.jsonl", "action"),
    { "enable", "set", "reload", "reload", "undo", "disable" })
  lu.assertStrMatches(log, ".*\n0%.5\n.*\n0%.25\n.*{ brief = [%d.-]+, right = [01] }\n.*")
  lu.assertStrContains(log, "undo reward, which raised brief.lua:2: attempt to index")
  local largest = runs.lines(out .. "/metrics.jsonl", "largest_advantage")
  lu.assertEquals({ largest[#largest - 4], largest[#largest - 3], largest[#largest] },
    { 0.5, 0.25, false })
  lu.assertTrue(fs.exists(out .. "/model/model.safetensors"))
  return log
end
