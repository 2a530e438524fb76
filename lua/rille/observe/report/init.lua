local Records = require("rille.observe.records")
local curves = require("rille.observe.report.curves")
local fs = require("rille.fs")
local groups = require("rille.observe.report.groups")
local home = require("rille.home")
local json = require("rille.json")
local option_values = require("rille.options.values")
local plots = require("rille.observe.plots")
local run_files = require("rille.observe.run_files")

--- One HTML page about some runs. It holds its data as JSON, which page.js draws.
---@class rille.observe.report
local M = {}

local MOST_CHANGES = 100

local function title_of(change)
  local is_named = change.action ~= "set" and type(change.name) == "string"
  local words = { change.action, is_named and change.name or nil }
  for _, name in ipairs(json.is_object(change.options) and json.keys(change.options) or {}) do
    if change.action == "set" or name:gsub("_", "-") ~= change.name then
      words[#words + 1] = ("%s = %s"):format(name, option_values.show(change.options[name]))
    end
  end
  return groups.excerpt(table.concat(words, " "), 400)
end

--- The first live changes, and how many there are in all.
local function read_changes(path)
  local records <close> = Records.open(path)
  local changes, count = {}, 0
  for change in records.next, records do
    count = count + 1
    if type(change.action) ~= "string" then
      require("rille.errors").fail("%s: the change at step %d has no action", path, change.step)
    elseif count <= MOST_CHANGES then
      local detail = change.error or change.source
      changes[count] = { step = change.step, title = title_of(change),
        detail = detail and groups.excerpt(detail) }
    end
  end
  return changes, count
end

--- The page's text.
---@param folders string[]
---@param sample_ranges number[][] The steps whose samples it may show.
---@return string
function M.page(folders, sample_ranges)
  local stored, runs = {}, {}
  for i, folder in ipairs(folders) do
    stored[i] = run_files.read(folder)
    local run = { name = groups.excerpt(stored[i].folder), pipeline = stored[i].pipeline,
      status = stored[i].status, metrics = curves.read(stored[i].folder .. "/metrics.jsonl") }
    run.changes, run.change_count = read_changes(stored[i].folder .. "/changes.jsonl")
    run.samples = groups.read(stored[i].folder .. "/samples.jsonl", sample_ranges)
    run.plots = plots.read(stored[i].folder)
    runs[i] = run
  end
  local data = { runs = runs, options = run_files.options(stored) }
  local here = home .. "/lua/rille/observe/report/page."
  local parts = { style = fs.read(here .. "css"), script = fs.read(here .. "js") }
  -- With no "<" in it, no text can end the element that holds it.
  parts.data = json.encode(data):gsub("<", "\\u003c")
  return (fs.read(here .. "html"):gsub("{{(%l+)}}", parts))
end

return M
