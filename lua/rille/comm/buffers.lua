local arguments = require("rille.comm.arguments")
local errors = require("rille.errors")
local plural = require("rille.plural")
local raw_count = require("rille.host.comm").raw_count
local tensors = require("rille.host.tensor")
require("rille.tensor")

--- The inputs and outputs of collectives. Ranks' parts lie along the first axis. A packed matrix is
--- its raw storage, as if that had one axis.
---@class rille.comm.buffers
local M = {}

local function text_of(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

local function is_in_panels(tensor)
  return (select(2, raw_count(tensor)))
end

--- The shape in which a tensor travels.
---@param tensor rille.Tensor
---@return integer[]
local function shape_of(tensor)
  local count, is_flat = raw_count(tensor)
  local shape = not is_flat and tensor.shape
  return shape and shape[1] and shape or { count }
end

--- The length of a tensor's first axis, and the elements in each of those rows.
---@param tensor rille.Tensor
---@return integer rows
---@return integer width
function M.rows(tensor)
  local shape, width = shape_of(tensor), 1
  for axis = 2, #shape do
    width = width * shape[axis]
  end
  return shape[1], width
end

--- A tensor that a call can read: itself, or a contiguous copy.
---@param what string
---@param tensor any
---@return rille.Tensor
function M.readable(what, tensor)
  arguments.tensor(what, "the input", tensor)
  return (tensor:is_contiguous() or is_in_panels(tensor)) and tensor or tensor:detach():contiguous()
end

--- The input and the output of a call that keeps the shape, and is in place without `out`.
---@param what string
---@param input any
---@param out any
---@return rille.Tensor input
---@return rille.Tensor output
function M.alike(what, input, out)
  if out == nil then
    return arguments.tensor(what, "the input", input), input
  end
  input = M.readable(what, input)
  local given, wanted = text_of(arguments.tensor(what, "out", out).shape), text_of(input.shape)
  if given ~= wanted then
    errors.fail("%s: out must have the input's shape %s, not %s", what, wanted, given)
  elseif is_in_panels(out) ~= is_in_panels(input) then
    errors.fail("%s: out must be packed if the input is, and not otherwise", what)
  end
  return input, out
end

--- The output of a call that gives `rows` rows like the input's: `out`, checked, or a new tensor.
---@param what string
---@param input rille.Tensor
---@param rows integer
---@param out any
---@return rille.Tensor
function M.with_rows(what, input, rows, out)
  local shape = shape_of(input)
  shape[1] = rows
  if out == nil then
    return tensors.allocate(shape, input.dtype, input.device)
  end
  local given = text_of(shape_of(arguments.tensor(what, "out", out)))
  if given ~= text_of(shape) then
    errors.fail("%s: out must have the shape %s, not %s%s", what, text_of(shape), given,
      is_in_panels(out) and ", which is its raw storage" or "")
  end
  return out
end

--- Checks a list of each rank's rows. Gives them in elements, and their total in rows.
---@param what string
---@param name string
---@param counts any
---@param size integer
---@param width integer
---@return integer[] elements
---@return integer rows
function M.counts(what, name, counts, size, width)
  if type(counts) ~= "table" or #counts ~= size then
    errors.fail("%s: %s must list the rows of each of the %d ranks", what, name, size)
  end
  local elements, total = {}, 0
  for i, count in ipairs(counts) do
    local rows = arguments.integer(what, "each of " .. name, count)
    if rows < 0 or rows > (1 << 40) // math.max(width, 1) then
      errors.fail("%s: %s gives rank %d %d rows", what, name, i - 1, rows)
    end
    elements[i], total = rows * width, total + rows
  end
  return elements, total
end

--- How a whole is cut among the ranks: evenly, or by `counts`.
---@param what string
---@param name string The name of `counts`.
---@param whole rille.Tensor
---@param counts any
---@param group { rank: integer, size: integer }
---@return integer rows This rank's.
---@return integer count The elements of each part, if they are even; else 0.
---@return integer[]? counts The elements of each part, if they are not.
function M.cut(what, name, whole, counts, group)
  local rows, width = M.rows(whole)
  if counts == nil then
    if rows % group.size ~= 0 then
      errors.fail("%s: %s not divide among %d ranks; give %s", what,
        plural(rows, "row does", "rows do"), group.size, name)
    end
    return rows // group.size, rows // group.size * width
  end
  local elements, total = M.counts(what, name, counts, group.size, width)
  if total ~= rows then
    errors.fail("%s: %s adds up to %s, but the input has %d", what, name, plural(total, "row"),
      rows)
  end
  return counts[group.rank + 1], 0, elements
end

--- The same from the other side: the whole of which each rank has a part.
---@param what string
---@param part rille.Tensor
---@param counts any
---@param group { rank: integer, size: integer }
---@return integer rows The whole's.
---@return integer count
---@return integer[]? counts
function M.join(what, part, counts, group)
  local rows, width = M.rows(part)
  if counts == nil then
    return rows * group.size, rows * width
  end
  local elements, total = M.counts(what, "counts", counts, group.size, width)
  if counts[group.rank + 1] ~= rows then
    errors.fail("%s: counts gives rank %d %s, but it has %d", what, group.rank,
      plural(counts[group.rank + 1], "row"), rows)
  end
  return total, 0, elements
end

return M
