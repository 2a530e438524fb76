-- Changes to an input that know nothing of its format. `random` is like `math.random`.
local M = {}

local LONGEST = 1 << 17
local EDGES = { 0, 1, -1, 2, 0x7f, 0x80, 0xff, 0x7fff, 0xffff, 1 << 20, (1 << 31) - 1, 1 << 31,
  (1 << 32) - 1, 1 << 32, 1 << 40, 1 << 62, math.maxinteger, math.mininteger }
local NUMERALS = { "1e999", "-0", "0.5", "1e-400", "nan", "0x10", "9223372036854775808",
  ("9"):rep(400) }

function M.pick(list, random)
  return list[random(#list)]
end

-- An integer near `old`, or one at which lengths and counts tend to break.
function M.integer(old, random)
  return random(2) == 1 and old + random(-4, 4) or M.pick(EDGES, random) + random(-1, 1)
end

local function replace(input, at, length, text)
  return input:sub(1, at - 1) .. text .. input:sub(at + length)
end

local function some_length(random)
  return random(1 << random(0, 7))
end

local function set_byte(input, at, random)
  return replace(input, at, 1, string.char(random(0, 255)))
end

local function flip_bit(input, at, random)
  return replace(input, at, 1, string.char((input:byte(at) or 0) ~ 1 << random(0, 7)))
end

local function set_length_field(input, at, random)
  local width = 1 << random(0, 3)
  local old = string.unpack("<I" .. width, input:sub(at, at + width - 1) .. ("\0"):rep(width))
  local field = string.pack("<i8", M.integer(old, random)):sub(1, width)
  return replace(input, at, width, random(4) == 1 and field:reverse() or field)
end

local function set_numeral(input, at, random)
  local first, digits = input:match("()(%d+)", at)
  local new = random(4) == 1 and M.pick(NUMERALS, random)
    or M.integer(math.tointeger(tonumber(digits or "0")) or 0, random)
  return replace(input, first or at, #(digits or ""), tostring(new))
end

local function cut(input, at, random)
  return replace(input, at, random(8) == 1 and #input or some_length(random), "")
end

local function repeat_part(input, at, random)
  return replace(input, at, 0, input:sub(at, at + random(0, 15)):rep(1 << random(0, 10)))
end

local function splice(input, at, random, donors)
  local donor, length = M.pick(donors, random), some_length(random)
  local from = random(#donor + 1)
  return replace(input, at, length * random(0, 1), donor:sub(from, from + length - 1))
end

local function put_word(input, at, random, _, words)
  local word = words[1] and M.pick(words, random) or "\0"
  return replace(input, at, M.pick({ 0, #word, #input:match("^[%w_]*", at) }, random), word)
end

local KINDS = { set_byte, flip_bit, set_length_field, set_numeral, cut, repeat_part, splice,
  put_word, put_word }

-- Makes one change. `donors` are inputs to take parts from, and `words` is a dictionary.
function M.apply(input, random, donors, words)
  return M.pick(KINDS, random)(input, random(#input + 1), random, donors or { input }, words or {})
    :sub(1, math.max(#input, LONGEST))
end

return M
