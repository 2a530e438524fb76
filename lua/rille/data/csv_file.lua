local Records = require("rille.data.records")
local csv_cells = require("rille.data.csv_cells")
local errors = require("rille.errors")
local json = require("rille.json")
local layouts = require("rille.data.layouts")
local plural = require("rille.plural")
local text_file = require("rille.data.text_file")
local trim = require("rille.plain_text").trim

--- Finds the header and the rows of a CSV file, as spreadsheets save one.
---@class rille.data.csv_file
local M = {}

---@class rille.data.Header: rille.data.Dialect
---@field names string[] Empty for a column that has none.
---@field line integer
---@field filled integer How many names are not empty.

local SEPARATORS, MOST_LINES_ABOVE = { ",", ";", "\t", "|" }, 10
local SUM_LABELS = { total = true, totals = true, ["grand total"] = true }

--- Iterates over the lines into which a name on the line `number` may be wrapped.
local function lines_below(file, number)
  local lines = text_file.lines(file)
  return function()
    for line, at in lines do
      if at > number then
        return line
      end
    end
  end
end

--- A line as a header, with the separator that gives it the most names. If none gives several, one
--- by which it cannot be split is kept, so that reading the header says why.
---@return rille.data.Header
local function as_header(file, line, number, separators)
  local best, unsplit = { names = {}, line = number, filled = 0 }, nil
  for _, separator in ipairs(separators) do
    local header = { separator = separator, is_padded = true, line = number, filled = 0 }
    local ok, names = pcall(csv_cells.split, line, header, "", lines_below(file, number))
    header.names, unsplit = ok and names or {}, unsplit or not ok and separator or nil
    for index, name in ipairs(header.names) do
      header.names[index] = trim(name)
      header.filled = header.filled + (name:find("%S") and 1 or 0)
    end
    header.is_padded = line:find(separator .. " ", 1, true) ~= nil and #header.names > 1
    if #header.names > #best.names then
      best = header
    end
  end
  best.separator = #best.names > 1 and best.separator or unsplit
  return best
end

local function has_known_name(header, options)
  for _, name in ipairs(header.names) do
    name = name:lower()
    if layouts.is_known_column(name) or name == (options.prompt_key or "?"):lower() then
      return true
    end
  end
  return false
end

--- The header is the first line, unless only a later one names a known column, and the lines above
--- that one are too short to be rows: a title, say.
---@return rille.data.Header?
local function find_header(file, options)
  local separators, first, widest, seen = SEPARATORS, nil, 1, 0
  for line, number in text_file.lines(file) do
    local announced = not first and csv_cells.announced_separator(line)
    separators = announced and { announced } or separators
    local header = not announced and as_header(file, line, number, separators)
    if header and (header.filled > 0 or #header.names == 0) then
      if has_known_name(header, options) and (not first or header.filled > widest) then
        return header
      end
      first, widest, seen = first or header, math.max(widest, header.filled), seen + 1
      if seen > MOST_LINES_ABOVE then
        break
      end
    end
  end
  return first
end

local function check_header(header, where)
  local is_taken = {}
  for _, name in ipairs(header.names) do
    if name ~= "" and is_taken[name:lower()] then
      errors.fail('%s: two columns are named "%s"', where, name)
    end
    is_taken[name:lower()] = true
  end
  while header.names[#header.names] == "" do
    header.names[#header.names] = nil
  end
end

--- A cell is text, but for a list of messages in JSON.
local function value_of(cell, where, name)
  local quote, key = cell:match("^%s*%[%s*{%s*([\"'])(%l+)%1%s*:")
  if key ~= "role" and key ~= "content" and key ~= "from" then
    return cell ~= "" and cell or json.null
  elseif quote == "'" then
    errors.fail('%s: "%s" holds messages as Python prints them; write them as JSON', where, name)
  end
  return json.decode(cell, ('%s: "%s"'):format(where, name))
end

--- Tells a row from a blank one or a copy of the header, and fails if it does not fit the header.
local function is_row(cells, header, where)
  local names, filled, repeated = header.names, 0, 0
  for index, cell in ipairs(cells) do
    filled = cell:find("%S") and index or filled
    repeated = repeated + (trim(cell) == names[index] and 1 or 0)
  end
  if filled > 0 and (#cells < #names or filled > #names) then
    errors.fail("%s: the row has %s, but the header on line %d has %d; put quotes around a "
      .. "cell that holds the separator or a line break", where, plural(#cells, "cell"),
      header.line, #names)
  end
  return filled > 0 and (repeated < #names or #names == 1)
end

local function decoder(header)
  return function(text, where)
    local row, cells = json.object(), csv_cells.split(text, header, where)
    for index, name in ipairs(header.names) do
      if name ~= "" then
        row[name] = value_of(cells[index] or "", where, name)
      end
    end
    return row
  end
end

--- A spreadsheet's row of sums would otherwise be trained on.
local function refuse_sums(records)
  local row = records:row(records.count)
  local names = json.keys(row)
  local label = tostring(row[names[1]])
  if #names > 1 and SUM_LABELS[trim(label):lower():match("^(.-):?$")] then
    errors.fail('%s: the last row, "%s", looks like a sum; remove it, or move it up if it is data',
      records:where(records.count), label)
  end
end

--- Finds the rows of a file.
---@param file rille.data.File
---@param options rille.data.Options Nothing is read past `limit` rows.
---@return rille.data.Source
function M.open(file, options)
  local header = find_header(file, options) or errors.fail("%s has no rows", file.path)
  ---@cast header rille.data.Header
  local records, lines, row_end = Records.new(file, decoder(header)), text_file.lines(file), 0
  local function next_line()
    local line, number, offset = lines()
    row_end = offset + #(line or "")
    return line, number, offset
  end
  for line, number, offset in next_line do
    local where = file.path .. ":" .. number
    if number == header.line then
      csv_cells.split(line, { separator = header.separator, is_padded = true }, where, next_line)
      check_header(header, where)
    elseif number > header.line
      and is_row(csv_cells.split(line, header, where, next_line), header, where) then
      records:add(offset, row_end - offset, number)
    end
    if records.count == options.limit then
      break
    end
  end
  if records.count > 1 and records.count ~= options.limit then
    refuse_sums(records)
  end
  -- The same rows have the same fingerprint, however they are separated and quoted.
  function records.digested(_, index)
    return json.encode(records:row(index))
  end
  return records
end

return M
