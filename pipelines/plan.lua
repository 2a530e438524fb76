-- Says what a trainer will need, and what would make it fit, without loading any weights.
local report = require("rille.planner.report")
local rille = require("rille")
local start = require("rille.start")

local target = arg[1] or "-"
if target:find("^%-") then
  rille.command({
    name = "plan",
    summary = "Says what a trainer will need. The trainer's own flags go with those below.",
    options = { { title = "Trainer", { name = "trainer", positional = true, required = true,
      help = "A command such as grpo, or a recipe; it comes first" } },
      require("rille.planner").options, report.options },
    hooks = {},
  })
  rille.errors.usage("rille plan needs the trainer or recipe first, and then the flags")
end

local arguments = { table.unpack(arg, 2) }
arguments.preview = { options = report.options, needs = { model = true }, show = report.show }
if target:lower():find("%.ya?ml$") then
  start.recipe(target, arguments)
else
  start.pipeline(target, arguments)
end
