--- Slurm's node lists, such as `node[01-03,07],gpu7`.
---@class rille.ranks.node_list
local M = {}

--- The most names that a list, or a whole hostfile, may stand for.
M.MOST_NAMES = 100000

local LONGEST_NAME = 255

--- Splits at the commas that are outside brackets.
---@param text string
---@return string[]
function M.split(text)
  local items, start, is_inside = {}, 1, false
  for position, mark in (text .. ","):gmatch("()([][,])") do
    if mark ~= "," then
      is_inside = mark == "["
    elseif not is_inside or position > #text then
      items[#items + 1] = position > start and text:sub(start, position - 1) or nil
      start = position + 1
    end
  end
  return items
end

--- The numbers between one pair of brackets, each as wide as its range's lower bound.
local function numbers_of(ranges, most)
  local numbers = {}
  for range in (ranges .. ","):gmatch("([^,]*),") do
    local first, last = range:match("^(%d+)%-(%d+)$")
    first, last = first or range, last or range
    if not first:find("^%d+$") or #first > 18 or #last > 18 then
      return nil, ("%q is no number or range of numbers"):format(range:sub(1, 40))
    elseif tonumber(last) < tonumber(first) then
      return nil, ("the range %s runs backwards"):format(range)
    elseif #numbers + tonumber(last) - tonumber(first) + 1 > most then
      return nil, ("the range %s makes more than %d hosts"):format(range, M.MOST_NAMES)
    end
    for number = tonumber(first), tonumber(last) do
      numbers[#numbers + 1] = ("%0" .. #first .. "d"):format(number)
    end
  end
  return numbers
end

--- The lists of which a name takes one entry each. A bracket with one number joins the text around
--- it, so that each list but the last at least doubles the names.
local function factors_of(item)
  local factors, fixed, count, length, start = {}, "", 1, 0, 1
  while true do
    local text, ranges, after = item:match("^([^][]*)%[([^][]*)%]()", start)
    text = text or item:sub(start)
    length, fixed = length + #text, fixed .. text
    if length > LONGEST_NAME then
      return nil, ("a host name is longer than %d characters"):format(LONGEST_NAME)
    elseif text:find("[][]") then
      return nil, ("the brackets of %q do not match"):format(item:sub(1, 60))
    elseif ranges == nil then
      factors[#factors + 1] = { fixed }
      return factors
    end
    local numbers, problem = numbers_of(ranges, M.MOST_NAMES // count)
    if numbers == nil then
      return nil, problem
    end
    local widest = 0
    for i, number in ipairs(numbers) do
      numbers[i], widest = fixed .. number, math.max(widest, #number)
    end
    factors[#factors + 1], fixed = numbers[2] and numbers, numbers[2] and "" or numbers[1]
    count, length, start = count * #numbers, length + widest, after
  end
end

--- The names that one item of a list stands for. Several brackets multiply, the last fastest.
---@param item string
---@return string[]? names
---@return string? problem
function M.expand(item)
  local names, factors, problem = { "" }, factors_of(item)
  for _, factor in ipairs(factors or {}) do
    local longer = {}
    for _, name in ipairs(names) do
      for _, part in ipairs(factor) do
        longer[#longer + 1] = name .. part
      end
    end
    names = longer
  end
  return factors and names, problem
end

return M
