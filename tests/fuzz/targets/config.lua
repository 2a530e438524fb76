-- The JSON files of a tiny model's folder, by name, in one object. What loads must also sample.
local documents = require("tests.fuzz.documents")
local fs = require("rille.fs")
local json = require("rille.json")
local support = require("tests.support")

local MODELS = "tests/fixtures/models/"
local FILES = { "config.json", "generation_config.json", "preprocessor_config.json",
  "tokenizer_config.json", "model.safetensors.index.json", "adapter_config.json" }
local KEYS = documents.words([[rope_scaling rope_parameters rope_theta factor beta_fast mscale
  mscale_all_dim original_max_position_embeddings partial_rotary_factor head_dim layer_types
  sliding_window use_sliding_window quantization_config eos_token_id mlp_only_layers rank_pattern
  alpha_pattern revision task_type num_nextn_predict_layers added_tokens_decoder chat_template]])
local VALUES = documents.words([[{"rope_type":"yarn","factor":4} {"type":"linear","factor":1e-300}
  {"quant_method":"fp8","weight_block_size":[1,1]} {"q_proj":3} "SEQ_CLS" "gpt_oss" "qwen3_moe"
  "deepseek_v32" "gemma3_text" ["LlamaForSequenceClassification"] 1024 16384]])

local adapter

local function source_of(family)
  return family == "adapter" and adapter or MODELS .. family
end

local function seed_of(family)
  local files = json.object()
  for _, name in ipairs(FILES) do
    local path = source_of(family) .. "/" .. name
    files[name] = fs.exists(path) and json.read(path) or nil
  end
  return json.encode({ [family] = files })
end

local function seeds()
  adapter = support.temp_path()
  rille.load(MODELS .. "llama", { adapter = { rank = 2, alpha = 4 } }):save(adapter)
  local list = { seed_of("adapter") }
  for _, family in ipairs(fs.list(MODELS)) do
    list[#list + 1] = fs.is_folder(MODELS .. family) and seed_of(family) or nil
  end
  return list
end

local function try_model(folder, family)
  local model = family == "adapter" and rille.load(MODELS .. "llama", { adapter = folder })
    or rille.load(folder)
  assert(math.type(model.context) == "integer" and model.context > 0, "there is no context")
  assert(model.frequencies:abs():sum():item() < math.huge, "a rotary frequency is not finite")
  local ok, problem = pcall(model.generate, model, { { prompt_ids = { 1, 2 } } },
    { max_new_tokens = 2 })
  if not ok and not tostring(problem):find("logits are not finite") then -- by a huge scale
    error(problem, 0)
  end
end

local function read(input)
  local document = json.decode(input)
  local family = json.is_object(document) and json.keys(document)[1]
  if not family or not family:find("^[%w_]+$") or not json.is_object(document[family]) then
    return
  end
  local folder = support.temp_path()
  local _ <close> = require("rille.cleanup")(function() fs.remove_tree(folder) end)
  fs.make_folder(folder)
  for _, name in ipairs(fs.list(source_of(family))) do
    if document[family][name] ~= nil then
      support.write(folder .. "/" .. name, json.encode(document[family][name]))
    else
      fs.symlink(fs.absolute(source_of(family) .. "/" .. name), folder .. "/" .. name)
    end
  end
  try_model(folder, family)
end

return {
  seeds = seeds, read = read, words = KEYS, quick_cases = 40,
  mutate = function(input, random) return documents.mutate(input, random, KEYS, VALUES) end,
}
