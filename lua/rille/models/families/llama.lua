--- Llama 2 and 3, SmolLM and SmolLM2.
local blocks = require("rille.models.blocks")

---@param config rille.Config
---@return rille.Network
return function(config)
  local bias = config:flag("attention_bias")
  return blocks.decoder(config, function()
    local attention = blocks.attention(config, { qkv_bias = bias, out_bias = bias })
    return blocks.layer(config, attention, blocks.mlp(config, config:flag("mlp_bias")))
  end)
end
