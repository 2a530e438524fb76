local errors = require("rille.errors")
local series = require("rille.series")
local terminal = require("rille.terminal")

--- The dates or numbers that say when each row of a series was taken. The model never sees them:
--- they only show whether the rows are in order and evenly spaced, and label a forecast.
---@class rille.series.stamps
local M = {}

local DAY, MONTHS = 86400, "jan feb mar apr may jun jul aug sep oct nov dec"
local WEEKDAYS = "mon tue wed thu fri sat sun"

local function seconds_at(year, month, day, time)
  if month < 1 or month > 12 or day < 1 or day > 31 then
    return false
  end
  local years, months = year - (month < 3 and 1 or 0), (month + 9) % 12 -- from March
  return (365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day
    - 719469) * DAY + time
end

--- Takes the time of day, and any zone, out of a stamp.
local function time_of(text)
  local first, hours, minutes, seconds, rest = text:match("()(%d%d?):(%d%d):?([%d.]*)(.*)")
  if not first then
    return text, 0
  end
  local half, sign, zone_hours, zone_minutes = rest:match("([ap])%.?m"),
    rest:match("([+-])(%d%d):?(%d*)$")
  hours = half and tonumber(hours) % 12 + (half == "p" and 12 or 0) or tonumber(hours)
  local zone = sign and (sign .. "1") * (zone_hours * 3600 + (tonumber(zone_minutes) or 0) * 60)
  return text:sub(1, first - 1), hours * 3600 + minutes * 60 + (tonumber(seconds) or 0)
    - (zone or 0)
end

--- What a stamp stands for, as a number or in seconds since 1970, if the day comes before the month
--- and if it comes after; false for a reading that is impossible.
---@param text string
---@return (number|false)[]
function M.readings(text)
  local number = series.number(text)
  if number or #text > 64 then
    return { number or false, number or false }
  end
  local date, time = time_of(text:lower())
  local parts, named = {}, nil
  for word in date:gmatch("%a%a%a+") do
    local at = MONTHS:find(word:sub(1, 3), 1, true)
    if not (at or WEEKDAYS:find(word:sub(1, 3), 1, true)) then
      return { false, false }
    end
    named = at and at // 4 + 1 or named
  end
  for digits in date:gmatch("%d+") do
    parts[#parts + 1] = #digits <= 4 and tonumber(digits) or math.maxinteger
  end
  local a, b, c = table.unpack(parts)
  if named and #parts <= 2 and a then
    a, b, c = b and a or 1, named, b or a
  elseif #parts == 2 and a > 31 or #parts == 0 and date ~= text:lower() then
    a, b, c = a or 1970, b or 1, 1
  elseif #parts ~= 3 then
    return { false, false }
  end
  local day_first = a > 31 and seconds_at(a, b, c, time) or a <= 31 and seconds_at(c, b, a, time)
  return { day_first, (a > 31 or named) and day_first or a <= 31 and seconds_at(c, a, b, time) }
end

--- The first row that is unreadable or earlier than the one above. Clocks that were put back an
--- hour are no fault.
local function first_fault(times, is_dated)
  for row, time in ipairs(times) do
    if not time then
      return row
    end
    local back = row > 1 and times[row - 1] - time or 0
    local is_clock_change =
      is_dated and back <= 3600 and row > 2 and times[row - 1] > times[row - 2]
      and time % DAY < 4 * 3600
    if back > 0 and not is_clock_change then
      return row
    end
  end
end

local function usual_gap(times)
  local gaps = {}
  for row = 2, #times do
    gaps[row - 1] = times[row] - times[row - 1]
  end
  table.sort(gaps)
  return gaps[(#gaps + 1) // 2]
end

local function warn_if_uneven(times, where_is)
  local usual, count, first = usual_gap(times), 0, nil
  for row = 2, #times do
    local gap = times[row] - times[row - 1]
    if gap > 1.5 * usual or gap < usual / 1.5 or gap == 0 then
      count, first = count + 1, first or row
    end
  end
  if first then
    terminal.warn(("%s: the time since the row above is not the usual one, in %d of the rows; "
      .. "each row counts as one step"):format(where_is(first), count))
  end
end

--- Refuses rows that are not in the order of time, and warns if they are unevenly spaced.
---@param stamps string[]
---@param where_is fun(row: integer): string
function M.check(stamps, where_is)
  local day_first, month_first = {}, {}
  for row, stamp in ipairs(stamps) do
    day_first[row], month_first[row] = table.unpack(M.readings(stamp))
  end
  if not (day_first[1] or month_first[1]) then
    return terminal.warn(("%s: %s is no date or number, so the order of the rows is not checked")
      :format(where_is(1), series.quote(stamps[1])))
  end
  local is_dated = not tonumber(stamps[1])
  local one, other = first_fault(day_first, is_dated), first_fault(month_first, is_dated)
  if one and other then
    local row = math.max(one, other)
    errors.fail((day_first[row] or month_first[row])
      and "%s: %s is earlier than the row above; sort the rows, oldest first"
      or "%s: %s is not a time like those above; remove the row if it is no step", where_is(row),
      series.quote(stamps[row]))
  end
  local is_day_first = not one and (other or usual_gap(day_first) == nil
    or day_first[#stamps] - day_first[1] <= month_first[#stamps] - month_first[1])
  warn_if_uneven(is_day_first and day_first or month_first, where_is)
end

--- The stamps that follow evenly spaced numbers, or dates as in ISO 8601; otherwise nil.
---@param stamps string[]
---@param count integer
---@return string[]?
function M.following(stamps, count)
  local last, times, following = stamps[#stamps], {}, {}
  local date, clock, zone = last:match("^(%d%d%d%d%-%d%d%-%d%d)([T ]?[%d:]*)([Z+-]?[%d:]*)$")
  local is_count = tonumber(last) and not last:find("^[12][09]%d%d[01]%d+$") -- as 20200131 is not
  for row = math.max(1, #stamps - 20), (date or is_count) and #stamps or 0 do
    times[#times + 1] = M.readings(stamps[row])[1] or nil
  end
  local gap, start = usual_gap(times), M.readings(date and date .. clock or last)[1]
  if not (gap and start) or gap <= 0 or date and gap >= 28 * DAY then -- months differ in length
    return nil
  end
  local format = date and "!%Y-%m-%d" .. clock:gsub("%d+:%d+", "%%H:%%M"):gsub(":%d+", ":%%S")
  for step = 1, count do
    local time = start + step * gap
    following[step] = format and os.date(format .. zone, math.floor(time)) or ("%.15g"):format(time)
  end
  return following
end

return M
