local errors = require("rille.errors")
local plural = require("rille.plural")
local series = require("rille.series")

--- The .tsf files of the Monash forecasting archive.
---@class rille.series.tsf
local M = {}

local TYPES = { string = true, numeric = true, date = true }

--- How many attributes come before each line's values.
local function read_header(lines, path)
  local attributes = 0
  for line, where in lines do
    local tag, value = line:lower():match("^@(%S+)%s*(.*)$")
    if tag == "data" then
      return attributes
    elseif not tag then
      errors.fail("%s: a series comes before the line @data", where)
    elseif tag == "attribute" and not TYPES[value:match("^%S+%s+(%S+)$")] then
      errors.fail("%s: @attribute takes a name, and then string, numeric or date", where)
    elseif tag == "missing" or tag == "equallength" then
      series.boolean(value, tag, where)
    end
    attributes = attributes + (tag == "attribute" and 1 or 0)
  end
  errors.fail("%s has no line @data", path)
end

--- A file's series as the variables of one, each named by its first attribute.
---@param path string
---@return rille.series.Table
function M.read(path)
  local lines, names, length = series.tagged_lines(path), {}, nil
  local attributes, add, finish = read_header(lines, path), series.collector(path)
  for line, where in lines do
    local _, colons = line:gsub(":", "")
    if colons ~= attributes then
      errors.fail("%s: the series has %s, but the header declares %d", where,
        plural(colons, "attribute"), attributes)
    end
    local values = series.values(line:sub(line:match("^.*:()") or 1), where)
    length, names[#names + 1] = length or #values, line:match("^([^:]*):") or tostring(#names + 1)
    if #values ~= length then
      errors.fail("%s: the series has %s and the first has %d; they are taken as the "
        .. "variables of one, so they must be equally long", where, plural(#values, "value"),
        length)
    end
    for _, value in ipairs(values) do
      add(value)
    end
  end
  if not length then
    errors.fail("%s has no series after @data", path)
  end
  return { path = path, names = names,
    values = finish():reshape(#names, length):transpose():contiguous():retain() }
end

return M
