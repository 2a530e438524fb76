local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- Plots that a command leaves in a run's folder, under plots/, for its report to draw.
---@class rille.observe.plots
local M = {}

--- Lines over steps that count from 1. A line begins at `first`, and NaN is a gap in it.
---@class rille.Plot
---@field title string
---@field lines { name: string, values: number[], first: integer? }[]

local FORMAT, MOST_POINTS, MOST_PLOTS = 1, 600, 200

--- A long line keeps the value that is farthest from 0 of each run of steps, so that spikes stay.
local function thinned(line)
  local span, values = math.max(1, math.ceil(#line.values / MOST_POINTS)), json.array()
  for first = 1, #line.values, span do
    local kept
    for step = first, math.min(first + span - 1, #line.values) do
      local value = line.values[step]
      kept = value - value == 0 and math.abs(value) >= math.abs(kept or 0) and value or kept
    end
    values[#values + 1] = kept and tonumber(("%.6g"):format(kept)) or json.null
  end
  return { name = line.name, first = line.first or 1, span = span, values = values }
end

--- Writes a set of plots, in place of the one of that name.
---@param folder string The run's.
---@param name string
---@param plots rille.Plot[]
function M.write(folder, name, plots)
  local stored = json.array()
  for i, plot in ipairs(plots) do
    stored[i] = { title = plot.title, lines = json.array() }
    for j, line in ipairs(plot.lines) do
      stored[i].lines[j] = thinned(line)
    end
  end
  fs.make_folder(folder .. "/plots")
  fs.write(("%s/plots/%s.json"):format(folder, name:gsub("[^%w_.-]", "-"):sub(1, 200)),
    json.encode({ format = FORMAT, plots = stored }) .. "\n")
end

--- The first plots of a run, by the names of their sets.
---@param folder string
---@return table[]
function M.read(folder)
  local all = json.array()
  for _, name in ipairs(fs.is_folder(folder .. "/plots") and fs.list(folder .. "/plots") or {}) do
    local path = folder .. "/plots/" .. name
    local set = name:find("%.json$") and json.read(fs.check_ordinary(path))
    if set and not (json.is_object(set) and set.format == FORMAT and json.is_array(set.plots)) then
      errors.fail("%s is not of format %d, which this rille reads", path, FORMAT)
    elseif set then
      table.move(set.plots, 1, math.min(#set.plots, MOST_PLOTS - #all), #all + 1, all)
    end
  end
  return all
end

return M
