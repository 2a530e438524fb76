local lpeg = require("lpeg")

--- Finds numbers in prose, in time linear in its length.
---@class rille.rewards.numbers
local M = {}

--- A number, or the digits of an integer too long for one. Equal values compare equal.
---@alias rille.rewards.Value number|string

local P, R, S = lpeg.P, lpeg.R, lpeg.S
local LONGEST_BOX = 256

---@param text string
---@return rille.rewards.Value
local function value_of(text)
  local plain = text:gsub("[^%d.eE+-]", "")
  local whole = plain:match("^(%d+)$") or plain:match("^(%d+)%.0+$")
  if whole then
    whole = whole:sub(whole:find("[^0]") or #whole)
    return #whole > 18 and whole or tonumber(whole) --[[@as integer]]
  end
  return tonumber(plain) or plain
end

local function quotient(top, bottom)
  local is_numeric = math.type(top) and math.type(bottom) and bottom ~= 0
  return is_numeric and top / bottom or top .. "/" .. bottom
end

local function negative(value)
  return math.type(value) and -value or "-" .. value
end

local digit = R("09")
local follows_term = lpeg.B(R("09", "az", "AZ") + S(")]}"))
local thousands = (P(",\\!") + "," + "{,}" + "\\,") * digit * digit * digit * -digit
local whole = digit * digit ^ -2 * thousands ^ 1 + digit ^ 1
local decimals = "." * digit ^ 1
local bare_decimals = -follows_term * -lpeg.B(".") * decimals
local exponent = S("eE") * S("+-") ^ -1 * digit ^ 1
local decimal = (whole * decimals ^ -1 + bare_decimals) * exponent ^ -1 / value_of
local latex_fraction = "\\" * S("dt") ^ -1 * "frac{" * decimal * "}{" * decimal * "}"
local magnitude = (latex_fraction + decimal * "/" * decimal) / quotient + decimal
local currency = P("\\$") + "$" + "€" + "£" + "¥" + "₹"
-- In "5-3" and "COVID-19" the dash is no sign.
local minus = -follows_term * (P("-") + "−")
local number = minus * currency ^ -1 * magnitude / negative + magnitude

local next_number = (1 - number) ^ 0 * number * lpeg.Cp()
local number_at_once = (S(" \t\r\n*:") + currency) ^ 0 * number

--- The last number in a text.
---@param text string
---@return rille.rewards.Value?
function M.last(text)
  local last
  local value, at = next_number:match(text)
  while value do
    last = value
    value, at = next_number:match(text, at)
  end
  return last
end

local HARMLESS_COMMANDS = {}
for command in ("text textbf mathrm mathbf mbox frac dfrac tfrac circ"):gmatch("%a+") do
  HARMLESS_COMMANDS[command] = true
end

--- The value of a text that is one number, perhaps with a unit: `$18`, `x = 5`, `7 \text{ cm}`.
---@param text string
---@return rille.rewards.Value?
function M.only(text)
  text = text:match("^.*=(.*)$") or text
  for command in text:gmatch("\\(%a+)") do
    if not HARMLESS_COMMANDS[command] then
      return nil -- \sqrt{2} is not 2
    end
  end
  local value, at = next_number:match(text)
  return value and not next_number:match(text, at) and value or nil
end

--- `string.gmatch`, for a pattern that captures a position.
---@type fun(text: string, pattern: string): fun(): integer
local ends_of = string.gmatch

--- The last answer that is marked by `####` or `\boxed{}`.
---@param text string
---@return boolean is_marked
---@return rille.rewards.Value? value Absent if the box holds something other than a number.
function M.marked(text)
  local last_mark, marked_value = 0, nil
  for at in ends_of(text, "####()%f[^#]") do
    local value = number_at_once:match(text, at)
    if value then
      last_mark, marked_value = at, value
    end
  end
  for at in ends_of(text, "\\boxed *()") do
    local box = at > last_mark and text:sub(at, at + LONGEST_BOX):match("^%b{}")
    if box and box:find("[^{}%s]") then
      last_mark, marked_value = at, M.only(box:sub(2, -2))
    end
  end
  return last_mark > 0, marked_value
end

--- The number that a text gives as its answer: the marked one, or else the last.
---@param text string
---@return rille.rewards.Value?
function M.final(text)
  local is_marked, value = M.marked(text)
  if is_marked then
    return value
  end
  return M.last(text)
end

return M
