local card = require("rille.data.card")
local fs = require("rille.fs")
local lu = require("luaunit")
local rows = require("tests.support.rows")
local support = require("tests.support")
local T = {}

-- A folder in which each file is one row that holds its name.
local function folder_of(files, readme)
  local folder = support.temp_path()
  for file in files:gmatch("%S+") do
    fs.make_folder(fs.parent(folder .. "/" .. file))
    fs.write(folder .. "/" .. file, file:find("json") and ('{"text": "%s"}'):format(file) or file)
  end
  fs.write(folder .. "/README.md", readme or "# Data")
  return folder
end

local function texts(name, options)
  local found = rows.all(name, options)
  for index, row in ipairs(found) do
    found[index] = row.text
  end
  return table.concat(found, " ")
end

function T.test_ranges_divide_the_rows()
  local path = support.temp_file(".txt", ("0123456789"):gsub(".", "%0\n"))
  for range, expected in pairs({ ["[:3]"] = "0 1 2", ["[-2:]"] = "8 9", ["[1:-7]"] = "1 2",
    ["[75%:]"] = "8 9", ["[50%:75%]"] = "5 6 7", ["[-10.5%:99]"] = "9" }) do
    lu.assertEquals(texts(path .. range), expected)
  end
  lu.assertEquals(texts(path .. "[5:]", { limit = 2 }), "5 6")
  lu.assertStrMatches(select(2, rows.all(path .. "[9:]"))[1], ".*txt:10")
  lu.assertEquals(#rows.all("arithmetic:test[:5]"), 5)
  support.raises("[5:2] has no rows", texts, path .. "[5:2]")
  support.raises("or [90%:], not 0.9", texts, path .. "[:0.9]")
  support.raises("has no splits; take a range", texts, path .. ":test")
  lu.assertEquals(texts(support.temp_file(":a[1:].txt", "x")), "x")
end

function T.test_a_folder_is_its_files_in_order()
  local folder = folder_of("b.json a/c.jsonl LICENSE.txt .hidden.json dataset_info.json")
  lu.assertEquals(texts(folder), "a/c.jsonl b.json")
  lu.assertEquals(texts(folder .. "/", { split = "test", limit = 1 }), "a/c.jsonl")
  lu.assertEquals(texts(folder_of("a.txt b.txt")), "a.txt b.txt")
end

function T.test_names_tell_splits()
  local folder = folder_of("train_1.json eval_train.json train/test.json contest_dev.json")
  lu.assertEquals(texts(folder), "eval_train.json train/test.json train_1.json")
  lu.assertEquals(texts(folder, { split = "test" }), "contest_dev.json")
  lu.assertEquals(texts(folder .. ":val"), "contest_dev.json")
  support.raises('has no split "test", only validation, train', texts, folder .. ":test")
  folder = folder_of("data/train_sft-00000-of-00001.json data/train_gen-00000-of-00001.json")
  lu.assertEquals(texts(folder .. ":train_sft"), "data/train_sft-00000-of-00001.json")
end

function T.test_a_card_tells_configs_and_splits()
  local folder = folder_of("x/a.json x/y/b.json z/test.json", ([[
---
configs:
- config_name: first
  data_dir: z
- config_name: second
  default: true
  data_files:
  - split: train
    path: ["**/b.json", "x/*"]
---]]):gsub("\n", "\r\n"))
  lu.assertEquals(texts(folder), "x/y/b.json x/a.json")
  lu.assertEquals(texts(folder .. ":first:test"), "z/test.json")
  support.raises("choose a config", texts, folder .. ":third:test")
end

function T.test_globs()
  for glob, expected in pairs({ ["a/*.c"] = false, ["a/*/*.c"] = true, ["**"] = true,
    ["**/a/b/x1.c"] = true, ["**/1.c"] = false, ["a/**.c"] = true, ["a/b/x[0-9].?"] = true,
    ["a/b/x[!1].c"] = false, ["a?b/*"] = false, ["a/b/x1"] = false, ["b*"] = false }) do
    lu.assertEquals(card.matches("a/b/x1.c", glob), expected, glob)
  end
end

function T.test_more_files_than_can_be_open()
  local folder = folder_of("0.json")
  for number = 1, 100 do
    support.write(("%s/%d.json"):format(folder, number), "{}")
  end
  local script = ("local rows = rille.data.open(%q) rows:check() print(#rows)"):format(folder)
  local pipe <close> = io.popen("ulimit -n 30; " .. support.command({ "-e", script }))
  lu.assertEquals(pipe:read("a"), "101\n")
end

function T.test_a_card_as_people_save_it()
  local text = '---\t\n"configs":\n- config_name: a\n  default: yes\n---\n'
  for _, line_end in ipairs({ "\n", "\r\n", "\r" }) do
    lu.assertEquals(card.configs("\u{FEFF}" .. text:gsub("\n", line_end), "README.md"),
      { { name = "a", is_default = true, folder = "" } })
  end
end

function T.test_the_lock_files_of_office_programs_are_no_data()
  lu.assertEquals(texts(folder_of("a.txt ~$a.txt .~lock.a.txt __MACOSX/a.txt")), "a.txt")
end

return T
