--- Qwen2.5-VL: Qwen2, with a vision tower whose vectors stand in for the tokens of images.
local Processor = require("rille.models.image_processor")
local blocks = require("rille.models.blocks")
local json = require("rille.json")
local rope = require("rille.models.rope")
local vision_tower = require("rille.models.vision_tower")

local TEXT = { rms_norm_eps = 1e-5, rope_theta = 1e6, max_position_embeddings = 32768,
  max_window_layers = 80 }
local VISION = { depth = 32, hidden_size = 3584, intermediate_size = 3420, num_heads = 16,
  window_size = 112, out_hidden_size = 3584, fullatt_block_indexes = { 7, 15, 23, 31 } }

--- M-RoPE: the pairs are cut into three sections, for time, rows and columns.
local function positions_of(text)
  local positions = rope.read(text, (select(3, blocks.head_sizes(text))),
    { kinds = { mrope = "default" }, other_keys = "mrope_section" })
  local settings = text:object("rope_scaling") or text:object("rope_parameters") or text
  local sections, pairs = settings:get("mrope_section") or { 16, 24, 24 }, #positions.frequencies
  positions.axes = {}
  for place, size in ipairs(json.is_array(sections) and sections or {}) do
    for _ = 1, math.type(size) == "integer" and math.min(size, pairs + 1 - #positions.axes) or 0 do
      table.insert(positions.axes, (place - 1) % 3)
    end
  end
  if #positions.axes ~= pairs then
    settings:refuse("mrope_section", ("it must be a list that adds up to %d"):format(pairs))
  end
  return positions
end

local function stored_name(name)
  return (name:gsub("^model%.language_model%.", "model."):gsub("^model%.visual%.", "visual."))
end

---@param config rille.Config
---@return rille.Network
return function(config)
  local text = (config:object("text_config") or config):with_defaults(TEXT)
  local given = config:object("vision_config") or config:refuse("vision_config", "it is needed")
  local vision = assert(given):with_defaults(VISION)
  if vision:size("out_hidden_size") ~= text:size("hidden_size") then
    vision:refuse("out_hidden_size", "it must be the text model's hidden_size")
  end
  local network = blocks.decoder(text, function(index)
    local traits = { qkv_bias = true, window = blocks.qwen_window(text, index) }
    return blocks.layer(text, blocks.attention(text, traits), blocks.mlp(text))
  end, positions_of(text))
  network.lm_head = not config:flag("tie_word_embeddings") and network.lm_head or nil
  network.image_processor, network.stored_name = assert(Processor.read(config)), stored_name
  network.visual = vision_tower(vision, network.image_processor)
  return network
end
