-- Runs the commands of the README and the manual, with tiny models and few steps. They run on the
-- head of a test cluster, which has hosts to use and reaches nothing else.
local Cluster = require("tests.support.cluster")
local cuda = require("tests.support.cuda")
local fs = require("rille.fs")
local lu = require("luaunit")
local manual = require("tests.support.manual")
local support = require("tests.support")
local T = {}

local FEW = " --steps 2 --max-new-tokens 4 --prompts-per-step 2 --group-size 2"
local IN_BACKGROUND = " --steps 100000 2>job.log & until [ -e runs/*/attach.json ]; do kill -0 $!; "
  .. "sleep 0.1; done"

-- Patterns and what replaces them, in order. The last of a repeated flag counts.
local EVERYWHERE = {
  { " %.%.%.", " --model M --data rows.jsonl" },
  { "^rille g?[rp]?po %-%-.*", function(line)
    return line .. (line:find("%-%-reward") and "" or " --reward math") .. FEW
  end },
  { "rille run configs/gsm8k.yaml", "%0 --data train.jsonl" },
  { ".*rille run configs/[^u/]+%.yaml.*", "%0" .. FEW },
  { "rille run configs/guess.yaml", "%0" .. FEW },
  { "^rille eval .*", "%0 --max-new-tokens 4 --limit 2" },
  { "^rille generate .*", "%0 --max-new-tokens 4" },
  { "^rille [sdr][fpe][tow][%a-]* %-%-model [Mr].*", "%0 --steps 1" },
  { "10%.0%.0%.5", "10.77.0.254" },
  { "%-%-job%-key KEY", [[--job-key "$(grep -o -- '--job-key [^ ]*' job.log | cut -d ' ' -f 2)"]] },
}

-- What other tests run (make's goals, a judge on a server), other people's programs, and the replay
-- of a fuzzer's finding.
local NOT_TYPED = { "^make ", "^python ", "^pip ", "^tensorboard ", "^swanlab ", "^llama%-server ",
  "^srun ", "%-%-judge%-url", "%-%-replay" }

local VARIABLES = { HF_HUB_OFFLINE = "1", STAND_IN_DEVICES = "6", OMPI_ALLOW_RUN_AS_ROOT = "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = "1", OMPI_MCA_rmaps_base_oversubscribe = "1" }
local TRAINED = "rille grpo --model M --data arithmetic --steps 1 --max-new-tokens 4"
local SMALL = "%0 -g 1 -s 64K --iters 2 "
local UNJUDGED = "--low-thresh 0.000001 " -- or a busy machine makes some host lag
local MINDSPEED = "mindspeed-rl-configs/"

-- What a page takes for granted: `before` is run first, `lua` names its Lua blocks by a word in
-- them, `links` and `real` give it files, and `edits` come after those above.
local PAGES = {
  ["README.md"] = { lua = { ["wide_clip.lua"] = "wide-clip" },
    real = { ["grpo_qwen25_7b_A3.yaml"] = MINDSPEED .. "grpo_qwen25_7b_A3.yaml",
      model = MINDSPEED .. "model" },
    edits = { { " &( .*)", "%1" .. IN_BACKGROUND }, { "^rille attach .*", "%0 -e 'stop()'" },
      { "hosts.txt", SMALL .. UNJUDGED }, { "parquet", "jsonl" } } },
  ["docs/bench.md"] = { lua = { ["gather_and_sum.lua"] = "gather_and_sum" },
    edits = { { "%-e 1[28]*[MG]", "-e 1M" }, { "%-np 16", "-np 2" },
      { "hosts rille", "hosts " .. support.executable } } },
  ["docs/cluster.md"] = { edits = { { "/data", "/tmp" }, { "grep %-c", "grep -vc" },
    { "%-n [%d ]+", "-n 2 " }, { "%-s 128M", "" }, { "deepep", "%0 -g 1" },
    { "partition ", SMALL .. UNJUDGED }, { "nccl ", SMALL }, { "%-%-fire", SMALL },
    { "128$", "8 --hidden 128" },
    -- The test cluster has no RDMA adapters, which is a finding.
    { "precheck", "%0 || [ $? = 1 ]" } } },
  ["docs/commands.md"] = { before = TRAINED },
  ["docs/data.md"] = { real = { ["rows.parquet"] = "parquet/gsm8k_test.parquet" },
    edits = { { "$", " --max-length 256 --answer-key ability" } } },
  ["docs/evaluation.md"] = { before = TRAINED },
  ["docs/experts.md"] = { edits = { { "%-%-model M", "--model Qwen/Qwen3-30B-A3B" },
    { "slots 144", "slots 16" } } },
  ["docs/hub.md"] = { edits = { { ", { refresh = true }", "" } } },
  ["docs/images.md"] = { links = { ["cat.jpg"] = "tests/fixtures/images/turned.jpg" } },
  ["docs/migrating.md"] = { real = { ["configs/datasets"] = MINDSPEED .. "datasets",
    ["configs/model"] = MINDSPEED .. "model",
    ["configs/grpo_qwen25_7b_A3.yaml"] = MINDSPEED .. "grpo_qwen25_7b_A3.yaml" } },
  ["docs/observing.md"] = { before = TRAINED .. ";" .. TRAINED },
  ["docs/offline.md"] = { lua = { ["shuffle.lua"] = "shuffle(words)" } },
  ["docs/plan.md"] = { before = "rille bench all_reduce --ranks 2 -b 1K -e 1M -f 4 -J links.json" },
  ["docs/preprocess.md"] = { before = "mkdir dataset",
    real = { datasets = MINDSPEED .. "datasets" } },
  ["docs/r1-zero.md"] = { edits = { { "size 2$", "size 8" } } },
  ["docs/repl.md"] = { before = TRAINED .. IN_BACKGROUND, edits = {
    { "^rille attach runs/grpo%-1 %-e.*", "%0 -e 'stop()'; wait; rm -r runs" },
    { "^rille grpo .*", "%0" .. IN_BACKGROUND }, { "^rille attach tcp.*", "%0 -e 'stop()'" } } },
  ["docs/units.md"] = { real = { FOLDER = "timeseries", ["latest.csv"] = "timeseries/ETTh1.csv" },
    edits = { { "^rille run %S+", "%0 --steps 1" } } },
  ["docs/workers.md"] = { edits = {
    { "^rille grpo .*", "%0" .. IN_BACKGROUND },
    { "^rille grpo .*%-%-dock%-tcp.*", "%0; until grep -q job-key job.log; do sleep 0.1; done" },
    { "^rille worker .*", "%0 & until [ -s runs/*/metrics.jsonl ]; do kill -0 $!; sleep 0.1; done; "
      .. "sleep 3; rille attach runs/* -e 'stop()'; wait $!; wait; rm -r runs" },
    { "^rille ppo .*", "%0; rm -r runs" } } },
}

local function edited(line, ...)
  for _, pattern in ipairs(NOT_TYPED) do
    line = line:find(pattern) and ":" or line
  end
  for _, edits in ipairs({ ... }) do
    for _, edit in ipairs(edits) do
      line = line:gsub(edit[1], edit[2])
    end
  end
  return line
end

local function folder_for(page, scripts)
  local links = {}
  for name, path in pairs(page.links or {}) do
    links[name] = path
  end
  for name, path in pairs(page.real or {}) do
    links[name] = support.real_data(path)
  end
  local folder = manual.folder(links)
  for name, word in pairs(page.lua or {}) do
    for _, script in ipairs(scripts) do
      if script:find(word, 1, true) then
        support.write(folder .. "/" .. name, script)
      end
    end
  end
  for _, name in ipairs({ "hostfile", "hosts", "hosts.txt" }) do
    support.write(folder .. "/" .. name, "node1\nnode2\nnode3\nnode4\n")
  end
  return folder
end

local function follow(path, commands, scripts)
  local page = PAGES[path] or {}
  local folder = folder_for(page, scripts)
  local lines = { "PATH=" .. support.quote(fs.parent(support.executable)) .. ":$PATH", page.before }
  for _, command in ipairs(commands) do
    lines[#lines + 1] = edited(command, EVERYWHERE, page.edits or {})
  end
  local script = table.concat(lines, "\n")
  local cluster <close> = Cluster.start(4)
  local shell <close> = cluster:spawn({ "sh", "-exc", script }, { folder = folder, timeout = 300,
    environment = script:find("%-%-device cuda") and cuda.environment(VARIABLES) or VARIABLES })
  shell:wait()
  lu.assertEquals(shell.code, 0, shell.stdout:sub(-1000) .. shell.stderr:sub(-1500))
end

local paths = { "README.md" }
for _, name in ipairs(fs.list("docs")) do
  paths[#paths + 1] = name:find("%.md$") and name ~= "tutorial.md" and "docs/" .. name or nil
end
for _, path in ipairs(paths) do
  local commands, scripts = manual.blocks(path)
  if table.concat(commands):find("rille ") then
    T["test_" .. path:match("([^/]+)%.md"):gsub("%W", "_")] = function()
      follow(path, commands, scripts)
    end
  end
end

return T
