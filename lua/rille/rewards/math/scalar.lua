local budget = require("rille.rewards.math.budget")

--- Complex numbers in floating point. A rational one also carries its residue modulo a prime, which
--- tells 2^100 from 2^100 + 1 in constant time and space.
---@class rille.rewards.math.scalar
local M = {}

---@class rille.rewards.math.Scalar
---@field re number
---@field im number
---@field residue? integer

local PRIME, LARGEST_FACTORIAL, NAN = 2147483629, 3000, 0 / 0

local function new(re, im, residue)
  return { re = re, im = im or 0.0, residue = residue }
end

--- A number that is not known to be rational.
---@type fun(re: number, im?: number): rille.rewards.math.Scalar
M.new = new

local function residue_power(base, exponent)
  local result = 1
  exponent = base == 0 and exponent or exponent % (PRIME - 1)
  while exponent > 0 do
    result = exponent & 1 == 1 and result * base % PRIME or result
    base, exponent = base * base % PRIME, exponent >> 1
  end
  return result
end

--- The scalar of an integer.
---@param n integer
---@return rille.rewards.math.Scalar
function M.integer(n)
  return new(n + 0.0, 0.0, n % PRIME)
end

--- The scalar of a decimal numeral, such as "1.5e3".
---@param text string
---@return rille.rewards.math.Scalar
function M.decimal(text)
  local whole, decimals, exponent = text:match("^(%d*)%.?(%d*)[eE]?(.*)$")
  local residue, digits = 0, whole .. decimals
  for i = 1, #digits do
    residue = (residue * 10 + digits:byte(i) - 48) % PRIME
  end
  local shift = #exponent < 10 and (tonumber(exponent) or 0) - #decimals
  return new(tonumber(text) + 0.0, 0.0, shift and residue * residue_power(10, shift) % PRIME or nil)
end

--- Its distance from 0.
---@param a rille.rewards.math.Scalar
---@return number
function M.size(a)
  return a.im == 0 and math.abs(a.re) or math.sqrt(a.re * a.re + a.im * a.im)
end

local function to_integer(a)
  local n = a.im == 0 and math.abs(a.re) < 2 ^ 53 and math.floor(a.re + 0.5)
  local is_whole = n and (a.residue == n % PRIME or not a.residue and a.re == n)
  return is_whole and math.abs(a.re - n) < 1e-6 and n or nil
end

--- What is left of terms that cancel is only their rounding.
local function sum(x, y, may_cancel)
  return may_cancel and math.abs(x + y) < 1e-13 * math.abs(x) and 0.0 or x + y
end

--- The operations of an expression, by name. Where one is undefined it gives NaN.
---@type table<string, fun(a: rille.rewards.math.Scalar, b: any): rille.rewards.math.Scalar>
local OPERATIONS = {}
M.OPERATIONS = OPERATIONS

function OPERATIONS.negate(a)
  return new(-a.re, -a.im, a.residue and -a.residue % PRIME)
end

function OPERATIONS.add(a, b)
  local residue = a.residue and b.residue and (a.residue + b.residue) % PRIME
  local may_cancel = not residue or residue == 0
  return new(sum(a.re, b.re, may_cancel), sum(a.im, b.im, true), residue)
end

function OPERATIONS.multiply(a, b)
  local residue = a.residue and b.residue and a.residue * b.residue % PRIME
  if a.im == 0 and b.im == 0 then
    return new(a.re * b.re, 0.0, residue)
  end
  return new(sum(a.re * b.re, -a.im * b.im, true), sum(a.re * b.im, a.im * b.re, true))
end

function OPERATIONS.divide(a, b)
  if (b.residue or 0) == 0 and M.size(b) == 0 then
    return new(NAN)
  elseif b.im ~= 0 then
    local square = M.size(b) ^ 2
    return OPERATIONS.multiply(a, new(b.re / square, -b.im / square))
  end
  local is_rational = a.residue and (b.residue or 0) ~= 0
  return new(a.re / b.re, a.im == 0 and 0.0 or a.im / b.re,
    is_rational and a.residue * residue_power(b.residue, -1) % PRIME or nil)
end

local function tidy(x)
  return math.abs(x) < 1e-14 and 0.0 or x
end

local function exp(a)
  local size = math.exp(a.re)
  return a.im == 0 and new(size) or new(size * tidy(math.cos(a.im)), size * tidy(math.sin(a.im)))
end

local function ln(a)
  return new(math.log(M.size(a)), math.atan(a.im + 0.0, a.re)) -- the sum turns -0 into 0
end

function OPERATIONS.power(a, b)
  local n = to_integer(b)
  if M.size(a) == 0 and (a.residue or 0) == 0 then
    return b.re > 0 and a or new(NAN)
  elseif a.im == 0 and n then
    return new(a.re ^ n, 0.0, a.residue and residue_power(a.residue, n))
  elseif a.im == 0 and b.im == 0 and a.re > 0 then
    return new(a.re ^ b.re)
  end
  local index = a.im == 0 and to_integer(OPERATIONS.divide(M.integer(1), b))
  if index and index % 2 == 1 then -- an odd root of a negative number is real
    return new(-(-a.re) ^ b.re)
  end
  return exp(OPERATIONS.multiply(ln(a), b))
end

function OPERATIONS.factorial(a)
  local n = to_integer(a)
  if not n or n < 0 or n > LARGEST_FACTORIAL then
    return new(NAN)
  end
  local size, residue = 1.0, 1
  for k = 2, n do
    size, residue = size * k, residue * k % PRIME
  end
  return new(size, 0.0, residue)
end

function OPERATIONS.binomial(a, b)
  local k, result = to_integer(b), M.integer(1)
  if not k or k < 0 or k > 200 then
    return new(NAN)
  end
  for i = 1, k do
    budget.spend()
    result = OPERATIONS.multiply(result,
      OPERATIONS.divide(OPERATIONS.add(a, M.integer(1 - i)), M.integer(i)))
  end
  return result
end

local function real(f)
  return function(a)
    return new(a.im == 0 and f(a.re) or NAN)
  end
end

local function sin(x) return tidy(math.sin(x)) end
local function cos(x) return tidy(math.cos(x)) end

--- The operations that are written as a name before their argument.
M.FUNCTIONS = {
  sin = real(sin), cos = real(cos), exp = exp, ln = ln,
  tan = real(function(x) return sin(x) / cos(x) end),
  cot = real(function(x) return cos(x) / sin(x) end),
  sec = real(function(x) return 1 / cos(x) end),
  csc = real(function(x) return 1 / sin(x) end),
  arcsin = real(math.asin), arccos = real(math.acos), arctan = real(math.atan),
  sinh = real(function(x) return (math.exp(x) - math.exp(-x)) / 2 end),
  cosh = real(function(x) return (math.exp(x) + math.exp(-x)) / 2 end),
  log = function(a, base) return OPERATIONS.divide(ln(a), ln(base or new(10))) end,
  abs = function(a)
    return a.im ~= 0 and new(M.size(a)) or a.re < 0 and OPERATIONS.negate(a) or a
  end,
  floor = real(function(x) return (x + 1e-12) // 1 end),
  ceil = real(function(x) return -((1e-12 - x) // 1) end),
}
setmetatable(OPERATIONS, { __index = M.FUNCTIONS })

--- Tells whether a scalar has a value that can be compared.
---@param a rille.rewards.math.Scalar
---@return boolean
function M.is_defined(a)
  return a.residue ~= nil or M.size(a) < math.huge
end

--- Tells whether two scalars differ by at most a share of the second.
---@param a rille.rewards.math.Scalar
---@param b rille.rewards.math.Scalar
---@param share number
---@return boolean
function M.is_near(a, b, share)
  return M.size(new(a.re - b.re, a.im - b.im)) <= share * M.size(b) and M.size(b) < math.huge
end

--- Compares exactly if both are rational, and otherwise to within rounding.
---@param a rille.rewards.math.Scalar
---@param b rille.rewards.math.Scalar
---@param rounding number A share of their size.
---@return boolean
function M.equal(a, b, rounding)
  if a.residue and b.residue then
    local have_overflowed = not (M.size(a) < math.huge or M.size(b) < math.huge)
    return a.residue == b.residue and (have_overflowed or M.is_near(a, b, 1e-6))
  end
  return M.is_near(a, b, rounding)
end

return M
