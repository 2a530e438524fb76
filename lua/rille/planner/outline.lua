local Cache = require("rille.engine.cache")
local nn = require("rille.nn")
local shares = require("rille.ranks.shares")

--- What one rank holds of a model, as counts. It follows from the shapes of the weights, so a new
--- family needs nothing here.
---@class rille.Outline
---@field config rille.Config
---@field network rille.Network With no memory.
---@field weights rille.Tensor[] Those of which the rank holds something.
---@field layers rille.LayerOutline[]
---@field hidden integer
---@field matrices integer Elements, as are the next five.
---@field multiplied integer Those of the matrices that go into matmuls.
---@field vectors integer
---@field embedding integer
---@field head integer 0 on a rank that has none.
---@field largest integer
---@field cache_floats integer For each token.
---@field state_floats integer For each sample.

---@class rille.LayerOutline
---@field module rille.Module
---@field kept table<string, number> The floats that the backward pass needs for each token: the
--- layer's `input`, its `norms`' outputs, what `attention` takes and what it has `attended`, what
--- the feed-forward block's activation function takes (`mlp`) and what it gives (`activated`).
---@field outputs number The floats that its matmuls give for each token.
---@field multiplied number The weights that each token meets.

local CLOSES_BLOCK = { o_proj = true, out_proj = true, down_proj = true }

--- The rows and columns of a weight that the rank has, and its elements.
local function held(weight)
  local shape, elements = shares.shape(shares.of(weight))
  return shape[1], shape[2], elements
end

local function add_block(layer, block, opened, closed)
  for _, weight in ipairs(nn.parameters(block or {})) do
    local rows, columns = held(weight)
    if columns and weight:dim() == 2 then
      rows = weight.stack and weight.share.whole[1] // weight.stack * block.per_token or rows
      local name = weight.name:gsub("%.weight$", ""):match("[^.]*$")
      if CLOSES_BLOCK[name] then
        layer.kept[closed] = layer.kept[closed] + columns * (weight.stack and block.per_token or 1)
      end
      if weight.stack or not CLOSES_BLOCK[name] then
        layer.kept[opened] = layer.kept[opened] + rows
      end
      layer.outputs, layer.multiplied = layer.outputs + rows, layer.multiplied + rows * columns
    end
  end
end

---@return rille.LayerOutline
local function outline_layer(module, hidden)
  local mixer, norms = module.self_attn or module.linear_attn, 0
  for name in pairs(module) do
    norms = norms + (tostring(name):find("layernorm$") and hidden or 0)
  end
  local normed = mixer.q_norm and (mixer.heads + mixer.key_heads) * mixer.width or 0
  local layer = { module = module, outputs = 0, multiplied = 0, kept = { input = hidden,
    norms = norms, attention = hidden + normed + (mixer.kept_floats or 0), attended = 0, mlp = 0,
    activated = 0 } }
  add_block(layer, mixer, "attention", "attended")
  add_block(layer, module.mlp, "mlp", "activated")
  return layer
end

--- Outlines a model from its config.
---@param config rille.Config
---@param mesh rille.Mesh
---@param head? "score"
---@return rille.Outline
return function(config, mesh, head)
  local network, weights = require("rille.models.loading").sketch(config, mesh,
    { head = head or "stored" })
  local embedding, modules = network.model.embed_tokens.weight, {}
  local outline = { config = config, network = network, weights = {}, layers = {}, matrices = 0,
    vectors = 0, largest = 0, hidden = embedding:size(2), embedding = select(3, held(embedding)) }
  for _, weight in ipairs(weights) do
    local _, columns, elements = held(weight)
    local kind = columns and "matrices" or "vectors"
    outline[kind], outline.largest = outline[kind] + elements, math.max(outline.largest, elements)
    outline.weights[#outline.weights + 1] = elements > 0 and weight or nil
  end
  local is_last = mesh.places.pipeline == mesh.degrees.pipeline - 1
  local last = network.score or network.lm_head or network.model.embed_tokens
  outline.head = is_last and select(3, held(last.weight)) or 0
  outline.multiplied = outline.matrices
    - (is_last and not (network.score or network.lm_head) and 0 or outline.embedding)
  for _, module in ipairs(network.model.layers) do
    if select(3, held(nn.parameters(module)[1])) > 0 then
      table.insert(modules, module)
      table.insert(outline.layers, outline_layer(module, outline.hidden))
    end
  end
  outline.cache_floats, outline.state_floats = Cache.floats(modules)
  return outline
end
