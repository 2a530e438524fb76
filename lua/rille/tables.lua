--- What Lua's `table` library lacks.
---@class rille.tables
local M = {}

--- Tells whether a list holds a value.
---@param list any[]
---@param value any
---@return boolean
function M.contains(list, value)
  for _, entry in ipairs(list) do
    if entry == value then
      return true
    end
  end
  return false
end

--- The entries of a list as keys, each with the value true.
---@generic T
---@param list T[]
---@return table<T, true>
function M.set_of(list)
  local set = {}
  for _, entry in ipairs(list) do
    set[entry] = true
  end
  return set
end

--- Adds the entries of `more` to the end of `list`.
---@generic T
---@param list T[]
---@param more T[]
---@return T[] list
function M.append(list, more)
  return table.move(more, 1, #more, #list + 1, list)
end

--- The middle one of some numbers, or the higher of two. Sorts the list.
---@param numbers number[]
---@return number?
function M.median(numbers)
  table.sort(numbers)
  return numbers[#numbers // 2 + 1]
end

--- A list of one value, so many times.
---@generic T
---@param value T
---@param count integer
---@return T[]
function M.repeated(value, count)
  local list = {}
  for i = 1, count do
    list[i] = value
  end
  return list
end

--- A new table with the fields of some others. Of two with the same key, the later wins.
---@param ... table? A nil ends them.
---@return table
function M.merged(...)
  local all = {}
  for _, fields in ipairs({ ... }) do
    for key, value in pairs(fields) do
      all[key] = value
    end
  end
  return all
end

return M
