-- Configs whose sizes are absurd.
local fs = require("rille.fs")
local json = require("rille.json")
local limits = require("tests.support.limits")
local training = require("tests.support.training")
local T = {}

local function refused(part, family, changes)
  limits.refused(part, "rille.load(...)", training.variant(family, function(config)
    for key, value in pairs(json.decode(changes)) do
      config[key] = value
    end
  end))
end

function T.test_sizes()
  refused("num_hidden_layers is 1000000000; it must be a whole number up to 1024", "llama",
    '{"num_hidden_layers": 1000000000}')
  refused("up to 16777216", "llama", '{"vocab_size": 16777217}')
  refused("config.json: its sizes are too large", "llama",
    '{"hidden_size": 16777216, "vocab_size": 16777216}')
  refused("up to 4096", "deepseek_v3", '{"qk_rope_head_dim": 16777216}')
  refused("up to 256", "qwen3_moe", '{"num_hidden_layers": 1024, "num_local_experts": 16384}')
  refused("at most 4096", "qwen3_moe", ('{"mlp_only_layers": [%s0]}'):format(("0,"):rep(4096)))
end

function T.test_sizes_are_held_against_the_weights_before_memory_is_taken()
  refused("where the model needs", "llama", '{"hidden_size": 65536, "vocab_size": 1000000}')
end

function T.test_files()
  for name, mib in pairs({ ["config.json"] = 16, ["generation_config.json"] = 16,
    ["model.safetensors.index.json"] = 128 }) do
    local folder = training.variant("qwen2")
    fs.truncate(folder .. "/" .. name, (mib << 20) + 1)
    limits.refused(("%s is over the limit of %d bytes"):format(name, mib << 20),
      "rille.load(...)", folder)
  end
end

return T
