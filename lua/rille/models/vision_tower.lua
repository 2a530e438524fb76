--- Qwen2.5-VL's vision transformer (arXiv:2502.13923): patches in, one vector for each cell out.
local blocks = require("rille.models.blocks")
local json = require("rille.json")
local nn = require("rille.nn")
local poll = require("rille.poll")
local tensor = require("rille.tensor")

local functional = nn.functional
local EPS, BOTH_WAYS = 1e-6, { causal = false }

--- The order that puts each window's cells together, and how many cells each window has.
local function by_windows(image, side)
  local order, sizes = {}, {}
  for top = 0, image.rows - 1, side do
    for left = 0, image.columns - 1, side do
      local before = #order
      for row = top, math.min(top + side, image.rows) - 1 do
        for column = left, math.min(left + side, image.columns) - 1 do
          order[#order + 1] = row * image.columns + column
        end
      end
      sizes[#sizes + 1] = #order - before
    end
  end
  return order, sizes
end

--- What the blocks need of an image whose cells are sorted by window.
local function layout_of(tower, image, device)
  local merge, whole_numbers = tower.merge, { dtype = "i32", device = device }
  local order, sizes = by_windows(image, tower.window)
  local places, undo = {}, {}
  for sorted, cell in ipairs(order) do
    undo[cell + 1] = sorted - 1
    for patch = 0, merge * merge - 1 do
      places[#places + 1] = { cell // image.columns * merge + patch // merge,
        cell % image.columns * merge + patch % merge }
    end
  end
  local function segments(cell_counts)
    local list = {}
    for i, cells in ipairs(cell_counts) do
      list[i] = { -1, 0, cells * merge * merge, cells * merge * merge, 0 }
    end
    return tensor.tensor(list, whole_numbers)
  end
  local angles = (tensor.tensor(places, { device = device }):unsqueeze(3)
    * tensor.tensor(tower.frequencies, { device = device })):reshape(#places, -1)
  return { order = tensor.tensor(order, whole_numbers), undo = tensor.tensor(undo, whole_numbers),
    windows = segments(sizes), whole = segments({ #order }),
    cos = angles:cos(), sin = angles:sin() }
end

local function attend(self, x, layout)
  local qkv = self.qkv(x):reshape(#x, 3, self.heads, -1)
  local q = functional.rope(qkv:select(2, 1):contiguous(), layout.cos, layout.sin)
  local k = functional.rope(qkv:select(2, 2):contiguous(), layout.cos, layout.sin)
  local out = functional.attention(q, k, qkv:select(2, 3):contiguous(),
    self.sees_all and layout.whole or layout.windows, BOTH_WAYS)
  return self.proj(out:reshape(#x, -1))
end

local function block(config, heads, sees_all)
  local width = config:size("hidden_size")
  return nn.module({
    norm1 = blocks.norm(config, width, EPS), norm2 = blocks.norm(config, width, EPS),
    mlp = blocks.mlp(config, true),
    attn = nn.module({
      heads = heads, sees_all = sees_all, qkv = blocks.linear(config, width, 3 * width, true),
      proj = blocks.linear(config, width, width, true),
    }, attend),
  }, function(self, x, layout)
    x = x + self.attn(self.norm1(x), layout)
    return x + self.mlp(self.norm2(x))
  end)
end

local function encode(self, patches, image)
  local scope <close> = tensor.scope()
  local layout, cells = layout_of(self, image, patches.device), image.rows * image.columns
  local kernel = self.patch_embed.proj.weight
  local x = patches:reshape(cells, -1):index_select(1, layout.order):reshape(patches.shape)
  x = functional.linear(x, kernel:reshape(#kernel, -1))
  for _, each in ipairs(self.blocks) do
    poll()
    local inner <close> = tensor.scope()
    x = inner:keep(each(x, layout))
  end
  x = self.merger.mlp(self.merger.ln_q(x):reshape(cells, -1))
  return scope:keep(x:index_select(1, layout.undo))
end

--- The blocks, counted from 0, that attend over the whole image.
local function full_blocks(config)
  local list, is_full = config:get("fullatt_block_indexes"), {}
  for _, index in ipairs(json.is_array(list) and list or { false }) do
    if math.type(index) ~= "integer" then
      config:refuse("fullatt_block_indexes", "it must be a list of whole numbers")
    end
    is_full[assert(index)] = true
  end
  return is_full
end

---@param config rille.Config The `vision_config`.
---@param processor rille.ImageProcessor
---@return rille.Module
return function(config, processor)
  local width, heads = config:size("hidden_size"), config:size("num_heads", nil, 4096)
  local merge, patch = processor.merge, processor.patch
  local window, joined = config:size("window_size") // (merge * patch), width * merge * merge
  if width % (4 * heads) ~= 0 or width // heads > 4096 then
    config:refuse("num_heads", "a head's width must be a multiple of 4, up to 4096")
  elseif window == 0 then
    config:refuse("window_size", "it must hold at least one cell")
  elseif config:size("in_channels", config:size("in_chans", 3)) ~= 3 then
    config:refuse("in_channels", "rille reads RGB images")
  end
  local rope = config:object("rope_parameters")
  local theta, pairs = rope and rope:number("rope_theta", 10000) or 10000, width // heads // 4
  local frequencies, list, is_full = {}, {}, full_blocks(config)
  for pair = 1, pairs do
    frequencies[pair] = theta ^ ((1 - pair) / pairs)
  end
  for index = 1, config:size("depth", nil, 1024) do
    list[index] = block(config, heads, is_full[index - 1])
  end
  local kernel = nn.unset(width, 3, processor.frames, patch, patch)
  return nn.module({
    merge = merge, window = window, frequencies = frequencies, blocks = list,
    patch_embed = { proj = { weight = kernel } },
    merger = {
      ln_q = blocks.norm(config, width, EPS),
      mlp = nn.sequential(blocks.linear(config, joined, joined, true), functional.gelu,
        blocks.linear(config, joined, config:size("out_hidden_size"), true)),
    },
  }, encode)
end
