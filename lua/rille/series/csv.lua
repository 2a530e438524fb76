local csv_cells = require("rille.data.csv_cells")
local errors = require("rille.errors")
local plural = require("rille.plural")
local series = require("rille.series")
local stamps = require("rille.series.stamps")
local terminal = require("rille.terminal")
local text_file = require("rille.data.text_file")

--- CSV with a row for each step and a column for each variable, as spreadsheets save it.
---@class rille.series.csv
local M = {}

---@class rille.series.Table
---@field path string
---@field values rille.Tensor [steps, variables]
---@field names? string[] Of the variables.
---@field stamp_name? string Of the column of times.
---@field stamps? string[]
---@field exact? table<string, number[]> Each column before it was rounded to f32, if asked for.

local function set_of(words)
  local set = {}
  for word in words:gmatch("[^ ]+") do
    set[word] = true
  end
  return set
end

local TIME_NAMES = set_of("date time datetime date_time timestamp time_stamp ds")
local GAPS = set_of("? na n/a #n/a nan null none")
local SEPARATORS, LINES_LOOKED_AT = { "\t", ";", "|", "," }, 16
local CONTENT = '[^%s,;|"]'

local function cells_of(line, separator, where, next_line)
  local dialect = { separator = separator, is_padded = true }
  local cells, filled = csv_cells.split(line, dialect, where, next_line), 0
  for i, cell in ipairs(cells) do
    cells[i] = series.trim(cell)
    filled = cells[i] ~= "" and i or filled
  end
  return cells, filled
end

--- The text of the first lines that hold something, the number of the first of them, and the
--- separator that the file announces, if any.
local function first_lines(file)
  local lines, start, announced = {}, nil, nil
  for line, number in text_file.lines(file) do
    local named = not start and csv_cells.announced_separator(line)
    if not named and line:find(CONTENT) then
      lines[#lines + 1], start = line, start or number
    end
    announced = named or announced
    if #lines == LINES_LOOKED_AT then
      break
    end
  end
  return lines, start or 1, announced
end

--- Commas come last: where another separator splits most lines, they are decimal.
local function separator_of(lines)
  for _, separator in ipairs(SEPARATORS) do
    local count = 0
    for _, line in ipairs(lines) do
      count = count + (line:gsub('"[^"]*"', ""):find(separator, 1, true) and 1 or 0)
    end
    if 2 * count > #lines then
      return separator
    end
  end
  return ","
end

local function is_number(cell)
  return series.number((cell:gsub(",", "."))) ~= nil
end

--- Data begins with a time or a number. pandas numbers the columns that have no names from 0.
local function is_data(cells, filled)
  local is_counted = filled > 1
  for i = 1, filled do
    is_counted = is_counted and cells[i] == tostring(i - 1)
  end
  local first = stamps.readings(cells[1])
  return not is_counted and (first[1] or first[2] or is_number(cells[1]))
    and (filled == 1 or is_number(cells[filled]) or is_number(cells[2]))
end

--- The header is the first of the widest lines above the data. Narrower ones are titles.
local function find_header(file)
  local top, start, announced = first_lines(file)
  local separator, header, seen = announced or separator_of(top), { count = 0 }, 0
  local lines = text_file.lines(file)
  for line, number in lines do
    local where, cells, filled = file.path .. ":" .. number, {}, 0
    if number >= start and line:find(CONTENT) then
      seen, cells, filled = seen + 1, cells_of(line, separator, where, lines)
    end
    if filled > 0 and is_data(cells, filled)
      and (filled > 1 or #cells == 1 and header.count <= 1) then
      if header.count == 0 or header.count == 1 and filled > 2 then
        errors.fail("%s: the values have no header above them; add a line that names the columns",
          where)
      end
      header.first_row = cells
      break
    elseif filled > header.count then
      header = { names = cells, count = filled, line = number, separator = separator }
    end
    if seen == LINES_LOOKED_AT then
      break
    end
  end
  return header.names and header or errors.fail("%s is empty", file.path)
end

--- Numbers such as 1.5e-3 and 1.234.567 have the marks of a date too.
local function is_dated(cell, is_first)
  return not is_number(cell) and not cell:find("^[+-]?%d%d?%d?%.%d%d%d[%d.,]*$")
    and (cell:find("%d[-/:.]%w+[-/:.]%d") or cell:find("%d:%d")
      or is_first and stamps.readings(cell)[1])
end

--- The name may have a unit in brackets.
local function is_time_name(name)
  return TIME_NAMES[name:gsub("[%s_]?[([].*", ""):gsub(" ", "_")]
end

--- Sorts the columns into times and variables. One with no name at the left is an index.
local function choose_columns(header, path, first_is_time)
  local times, variables, is_taken, first_row = {}, {}, {}, header.first_row or {}
  for i = 1, header.count do
    local name, cell = header.names[i]:lower(), first_row[i] or ""
    if is_taken[name] and name ~= "" then
      errors.fail("%s:%d: two columns are named %s", path, header.line, series.quote(name))
    elseif is_time_name(name) or is_dated(cell, i == 1) or i == 1 and first_is_time then
      times[#times + 1] = i
    elseif name ~= "" and not name:find("^unnamed: %d+$") then
      variables[#variables + 1] = i
    elseif i > 1 and cell ~= "" then
      errors.fail("%s:%d: column %d has values but no name", path, header.line, i)
    end
    is_taken[name] = true
  end
  if not variables[1] then
    errors.fail("%s:%d: there is no column of values", path, header.line)
  end
  return times, variables
end

--- Whether a number's one comma or point could mark thousands.
local function may_be_grouped(cell)
  return cell:find("^[+-]?[1-9]%d?%d?[.,]%d%d%d$") ~= nil
end

local function refuse_cell(cell, where, name)
  errors.fail("%s: %s in the column %s is not a plain number that fits f32", where,
    series.quote(cell), series.quote(name))
end

--- Reads a cell, and notes in `marks` where decimal points, commas and each column's words were
--- first seen.
local function value_of(cell, marks, where, name)
  local value = series.number(cell)
  if value then
    if not marks.is_point_decimal and cell:find(".", 1, true) then
      marks.point, marks.is_point_decimal = marks.point or { where, cell }, not may_be_grouped(cell)
    end
    return value
  elseif cell == "" or GAPS[cell:lower()] then
    return series.MISSING
  elseif not cell:find("%d") then
    marks.words[name] = marks.words[name] or { cell, where }
    return series.MISSING
  end
  value = series.number((cell:gsub(",", ".", 1))) or refuse_cell(cell, where, name)
  marks.comma = marks.comma or { where, cell }
  marks.is_decimal = marks.is_decimal or not may_be_grouped(cell)
  return value
end

--- Semicolons are usual where a point marks thousands.
local function check_marks(marks, separator)
  if marks.comma and (marks.point or not marks.is_decimal) then
    errors.fail("%s: the comma in %s may be decimal or may mark thousands%s; save the numbers with "
      .. "decimal points only", marks.comma[1], series.quote(marks.comma[2]),
      marks.point and (", and %s has a point"):format(marks.point[1]) or "")
  elseif separator == ";" and marks.point and not marks.is_point_decimal then
    terminal.warn(("%s: the point in %s is read as decimal; if it marks thousands, save the "
      .. "numbers without it"):format(marks.point[1], series.quote(marks.point[2])))
  end
end

--- Iterates over the rows below the header, with their places. With no times to tell, an empty row
--- between others could be a step with every value missing.
local function rows_of(file, header, has_times)
  local lines, empty_at, has_begun = text_file.lines(file), nil, false
  return function()
    for line, number in lines do
      local where = file.path .. ":" .. number
      local cells, filled = cells_of(number >= header.line and line or "", header.separator, where,
        lines)
      if filled == 0 then
        empty_at = empty_at or has_begun and not has_times and #cells >= header.count and where
      elseif #cells < header.count or filled > header.count then
        errors.fail("%s: the row has %s, but the header on line %d has %d", where,
          plural(math.max(filled, math.min(#cells, header.count)), "cell"), header.line,
          header.count)
      elseif empty_at then
        errors.fail("%s: the row is empty; remove it, or write NaN if it is a step", empty_at)
      elseif table.concat(cells, "\n", 1, filled) ~= header.text then
        has_begun = true
        return cells, where
      end
    end
  end
end

local function picked(cells, columns)
  local some = {}
  for i, column in ipairs(columns) do
    some[i] = cells[column]
  end
  return some
end

--- Leaves out the columns that hold only words. A word among numbers is an error.
local function drop_words(found, words)
  local has_numbers, kept, names = found.values:isfinite():any(1):to_list(), {}, {}
  for i, name in ipairs(found.names) do
    if words[name] and (has_numbers[i] or #kept == 0 and i == #found.names) then
      refuse_cell(words[name][1], words[name][2], name)
    elseif words[name] then
      terminal.warn(("%s: the column %s has no numbers, and is left out"):format(found.path,
        series.quote(name)))
    else
      kept[#kept + 1], names[#names + 1] = i - 1, name
    end
  end
  found.values, found.names = found.values:index_select(2, kept):retain(), names
end

--- Reads a file. Its column of times, if it has one, must be in order.
---@param path string
---@param options? { first_is_time: boolean?, exact: boolean? }
---@return rille.series.Table
function M.read(path, options)
  options = options or {}
  local file = series.open(path)
  local header = find_header(file)
  header.text = table.concat(header.names, "\n", 1, header.count)
  local times, variables = choose_columns(header, path, options.first_is_time)
  local found = { path = path, names = picked(header.names, variables), stamps = times[1] and {},
    stamp_name = times[1] and table.concat(picked(header.names, times), " "),
    exact = options.exact and {} or nil }
  local marks, places, add, finish = { words = {} }, {}, series.collector(path)
  for cells, where in rows_of(file, header, times[1]) do
    places[#places + 1] = where
    for i, column in ipairs(variables) do
      local value = value_of(cells[column], marks, where, found.names[i])
      add(value --[[@as number]])
      if found.exact then
        found.exact[found.names[i]] = found.exact[found.names[i]] or {}
        found.exact[found.names[i]][#places] = value
      end
    end
    if found.stamps then
      found.stamps[#places] = table.concat(picked(cells, times), " ")
    end
  end
  check_marks(marks, header.separator)
  if not places[1] then
    errors.fail("%s has no rows below its header on line %d", path, header.line)
  elseif found.stamps then
    stamps.check(found.stamps, function(row) return places[row] end)
  end
  found.values = finish():reshape(#places, #variables)
  drop_words(found, marks.words)
  return found
end

--- One line of CSV.
---@param cells (string|number)[]
---@return string
function M.line(cells)
  local texts = {}
  for i, cell in ipairs(cells) do
    texts[i] = type(cell) == "number" and ("%.7g"):format(cell)
      or cell:find('[",\r\n]') and '"' .. cell:gsub('"', '""') .. '"' or cell
  end
  return table.concat(texts, ",") .. "\n"
end

return M
