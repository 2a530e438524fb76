--- Qwen2 and Qwen2.5: Llama with biases on q, k and v, and windows in some layers.
local blocks = require("rille.models.blocks")

---@param config rille.Config
---@return rille.Network
return function(config)
  return blocks.decoder(config, function(index)
    local traits = { qkv_bias = true, window = blocks.qwen_window(config, index) }
    return blocks.layer(config, blocks.attention(config, traits), blocks.mlp(config))
  end)
end
