-- Writes a new feature, reward or pipeline, with its test
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")

local USES = {
  feature = "rille grpo --feature %s ...",
  reward = "rille grpo --reward %s ...",
  pipeline = "rille %s",
}

local options = rille.command({
  name = "new",
  summary = "Writes a feature, reward or pipeline that works as it is, and its test.",
  hooks = {},
  options = { {
    { name = "kind", positional = true, required = true, choices = rille.json.keys(USES),
      help = "What to write" },
    { name = "name", positional = true, required = true, help = "Letters, digits and dashes" },
    { name = "out", default = ".", metavar = "FOLDER", help = "Where the two files go" },
  } },
})

local name = require("rille.run.feature").normal_name((options.name:gsub("%.lua$", "")))
if not name:find("^%l[%l%d-]*$") then
  errors.usage("NAME must be a letter and then letters, digits and dashes, not %q; "
    .. "the folder goes after --out", options.name)
end
local words = { NAME = name, KEY = name:gsub("-", "_") }
local stem = (options.out == "." and "" or options.out:gsub("/*$", "/", 1)) .. words.KEY
local SUFFIXES = { ".lua", "_test.lua" }

for _, suffix in ipairs(SUFFIXES) do
  if fs.exists(stem .. suffix) then
    errors.fail("%s exists already; choose another name", stem .. suffix)
  end
end
fs.make_folder(options.out)
local _ <close> = cleanup(function(problem) -- or the next try would be refused
  if problem then
    os.remove(stem .. SUFFIXES[1])
  end
end)
for _, suffix in ipairs(SUFFIXES) do
  local template = ("%s/lua/rille/run/templates/%s"):format(require("rille.home"), options.kind)
  fs.write(stem .. suffix, (fs.read(template .. suffix):gsub("%u+", words)))
  print(stem .. suffix)
end
require("rille.terminal").note(("test it:  rille %s_test.lua\nuse it:   %s"):format(stem,
  USES[options.kind]:format(stem .. ".lua")))
