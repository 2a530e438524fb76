local errors = require("rille.errors")
local nn = require("rille.nn")
local schedule = require("rille.parallel.pipeline.schedule")
local shares = require("rille.ranks.shares")

--- Which weights a stage of a pipeline holds.
---@class rille.parallel.axes.pipeline
local M = {}

---@class rille.Axis
---@field sizes? string[] Of the pipeline axis: the layers of each chunk, with or without commas.
---@field each? integer Or those of every chunk. By default, a stage has one chunk.

--- How many layers each chunk has.
---@param layers integer
---@param stages integer
---@param axis rille.Axis
---@return integer[]
local function chunk_sizes(layers, stages, axis)
  local sizes, sum, each = {}, 0, axis.each
  for word in table.concat(axis.sizes or {}, ","):gmatch("[^,%s]+") do
    sizes[#sizes + 1] = word:find("^0*[1-9]%d?%d?%d?$") and math.tointeger(tonumber(word))
      or errors.usage("--stage-layers takes numbers of layers from 1, not %s", word)
    sum = sum + sizes[#sizes]
  end
  if #sizes > 0 and (sum ~= layers or #sizes % stages ~= 0) then
    errors.usage("--stage-layers must share out the model's %d layers in a multiple of %d numbers, "
      .. "for --pipeline-parallel %d, not %d layers in %d", layers, stages, stages, sum, #sizes)
  elseif #sizes == 0 and layers % (stages * (each or 1)) ~= 0 then
    errors.usage("--pipeline-parallel %d%s does not divide the model's %d layers; --stage-layers "
      .. "can make unequal stages", stages,
      each and (" times --virtual-stage-layers %d"):format(each) or "", layers)
  end
  for chunk = 1, #sizes > 0 and 0 or each and layers // each or stages do
    sizes[chunk] = each or layers // stages
  end
  return sizes
end

--- Notes each layer's `chunk`, and drops the weights of other stages. The last stage has the last
--- norm and the head, which may be the embedding; the first has all else outside the layers.
---@param network rille.Network
---@param mesh rille.Mesh
function M.divide(network, mesh)
  local stages, stage, layers = mesh.degrees.pipeline, mesh.places.pipeline, network.model.layers
  local holders, done = {}, 0
  local function give(module, holder)
    for _, weight in ipairs(nn.parameters(module)) do
      holders[weight] = holder
    end
  end
  for chunk, size in ipairs(chunk_sizes(#layers, stages, mesh.layout.pipeline)) do
    for index = done + 1, done + size do
      layers[index].chunk = chunk
      give(layers[index], schedule.stage_of(chunk, stages))
    end
    done = done + size
  end
  local head = network.score or network.lm_head
  give({ norm = network.model.norm, head = head }, stages - 1)
  if not head and stage == stages - 1 then
    give(network.model.embed_tokens, stage)
  end
  for _, weight in ipairs(nn.parameters(network)) do
    if (holders[weight] or 0) ~= stage then
      shares.drop(weight)
    end
  end
end

return M
