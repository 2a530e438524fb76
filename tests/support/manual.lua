-- Types the shell blocks of a page of the manual, in a folder that has tiny models and made-up
-- files under the names that the pages use.
local dialogues = require("tests.support.dialogues")
local fs = require("rille.fs")
local images = require("tests.support.images")
local json = require("rille.json")
local random_model = require("tests.bench.random_model")
local support = require("tests.support")
local M = {}

local DENSE = { "M", "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct",
  "Qwen/Qwen3-32B", "Qwen/Qwen2.5-1.5B-Instruct", "Qwen/Qwen2.5-7B" }

local function sum(i)
  return ("What is %d + 1?"):format(i), tostring(i + 1)
end

-- For each kind of row, the files that hold it.
local ROWS = {
  { "rows.jsonl train.jsonl test.jsonl completions.jsonl F D", function(prompt, answer)
    return { prompt = prompt, answer = answer, completion = answer }
  end },
  { "problems.jsonl deepscaler.json", function(prompt, answer)
    return { problem = prompt, answer = answer }
  end },
  { "chats.jsonl", function(prompt, answer)
    return { messages = { { role = "user", content = prompt },
      { role = "assistant", content = answer } } }
  end },
  { "pairs.jsonl pairs.json held-out.jsonl", function(prompt, answer)
    return { prompt = prompt, chosen = answer, rejected = "No" }
  end },
  { "tasks.json", function(prompt, answer)
    return { instruction = prompt, output = "It is " .. answer .. " by my count" }
  end },
}

local function link(folder, name, target)
  fs.make_folder(fs.parent(folder .. "/" .. name))
  fs.symlink(fs.absolute(target), folder .. "/" .. name)
end

local dense

-- Makes such a folder. `links` names more files for it, by their paths.
function M.folder(links)
  local folder = support.temp_path()
  dense = dense or random_model(support.temp_path(), { vocab_size = 276, hidden_size = 24,
    intermediate_size = 24, head_dim = 4, num_attention_heads = 12, num_key_value_heads = 12,
    num_hidden_layers = 4, max_position_embeddings = 32768 })
  support.write(dense .. "/chat_template.jinja", dialogues.TEMPLATE)
  for _, name in ipairs(DENSE) do
    link(folder, name, dense)
  end
  fs.make_folder(folder .. "/Qwen/Qwen3-8B")
  support.write(folder .. "/Qwen/Qwen3-8B/config.json",
    json.encode(json.read("tests/fixtures/large_models.json")["Qwen/Qwen3-8B"]))
  link(folder, "Qwen/Qwen3-30B-A3B", "tests/fixtures/models/qwen3_moe")
  link(folder, "Qwen/Qwen2.5-VL-3B-Instruct", images.folder())
  for _, name in ipairs(fs.list("configs")) do
    link(folder, "configs/" .. name, "configs/" .. name)
  end
  for name, target in pairs(links or {}) do
    link(folder, name, target)
  end
  for _, kind in ipairs(ROWS) do
    local lines = {}
    for i = 1, 240 do
      lines[i] = json.encode(kind[2](sum(i))) .. "\n"
    end
    for name in kind[1]:gmatch("%S+") do
      support.write(folder .. "/" .. name, table.concat(lines))
    end
  end
  return folder
end

-- The commands in a page's shell blocks, each on one line, and its Lua blocks.
function M.blocks(page)
  local commands, scripts = {}, {}
  for language, code in fs.read(page):gmatch("\n```(%a*)\n(.-\n)```") do
    if language == "lua" then
      scripts[#scripts + 1] = code
    end
    for line in (language == "sh" and code:gsub("\\\n%s*", "") or ""):gmatch("[^\n]+") do
      if not line:find("^#") then
        commands[#commands + 1] = line:gsub("%s+# .*", "")
      end
    end
  end
  return commands, scripts
end

return M
