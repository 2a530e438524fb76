local eplb = require("rille.eplb")
local errors = require("rille.errors")
local experts = require("rille.models.experts")
local nn = require("rille.nn")
local plural = require("rille.plural")
local shares = require("rille.ranks.shares")
local tables = require("rille.tables")

--- Which experts a rank holds.
---@class rille.parallel.axes.expert
local M = {}

---@class rille.Axis
---@field map? string Of the expert axis: the file that says which experts each rank holds.
---@field slots? integer Or the room for a layer's experts and their replicas, on all its ranks.

--- Where one layer's experts are. Slots are numbered through the ranks, equally many on each.
---@class rille.Placement
---@field id integer The same on all ranks of its mesh.
---@field mesh rille.Mesh
---@field count integer Of experts.
---@field devices integer[][] The map: each rank's experts, from 0.
---@field held integer[] This rank's, slot by slot.
---@field slots_of table<integer, integer[]> By expert: the slots that take its tokens in turn.

---@class rille.Tensor
---@field placement? rille.Placement Of a stack of experts that is divided among ranks.
---@field expert_rows? rille.Range[] What this rank would keep of that stack's first expert.

--- Each mesh's stacks of experts, by their placement's id.
local stacks = setmetatable({}, { __mode = "k" })

--- A stack that was divided on a mesh.
---@param mesh rille.Mesh
---@param id integer
---@return rille.Module
function M.stack(mesh, id)
  return stacks[mesh][id]
end

--- A rank holds an expert once. If a map names it twice there, the first slot takes both turns, and
--- the second is filled with an expert that gets no tokens, so that the shapes stay the same.
---@param placement rille.Placement
---@param devices integer[][]
function M.assign(placement, devices)
  placement.devices, placement.slots_of, placement.held = devices, {}, {}
  local own, slot_here, spare = placement.mesh.places.expert + 1, {}, 0
  for rank, list in ipairs(devices) do
    local slot_of = rank == own and slot_here or {}
    for i, expert in ipairs(list) do
      slot_of[expert] = slot_of[expert] or (rank - 1) * #list + i - 1
      placement.slots_of[expert] = placement.slots_of[expert] or {}
      table.insert(placement.slots_of[expert], slot_of[expert])
    end
  end
  for i, expert in ipairs(devices[own]) do
    while slot_here[spare] do
      spare = spare + 1
    end
    local is_repeat = slot_here[expert] % #devices[own] ~= i - 1
    placement.held[i], spare = is_repeat and spare or expert, is_repeat and spare + 1 or spare
  end
end

--- The rows of a stack that this rank keeps under its placement.
---@param weight rille.Tensor
---@return rille.Range[]
function M.ranges_of(weight)
  local ranges, rows = {}, weight.share.whole[1] // weight.stack
  for _, expert in ipairs(weight.placement.held) do
    for _, range in ipairs(weight.expert_rows) do
      ranges[#ranges + 1] = { expert * rows + range[1], range[2] }
    end
  end
  return ranges
end

--- The tensor axis may already have cut every expert's rows alike.
local function keep_held(weight, placement)
  local rows, kept = weight.share.whole[1] // weight.stack, {}
  for _, range in ipairs(weight.share.ranges[1] or { { 1, rows } }) do
    kept[#kept + 1] = range[1] <= rows and range or nil
  end
  weight.placement, weight.expert_rows, weight.share.ranges[1] = placement, kept, nil
  shares.keep(weight, 1, M.ranges_of(weight))
end

local function check_layer(where, devices, count)
  local is_placed = {}
  for _, list in ipairs(devices) do
    for _, expert in ipairs(list) do
      if math.type(expert) ~= "integer" or expert < 0 or expert >= count or #list > count then
        errors.fail("%s: the model's experts are 0 to %d, and a device has %s among %d", where,
          count - 1, require("rille.json").encode(expert), #list)
      end
      is_placed[expert] = true
    end
  end
  for expert = 0, count - 1 do
    if not is_placed[expert] then
      errors.fail("%s: no device has expert %d", where, expert)
    end
  end
end

--- The layers of `--expert-map`, if it is for this mesh's degree and not for the other mesh's.
local function read_map(mesh, blocks)
  local axis = mesh.layout.expert
  local path, degrees = axis.map, { axis.degree, axis.sampling or axis.degree }
  local layers = path and require("rille.eplb.files").read_map(path)
  if not layers then
    return nil
  elseif #layers[1] ~= degrees[1] and #layers[1] ~= degrees[2] then
    errors.usage("%s is a map for %s, and --expert-parallel is %d", path,
      plural(#layers[1], "rank"), degrees[1])
  elseif #layers ~= #blocks then
    errors.fail("%s has %s, and the model %d with experts", path, plural(#layers, "layer"), #blocks)
  end
  for i, devices in ipairs(layers) do
    check_layer(("%s: layer %d"):format(path, i - 1), devices, blocks[i].count)
  end
  return #layers[1] == mesh.degrees.expert and layers or nil
end

--- In order; or with `--expert-slots`, as EPLB places equal loads.
local function first_map(count, mesh)
  local degree, slots = mesh.degrees.expert, mesh.layout.expert.slots
  if slots then
    return eplb.place(tables.repeated(1, count), { slots = slots, devices = degree })
  elseif count % degree ~= 0 then
    errors.usage("expert degree %d does not divide the model's %d experts; --expert-slots %d would "
      .. "add replicas", degree, count, count + -count % degree)
  end
  return eplb.in_order(count, degree)
end

--- Keeps this rank's experts of every layer. A critic may have none.
---@param network rille.Network
---@param mesh rille.Mesh
---@param config rille.Config
function M.divide(network, mesh, config)
  local blocks = experts.blocks_of(network)
  if #blocks == 0 and not network.score then
    errors.usage("--expert-parallel needs a model with experts, and %s has none", config.path)
  end
  local layers = blocks[1] and read_map(mesh, blocks)
  stacks[mesh] = stacks[mesh] or setmetatable({ made = 0 }, { __mode = "v" })
  for i, block in ipairs(blocks) do
    local known = stacks[mesh]
    local placement = { id = known.made + 1, mesh = mesh, count = block.count } --[[@as table]]
    known.made, known[placement.id] = placement.id, block.experts
    M.assign(placement, layers and layers[i] or first_map(block.count, mesh))
    block.experts.count = #placement.held
    for _, weight in ipairs(nn.parameters(block.experts)) do
      keep_held(weight, placement)
    end
  end
end

return M
