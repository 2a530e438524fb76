local Vocabulary = require("rille.parallel.vocabulary")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local json = require("rille.json")
local nn = require("rille.nn")
local regions = require("rille.parallel.regions")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- Tensor parallelism (arXiv:1909.08053): each rank computes some of a block's heads or columns,
--- and the ranks sum their outputs. A block says how in its field `split`.
---@class rille.parallel.axes.tensor
local M = {}

--- How a block whose output is a sum over its parts may be divided.
---@class rille.Split
---@field counts string[] The block's fields that count its parts; each becomes a rank's count. The
--- degree must divide the first. A later one is copied if it is less than the degree.
---@field is_uneven? boolean Ranks may have unequal counts.
---@field scaled? table<string, string> Fields that shrink with a count.
---@field weights table<string, table|"once"> By the field of a weight or a linear block: the axis
--- to cut, and the sections along it. A section is a count's name, or that and each part's width.
--- "once" is for a weight that is added to the output.

--- The parts of one count that this rank takes.
---@return rille.Range
local function part_of(block, name, is_first, mesh, where)
  local count, degree, place = block[name], mesh.degrees.tensor, mesh.places.tensor
  if count % degree == 0 or block.split.is_uneven and count > degree then
    return regions.part(count, place, degree)
  elseif not is_first and degree % count == 0 then
    return { place * count // degree + 1, 1 }
  end
  errors.usage("tensor degree %d does not divide the %d %s of %s%s", degree, count,
    name:gsub("_", " "), where, is_first and "" or ", nor is it a multiple of them")
  return {}
end

local function cut(weight, axis, sections, block, parts)
  local size, total, ranges, first = weight:size(axis), 0, {}, 1
  for _, section in ipairs(sections) do
    total = total + block[section[1] or section] * (section[2] or 1)
  end
  assert(size % total == 0, weight.name .. " does not fit the sections of its block's split")
  for i, section in ipairs(sections) do
    local name = section[1] or section
    local width = (section[2] or 1) * size // total
    ranges[i] = { first + (parts[name][1] - 1) * width, parts[name][2] * width }
    first = first + block[name] * width
  end
  shares.keep(weight, axis, ranges)
end

--- Cuts a block's weights and counts. Adds to `once` the paths of what is added to its output.
local function cut_block(block, mesh, where, path, once)
  local split, parts = block.split, {}
  for i, name in ipairs(split.counts) do
    parts[name] = part_of(block, name, i == 1, mesh, where)
  end
  for _, field in ipairs(json.keys(split.weights)) do
    local rule, value = split.weights[field], block[field]
    local bias = type(value) == "table" and value.bias
    if value and rule ~= "once" then
      local sections = { table.unpack(rule, 2) }
      cut(tensor.is_tensor(value) and value or value.weight, rule[1], sections, block, parts)
      if bias and rule[1] == 1 then
        cut(bias, 1, sections, block, parts)
      end
    end
    if value and rule == "once" or bias and rule[1] == 2 then
      once[#once + 1] = table.move({ field, bias and "bias" or nil }, 1, 2, #path + 1,
        { table.unpack(path) })
    end
  end
  for field, name in pairs(split.scaled or {}) do
    block[field] = block[field] // block[name] * parts[name][2]
  end
  for name, part in pairs(parts) do
    block[name] = part[2]
  end
end

--- Puts zeros in the place of a block's weights until the result, a `<close>` variable, ends.
local function without(block, paths)
  local taken = {}
  for i, path in ipairs(paths) do
    local holder, key = block, path[#path]
    for depth = 1, #path - 1 do
      holder = holder[path[depth]]
    end
    taken[i], holder[key] = { holder, key, holder[key] }, holder[key] * 0
  end
  return cleanup(function()
    for _, each in ipairs(taken) do
      each[1][each[2]] = each[3]
    end
  end)
end

local function summed(forward, mesh, once)
  return function(self, ...)
    local inputs = table.pack(...)
    for i = 1, inputs.n do
      inputs[i] = tensor.is_tensor(inputs[i]) and regions.enter(inputs[i], mesh) or inputs[i]
    end
    local _ <close> = mesh.places.tensor > 0 and once[1] and without(self, once) or nil
    return regions.sum(forward(self, table.unpack(inputs, 1, inputs.n)), mesh)
  end
end

--- `path` and `once` are given inside a divided block, which sums for the blocks within it.
local function divide(holder, mesh, where, path, once)
  local is_outermost = holder.split and not path
  if is_outermost then
    path, once = {}, {}
    for _, weight in ipairs(nn.parameters(holder)) do
      weight.share.is_partial = true
    end
    holder.forward = summed(holder.forward, mesh, once)
  end
  if holder.split then
    cut_block(holder, mesh, where, path, once)
  end
  for _, key in ipairs(json.keys(holder)) do
    if nn.is_part(holder[key]) and key ~= "split" then
      divide(holder[key], mesh, where .. "." .. (math.type(key) and key - 1 or key),
        path and table.move({ key }, 1, 1, #path + 1, { table.unpack(path) }), once)
    end
  end
end

--- Divides the blocks of the layers, the embedding and the output matrix.
---@param network rille.Network
---@param mesh rille.Mesh
function M.divide(network, mesh)
  divide(network.model.layers, mesh, "model.layers")
  Vocabulary.divide(network, mesh)
end

return M
