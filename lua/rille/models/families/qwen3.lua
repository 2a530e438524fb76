--- Qwen3: Llama with a norm over each head of q and k, and windows in some layers.
local blocks = require("rille.models.blocks")

---@param config rille.Config
---@return rille.Network
return function(config)
  local bias = config:flag("attention_bias")
  return blocks.decoder(config, function(index)
    local window = blocks.qwen_window(config, index)
    local traits = { qkv_bias = bias, out_bias = bias, qk_norm = true, window = window }
    return blocks.layer(config, blocks.attention(config, traits), blocks.mlp(config))
  end)
end
