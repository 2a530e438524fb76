local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local methods = require("rille.text.jinja.methods")
local strings = require("rille.text.jinja.strings")
local tables = require("rille.tables")
local values = require("rille.text.jinja.values")

--- `a.b`, `a[b]` and `a[b:c:d]`.
---@class rille.text.jinja.lookup
local M = {}

---@param subject any
---@param name any
---@return rille.jinja.Function?
local function method_of(subject, name)
  local of_kind = methods[values.kind(subject)]
  local method = of_kind and of_kind[name]
  return method and function(arguments, named)
    return method(tables.append({ subject }, arguments), named)
  end
end

---@param subject any
---@param key any
---@return any # Nil if there is none.
local function item_of(subject, key)
  local kind = values.kind(subject)
  if kind == "dict" or kind == "namespace" or kind == "loop" then
    limits.spend_bytes(type(key) == "string" and #key or 0)
    return subject[key]
  end
  values.check_defined(subject)
  if math.type(key) ~= "integer" or not (kind == "string" or values.is_sequence(subject)) then
    return nil
  end
  local length = values.length(subject)
  local position = key < 0 and length + key + 1 or key + 1
  if position < 1 or position > length then
    return nil
  elseif kind == "string" then
    return subject:match(utf8.charpattern, utf8.offset(subject, position))
  end
  return subject[position]
end

--- `subject[key]`: an item, or failing that a method.
---@param subject any
---@param key any
---@return any
function M.item(subject, key)
  local item = item_of(subject, key)
  if item ~= nil then
    return item
  end
  return method_of(subject, key) or values.undefined(key, subject)
end

--- `subject.name`: a method, or failing that an item.
---@param subject any
---@param name string
---@return any
function M.attribute(subject, name)
  return method_of(subject, name) or M.item(subject, name)
end

--- Follows a path such as "function.name" or "rows.0".
---@param subject any
---@param path any Nil stands for the subject itself.
---@return any
function M.path(subject, path)
  for _, key in ipairs(type(path) == "string" and strings.split(path, ".") or { path }) do
    subject = M.item(subject, type(key) == "string" and key:find("^%d+$") and tonumber(key) or key)
  end
  return subject
end

--- The first and last positions, from 0, that a slice goes through.
---@param length integer
---@param start any
---@param stop any
---@param step integer
---@return integer first
---@return integer last
local function slice_bounds(length, start, stop, step)
  local low, high = step > 0 and 0 or -1, step > 0 and length or length - 1
  local function clamp(bound, default)
    if bound == json.null then
      return default
    end
    return math.max(low, math.min(high, bound < 0 and bound + length or bound))
  end
  if step > 0 then
    return clamp(start, low), clamp(stop, high) - 1
  end
  return clamp(start, high), clamp(stop, low) + 1
end

--- `subject[start:stop:step]`, with none for a bound left out.
---@param subject any
---@param start any
---@param stop any
---@param step any
---@return any
function M.slice(subject, start, stop, step)
  values.check_defined(subject)
  local kind = values.kind(subject)
  if kind ~= "string" and not values.is_sequence(subject) then
    limits.fail("cannot slice %s", kind)
  end
  for _, bound in ipairs({ start, stop, step }) do
    if (bound ~= json.null and math.type(bound) ~= "integer") or step == 0 then
      limits.fail("a slice needs integers, and a step other than 0")
    end
  end
  step = step == json.null and 1 or step
  local first, last = slice_bounds(values.length(subject), start, stop, step)
  if kind == "string" and step == 1 then
    return subject:sub(utf8.offset(subject, first + 1), utf8.offset(subject, last + 2) - 1)
  end
  local items, taken = values.items(subject), {}
  for i = first, last, step do
    taken[#taken + 1] = items[i + 1]
  end
  return kind == "string" and table.concat(taken) or values.make(kind, taken)
end

return M
