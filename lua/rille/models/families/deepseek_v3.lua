--- DeepSeek-V3, R1 and Moonlight: latent attention, and experts that a biased sigmoid chooses.
local blocks = require("rille.models.blocks")
local experts = require("rille.models.experts")
local json = require("rille.json")
local latent_attention = require("rille.models.latent_attention")
local nn = require("rille.nn")
local rope = require("rille.models.rope")
local tensor = require("rille.tensor")

local DEFAULTS = {
  q_lora_rank = 1536, kv_lora_rank = 512, qk_nope_head_dim = 128, qk_rope_head_dim = 64,
  v_head_dim = 128, rope_interleave = true, max_position_embeddings = 4096,
  first_k_dense_replace = 3, moe_intermediate_size = 2048, n_routed_experts = 256,
  n_shared_experts = 1, num_experts_per_tok = 8, n_group = 8, topk_group = 4,
  norm_topk_prob = true, routed_scaling_factor = 2.5,
}

--- Keys of DeepSeek's own code, for which transformers takes these values whatever they say.
local ASSUMED = { { "scoring_func", "sigmoid" }, { "topk_method", "noaux_tc" },
  { "moe_layer_freq", 1 } }

--- Sets to minus infinity the scores outside the groups whose two best experts are best.
local function within_best_groups(scores, groups, kept)
  local grouped = scores:reshape(#scores, groups, scores:size(2) // groups)
  local best = experts.top(grouped:topk(2, 3):sum(3), kept)
  local is_kept = best:unsqueeze(2)
    :eq(tensor.arange(groups, { dtype = "i32", device = scores.device }):unsqueeze(2)):any(3, true)
  return grouped:where(is_kept, -math.huge):reshape(scores.shape)
end

--- The bias evens out the experts' load. It decides which are chosen, and not their weights.
---@return rille.Chooser
local function chooser(config)
  local count = config:size("n_routed_experts")
  local groups = config:size("n_group", 1, count)
  local kept, factor = config:size("topk_group", 1, groups), config:number("routed_scaling_factor")
  local normalizes = config:flag("norm_topk_prob")
  if count % groups ~= 0 or kept < groups and count == groups then
    config:refuse("n_group", "it must cut n_routed_experts into equal groups of two or more")
  elseif config:size("num_experts_per_tok") > count // groups * kept then
    config:refuse("num_experts_per_tok", "the topk_group best groups have fewer experts")
  end
  return function(logits, block)
    local scores = logits:sigmoid()
    local biased = scores:detach() + block.gate.e_score_correction_bias:detach()
    local chosen = experts.top(kept < groups and within_best_groups(biased, groups, kept) or biased,
      block.per_token)
    local weights = scores:gather(2, chosen)
    return chosen, (normalizes and weights / (weights:sum(2, true) + 1e-20) or weights) * factor
  end
end

local function is_dense(config, index)
  local types, first = config:get("mlp_layer_types"), config:get("first_k_dense_replace")
  local kind = json.is_array(types) and types[index]
  if types ~= nil and kind ~= "dense" and kind ~= "sparse" then
    config:refuse("mlp_layer_types", "it must give dense or sparse for each layer")
  elseif math.type(first) ~= "integer" then
    config:refuse("first_k_dense_replace", "it must be a whole number")
  end
  return kind == "dense" or types == nil and index <= first
end

local function mixture(config)
  local inner = config:size("moe_intermediate_size")
  local shared = (config:get("n_shared_experts") or 0) ~= 0
    and blocks.mlp(config, false, inner * config:size("n_shared_experts")) or nil
  local block = experts.block(config, { count_key = "n_routed_experts", inner = inner,
    choose = chooser(config), shared = shared })
  local bias = nn.unset(block.count)
  block.gate.e_score_correction_bias, bias.is_fixed = bias, true
  return block
end

---@param config rille.Config
---@param make_indexer? fun(config: rille.Config): rille.Module For sparse attention.
---@return rille.Network
return function(config, make_indexer)
  config = config:with_defaults(DEFAULTS)
  for _, rule in ipairs(ASSUMED) do
    if (config:get(rule[1]) or rule[2]) ~= rule[2] then
      config:refuse(rule[1], "this family has " .. rule[2])
    end
  end
  if config:size("qk_rope_head_dim", nil, 4096) % 2 ~= 0 then
    config:refuse("qk_rope_head_dim", "it must be even")
  end
  local network = blocks.decoder(config, function(index)
    local attention = latent_attention.block(config, make_indexer and make_indexer(config))
    return blocks.layer(config, attention,
      is_dense(config, index) and blocks.mlp(config) or mixture(config))
  end, rope.read(config, config:size("qk_rope_head_dim")))
  local count = #network.model.layers
  -- The layers that predict further tokens follow the model's own.
  local skipped = config:get("num_nextn_predict_layers") or config:get("num_mtp_layers") or 1
  function network.stored_name(name)
    local beyond = (tonumber(name:match("^model%.layers%.(%d+)%.")) or -1) - count
    return (beyond < 0 or beyond >= (tonumber(skipped) or 0)) and name or nil
  end
  return network
end
