local errors = require("rille.errors")
local plural = require("rille.plural")
local series = require("rille.series")
local stamps = require("rille.series.stamps")
local terminal = require("rille.terminal")

--- The .ts files of the UEA and UCR archives, sktime and aeon.
---@class rille.series.ts
local M = {}

---@class rille.series.Case
---@field values rille.Tensor [longest channel, channels], with NaN past the end of a shorter one.
---@field lengths integer[] By channel.
---@field label? string As it is written.
---@field target? number In a file for regression.
---@field where string

local BOOLEANS = { timestamps = true, univariate = true, missing = true, equallength = true,
  targetlabel = true }
local COUNTS = { dimensions = "dimensions", dimension = "dimensions",
  serieslength = "serieslength" }
local MOST_VALUES_A_BYTE = 64

local function read_labels(header, value, where)
  local switch, labels = value:match("^(%S*)%s*(.*)$")
  header.classlabel, header.labels = series.boolean(switch, "classLabel", where), {}
  if header.classlabel and labels == "" then
    errors.fail("%s: @classLabel true must be followed by the labels", where)
  end
  for label in labels:gmatch("%S+") do
    header.labels[label:lower()] = true
  end
end

local function read_header(lines, path)
  local header, is_empty = {}, true
  for line, where in lines do
    local written, value = line:match("^@(%S+)%s*(.*)$")
    local tag = written and written:lower()
    is_empty = false
    if tag == "data" and value ~= "" then
      errors.fail("%s: @data takes no value; the cases begin on the next line", where)
    elseif tag == "data" and header.classlabel and header.targetlabel then
      errors.fail("%s: @classLabel and @targetLabel are both true", where)
    elseif tag == "data" then
      return header
    elseif tag == "classlabel" then
      read_labels(header, value, where)
    elseif BOOLEANS[tag] then
      header[tag] = series.boolean(value, written, where)
    elseif COUNTS[tag] then
      header[COUNTS[tag]] = value:find("^0*[1-9]%d*$") and math.tointeger(tonumber(value))
        or errors.fail("%s: @%s must be an integer above 0, not %s", where, written,
          series.quote(value))
    end
  end
  errors.fail(is_empty and "%s is empty" or "%s has no line @data", path)
end

--- The parts of a line between colons, but for those within a tuple's brackets.
local function fields_of(line, header, where)
  local fields, first, at = {}, 1, 1
  while true do
    local found = line:find(header.timestamps and "[:(]" or ":", at)
    if found and line:sub(found, found) == "(" then
      at = line:match("^[^()]*%)()", found + 1)
      if not at then
        errors.fail("%s: a tuple is not closed", where)
      end
    else
      fields[#fields + 1] = series.trim(line:sub(first, found and found - 1))
      if not found then
        return fields
      end
      first, at = found + 1, found + 1
    end
  end
end

local function check_stamp(stamp, header, where)
  local day_first, month_first = table.unpack(stamps.readings(stamp))
  local kind = stamp:find("^[+-]?%d+$") and "integers"
    or (day_first or month_first) and not tonumber(stamp) and "dates"
    or errors.fail("%s: the stamp %s is neither an integer nor a date", where, series.quote(stamp))
  header.stamps = header.stamps or kind
  if kind ~= header.stamps then
    errors.fail("%s: the stamp %s comes after stamps that are %s; use one kind", where,
      series.quote(stamp), header.stamps)
  end
end

local function tuples_of(field, header, where)
  local values, at = {}, 1
  repeat
    local tuple, comma, after = field:match("^%s*%(([^)]*)%)%s*(,?)()", at)
    if not tuple or comma == "" and after <= #field then
      errors.fail(at > #field and "%s: a channel ends with a comma"
        or "%s: with @timeStamps true, a channel is (stamp,value),(stamp,value)...", where)
    end
    local stamp, value = tuple:match("^(.*),(.*)$")
    if not stamp then
      errors.fail("%s: the tuple %s has no comma", where, series.quote(tuple))
    end
    check_stamp(series.trim(stamp), header, where)
    values[#values + 1], at = series.value(value, where), after
  until comma == ""
  return values
end

local function check_label(label, header, where)
  if label == "" or label:find(",") and not header.labels[label:lower()] then
    errors.fail("%s: the case has no label after its last colon", where)
  elseif not header.labels[label:lower()] then
    local text = ("%s: the label %s is not among those of @classLabel"):format(where,
      series.quote(label))
    if header.timestamps then
      errors.fail("%s", text)
    end
    header.labels[label:lower()] = true
    terminal.warn(text)
  end
  return label
end

local function check_shape(lengths, header, where)
  header.dimensions = header.dimensions or #lengths
  if #lengths == 0 or #lengths ~= header.dimensions then
    errors.fail("%s: the case has %s, where the file has %d", where, plural(#lengths, "channel"),
      math.max(1, header.dimensions))
  elseif header.univariate and #lengths > 1 then
    errors.fail("%s: the case has %d channels, but @univariate is true", where, #lengths)
  end
  for channel, length in ipairs(header.equallength and lengths or {}) do
    header.serieslength = header.serieslength or length > 0 and length or nil
    if length > 0 and length ~= header.serieslength then
      errors.fail("%s: channel %d has %s, but with @equalLength true all have %d", where,
        channel, plural(length, "value"), header.serieslength)
    end
  end
end

---@return rille.series.Case
local function read_case(line, header, where)
  local fields, case, longest = fields_of(line, header, where), { lengths = {}, where = where }, 0
  case.label = header.classlabel and check_label(table.remove(fields), header, where) or nil
  case.target = header.targetlabel and series.value(table.remove(fields), where) or nil
  for i, field in ipairs(fields) do
    fields[i] = field == "" and {} or header.timestamps and tuples_of(field, header, where)
      or series.values(field, where)
    case.lengths[i], longest = #fields[i], math.max(longest, #fields[i])
  end
  check_shape(case.lengths, header, where)
  if longest * #fields > MOST_VALUES_A_BYTE * #line then
    errors.fail("%s: padding its channels to one length takes over %d values for each byte of the "
      .. "line", where, MOST_VALUES_A_BYTE)
  end
  header.count = (header.count or 0) + longest * #fields
  series.check_count(header.count, where)
  for _, channel in ipairs(fields) do
    for step = #channel + 1, longest do
      channel[step] = series.MISSING
    end
  end
  case.values = series.tensor(fields):transpose():retain()
  return case
end

--- The cases of a file, in order.
---@param path string
---@return rille.series.Case[]
function M.read(path)
  local lines, cases = series.tagged_lines(path), {}
  local header = read_header(lines, path)
  for line, where in lines do
    if line:find("^@") then
      errors.fail("%s: a tag comes after @data", where)
    end
    cases[#cases + 1] = read_case(line, header, where)
  end
  return cases[1] and cases or errors.fail("%s has no cases after @data", path)
end

return M
