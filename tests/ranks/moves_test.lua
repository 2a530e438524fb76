-- Shares, and the moves between them.
local Mesh = require("rille.parallel.mesh")
local loading = require("rille.models.loading")
local lu = require("luaunit")
local shares = require("rille.ranks.shares")
local training = require("tests.support.training")
local T = {}

local function shapes_on(config, axes, ranks, rank)
  local shapes = {}
  for _, weight in ipairs((select(2, loading.sketch(config, Mesh.new(axes, ranks, rank))))) do
    shapes[weight.name] = shares.shape(weight.share)
  end
  return shapes
end

function T.test_a_large_model_is_laid_out_without_memory()
  local config = loading.config_of(training.folder("qwen2"))
  for key, value in pairs({ hidden_size = 8192, intermediate_size = 29568, vocab_size = 152064,
    num_attention_heads = 64, num_key_value_heads = 8, num_hidden_layers = 4 }) do
    config.values[key] = value
  end
  config.values.layer_types = nil
  local before = rille.device.memory_allocated()
  local shapes = shapes_on(config, { tensor = { degree = 16 }, pipeline = { degree = 2 } },
    64, 37)
  lu.assertTrue(rille.device.memory_allocated() - before < 1 << 20)
  lu.assertEquals(shapes["model.layers.2.self_attn.q_proj.weight"], { 512, 8192 })
  lu.assertEquals(shapes["model.layers.2.self_attn.k_proj.bias"], { 128 }) -- one of 8, on two ranks
  lu.assertEquals(shapes["model.layers.3.mlp.down_proj.weight"], { 8192, 1848 })
  lu.assertEquals(shapes["lm_head.weight"], { 9504, 8192 })
  lu.assertEquals(shapes["model.layers.1.mlp.up_proj.weight"][1], 0)
end

local function reshard(world, folder)
  local rille, Layout = require("rille"), require("rille.parallel.mesh")
  local load, parts = require("rille.models.loading"), require("rille.ranks.shares")
  require("rille.ranks.meeting").comm = world
  local function layout(axes)
    return Layout.new(axes, world.size, world.rank)
  end
  local function count_unlike(model, whole)
    local count, wholes = 0, rille.nn.parameters(whole.network)
    for i, weight in ipairs(rille.nn.parameters(model.network)) do
      local expected = parts.empty(weight.share, {})
      parts.take(expected, wholes[i])
      count = count + (weight:numel() > 0 and weight:ne(expected):sum():item() or 0)
    end
    return count
  end
  local counts = {}
  for _, adapter in ipairs({ false, { rank = 2, alpha = 4 } }) do
    local meeting = require("rille.ranks.meeting")
    meeting.mesh = layout({ tensor = { degree = 2 }, pipeline = { degree = 2 } })
    local whole = rille.load(folder, { adapter = adapter or nil })
    local model = rille.load(folder, { adapter = adapter or nil, divided = true })
    for _, next_layout in ipairs({ layout({ tensor = { degree = 4 } }), layout({}),
      meeting.mesh }) do
      counts[#counts + 1] = count_unlike(model, whole)
      model = load.relaid(model, next_layout)
    end
    counts[#counts + 1] = count_unlike(model, whole)
  end
  return counts
end

function T.test_resharding_there_and_back_keeps_every_bit()
  for _, counts in ipairs(rille.comm.threads(4, reshard, training.folder("qwen3"))) do
    lu.assertEquals(counts, { 0, 0, 0, 0, 0, 0, 0, 0 })
  end
end

return T
