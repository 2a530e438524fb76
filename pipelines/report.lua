-- Writes one HTML page with runs' curves, options, live changes and samples
local steps = require("rille.observe.steps")

local options = rille.command({
  name = "report",
  summary = "Writes one HTML page with runs' curves, options, live changes and samples.",
  hooks = {},
  options = { {
    { name = "run", type = "list", positional = true, required = true, metavar = "RUN",
      help = "The folders of the runs, which may be under way" },
    { name = "out", metavar = "FILE.html",
      help = "By default report.html, in the run's folder if there is one run" },
    { name = "sample_steps", default = "1-", metavar = "STEPS",
      help = "Shows samples of up to 40 steps spread over these, such as 120-130" },
  } },
  check = function(given)
    return given.out and rille.fs.is_folder(given.out)
      and ("--out names the page's file, and %s is a folder"):format(given.out)
      or steps.problem(given, "sample_steps")
  end,
})

local ranges = steps.parse(options.sample_steps) --[[@as number[][] ]]
local page = require("rille.observe.report").page(options.run, ranges)
local path = options.out or (#options.run == 1 and options.run[1]:gsub("/*$", "/", 1) or "")
  .. "report.html"
rille.fs.write_result(path, page)
print(path)
