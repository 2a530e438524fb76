--- Gemma 3: norms on both sides of each block, and layers with a window between those without. The
--- two kinds have rotary angles of their own.
local blocks = require("rille.models.blocks")
local json = require("rille.json")
local nn = require("rille.nn")
local rope = require("rille.models.rope")

local DEFAULTS = {
  vocab_size = 262208, num_attention_heads = 8, num_key_value_heads = 4, head_dim = 256,
  max_position_embeddings = 131072, tie_word_embeddings = true, sliding_window = 4096,
  hidden_activation = "gelu_pytorch_tanh",
}

local function ropes_of(config, width)
  local by_type = config:object("rope_parameters")
  for _, key in ipairs(by_type and json.keys(by_type.values) or {}) do
    if key ~= "full_attention" and key ~= "sliding_attention" then
      by_type:refuse(key, "this family has settings under full_attention and sliding_attention")
    end
  end
  local function read(settings, theta)
    return rope.read(config, width, { settings = settings or false, theta = theta })
  end
  local full = by_type and by_type:object("full_attention")
  return rope.join(
    read(config:object("rope_scaling") or full,
      (full or config):number("rope_theta", config:number("rope_theta", 1e6))),
    read(by_type and by_type:object("sliding_attention"),
      config:number("rope_local_base_freq", 1e4)))
end

local function forward(self, x, batch)
  x = x + self.post_attention_layernorm(self.self_attn(self.input_layernorm(x), batch))
  return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
end

local function layer(config, index, angles)
  local hidden, bias = config:size("hidden_size"), config:flag("attention_bias")
  local slides = blocks.has_layer_type(config, index, "sliding_attention",
    index % config:size("sliding_window_pattern", 6) ~= 0)
  return nn.module({
    input_layernorm = blocks.norm(config, hidden),
    self_attn = blocks.attention(config, {
      qkv_bias = bias, out_bias = bias, qk_norm = true,
      window = slides and blocks.window(config) or nil,
      scale = config:number("query_pre_attn_scalar", 256) ^ -0.5,
      angles = { slides and angles + 1 or 1, angles },
    }),
    post_attention_layernorm = blocks.norm(config, hidden),
    pre_feedforward_layernorm = blocks.norm(config, hidden),
    mlp = blocks.mlp(config),
    post_feedforward_layernorm = blocks.norm(config, hidden),
  }, forward)
end

---@param config rille.Config
---@return rille.Network
return function(config)
  config = config:with_defaults(DEFAULTS)
  config.has_centred_norms = true
  if config:flag("use_bidirectional_attention") then
    config:refuse("use_bidirectional_attention", "that is an encoder, which draws no tokens")
  elseif config:get("attn_logit_softcapping") ~= nil then
    require("rille.terminal").warn(
      ("%s: as in transformers, attn_logit_softcapping has no effect"):format(config.path))
  end
  local width = select(3, blocks.head_sizes(config))
  local network = blocks.decoder(config, function(index)
    return layer(config, index, width // 2)
  end, ropes_of(config, width))
  network.embedding_scale = config:size("hidden_size") ^ 0.5
  if config:get("final_logit_softcapping") ~= nil then
    network.logit_cap = config:number("final_logit_softcapping")
  end
  return network
end
