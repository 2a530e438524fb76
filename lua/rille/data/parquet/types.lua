local json = require("rille.json")
local unless = require("rille.data.parquet.damage").unless

--- Turns a column's bytes into values. What JSON has no type for becomes text: dates and times in
--- ISO 8601, decimals with all their digits.
---@class rille.data.parquet.types
local M = {}

local PHYSICAL = { [0] = "boolean", "int32", "int64", "int96", "float", "double", "bytes", "fixed" }
local WIDTHS = { int32 = 4, int64 = 8, int96 = 12, float = 4, double = 8 }
local FORMATS = { int32 = "<i4", int64 = "<i8", float = "<f", double = "<d" }
local DAY, JULIAN_DAY_OF_1970, MAX_DECIMAL_DIGITS = 86400, 2440588, 76
local FIRST_SECOND, LAST_SECOND = -62135596800, 253402300799 -- of the years 1 and 9999

--- Older files have only a converted type. These are the logical types that they stand for.
local MILLIS, MICROS = { unit = { millis = {} }, is_utc = true }, { unit = {}, is_utc = true }
local UNSIGNED = { integer = { is_signed = false } }
local CONVERTED = {
  [0] = { string = {} }, { map = {} }, { map = {} }, { list = {} }, { enum = {} }, { decimal = {} },
  { date = {} }, { time = MILLIS }, { time = MICROS }, { timestamp = MILLIS },
  { timestamp = MICROS }, UNSIGNED, UNSIGNED, UNSIGNED, UNSIGNED, [19] = { json = {} },
}

--- The logical type of a schema's element.
---@param element table
---@return table
function M.logical(element)
  return element.logical_type or CONVERTED[element.converted_type] or {}
end

local function text(bytes)
  return unless(utf8.len(bytes) and bytes, "a string is not UTF-8")
end

local function half_float(bytes)
  local bits = string.unpack("<I2", bytes)
  local exponent, fraction = bits >> 10 & 31, bits & 1023
  local size = exponent == 31 and (fraction == 0 and math.huge or 0 / 0)
    or exponent == 0 and fraction * 2.0 ^ -24 or (1024 + fraction) * 2.0 ^ (exponent - 25)
  return bits >> 15 == 1 and -size or size
end

local function uuid(bytes)
  return ("xxxx-xx-xx-xx-xxxxxx"):gsub("x", "%%02x"):format(bytes:byte(1, 16))
end

--- Writes a big-endian number in two's complement, divided by 10^scale.
local function decimal(bytes, scale)
  unless(#bytes > 0 and #bytes <= 32 and scale >= 0 and scale <= MAX_DECIMAL_DIGITS,
    "a decimal is out of range")
  local is_negative, digits = bytes:byte() >= 128, { 0 }
  for at = 1, #bytes do
    local carry = is_negative and 255 - bytes:byte(at) + at // #bytes or bytes:byte(at)
    local place = 1
    while digits[place] or carry > 0 do
      carry = carry + 256 * (digits[place] or 0)
      digits[place], carry, place = carry % 10, carry // 10, place + 1
    end
  end
  local written = (table.concat(digits) .. ("0"):rep(scale + 1 - #digits)):reverse()
  local point = #written - scale
  return (is_negative and "-" or "") .. written:sub(1, point) .. (scale > 0 and "." or "")
    .. written:sub(point + 1)
end

--- A time outside the calendar's years stays a number of seconds.
local function moment(format, seconds, nanoseconds, zone)
  if seconds < FIRST_SECOND or seconds > LAST_SECOND then
    return seconds
  end
  local fraction = nanoseconds == 0 and "" or (".%09d"):format(nanoseconds):gsub("000$", "")
  return os.date(format, seconds) .. fraction .. zone
end

local function old_timestamp(bytes)
  local nanoseconds, day = string.unpack("<i8i4", bytes)
  return moment("!%FT%T", (day - JULIAN_DAY_OF_1970) * DAY + nanoseconds // 1000000000,
    nanoseconds % 1000000000, "")
end

local function unsigned_32(number)
  return number & 0xFFFFFFFF
end

--- From 2^63 on it becomes the nearest float. Halving keeps the lowest bit, which can break a tie.
local function unsigned_64(number)
  return number < 0 and (number >> 1 | number & 1) * 2.0 or number
end

--- What to make of a column's integers, if they are more than numbers.
local function integer_meaning(logical, physical)
  local clock = logical.timestamp or logical.time
  if clock then
    local tick = clock.unit.millis and 1000000 or clock.unit.nanos and 1 or 1000
    local per_second = 1000000000 // tick
    return function(ticks)
      return moment(logical.time and "!%T" or "!%FT%T", ticks // per_second,
        ticks % per_second * tick, logical.timestamp and clock.is_utc and "+00:00" or "")
    end
  elseif logical.date and physical == "int32" then
    return function(days) return moment("!%F", days * DAY, 0, "") end
  elseif logical.integer and not logical.integer.is_signed then
    return physical == "int32" and unsigned_32 or unsigned_64
  end
end

local function converter(element, physical, width)
  local logical, format = M.logical(element), FORMATS[physical]
  local is_integer = physical == "int32" or physical == "int64"
  if physical == "boolean" then
    return function(byte) return byte == "\1" end
  elseif logical.decimal then
    local scale = logical.decimal.scale or element.scale or 0
    return function(bytes) return decimal(is_integer and bytes:reverse() or bytes, scale) end
  elseif format then
    local meaning = is_integer and integer_meaning(logical, physical)
    return function(bytes)
      local number = string.unpack(format, bytes)
      return meaning and meaning(number) or number
    end
  elseif logical.json then
    return function(bytes) return json.decode(bytes) end
  end
  return physical == "int96" and old_timestamp or logical.float16 and width == 2 and half_float
    or logical.uuid and width == 16 and uuid or (logical.string or logical.enum) and text
    or tostring
end

---@class rille.data.parquet.Type
---@field physical string
---@field width? integer In bytes, if all values have the same.
---@field is_text boolean
---@field convert fun(bytes: string): any

--- The type of a leaf of the schema.
---@param element table
---@return rille.data.parquet.Type
function M.of(element)
  local physical, width = unless(PHYSICAL[element.type], "a column has no type"), nil
  if physical == "fixed" then
    width = element.type_length or 0
    unless(width > 0 and width < 1 << 31, "a column has no width")
  end
  width = width or WIDTHS[physical]
  local convert = converter(element, physical, width)
  return { physical = physical, width = width, convert = convert, is_text = convert == text }
end

return M
