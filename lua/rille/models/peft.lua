local Adapter = require("rille.models.adapter")
local Config = require("rille.models.config")
local errors = require("rille.errors")
local files = require("rille.models.files")
local fs = require("rille.fs")
local json = require("rille.json")
local safetensors = require("rille.safetensors")

--- LoRA adapters in PEFT's folders.
---@class rille.models.peft
local M = {}

local CONFIG, WEIGHTS = "/adapter_config.json", "/adapter_model.safetensors"
local PREFIX = "base_model.model."

--- Each of these makes an adapter compute something other than W + scale B A.
local VARIANTS = { "use_dora", "fan_in_fan_out", "lora_bias", "target_parameters",
  "layer_replication", "trainable_token_indices", "alora_invocation_tokens", "use_qalora",
  "arrow_config", "use_bdlora", "kasa_config", "monteclora_config" }
--- The other ways to begin also change the base model's weights.
local STARTS = { [true] = true, [false] = true, gaussian = true, eva = true, orthogonal = true }

--- In transformers, the layers of a model with a vision tower are inside its `language_model`.
local function open_weights(folder)
  local file = safetensors.open(folder .. WEIGHTS)
  files.rename(file, function(name) return (name:gsub("%.language_model%.", ".", 1)) end)
  return file
end

--- Tells whether a folder holds an adapter.
---@param folder string
---@return boolean
function M.holds_adapter(folder)
  return fs.exists(folder .. CONFIG)
end

--- Reads an adapter's config, and refuses all but plain LoRA.
---@param folder string
---@return rille.Config
function M.read_config(folder)
  if not M.holds_adapter(folder) then
    errors.fail("%s is not a folder with an adapter_config.json", folder)
  end
  local config = Config.read(folder .. CONFIG)
  if config:get("peft_type") ~= "LORA" then
    config:refuse("peft_type", "rille reads only LORA")
  elseif (config:get("bias") or "none") ~= "none" then
    config:refuse("bias", "rille reads only adapters that leave biases alone")
  elseif not STARTS[config:get("init_lora_weights") or false] then
    config:refuse("init_lora_weights", "that changes the base model too; convert it to plain LoRA")
  end
  for _, key in ipairs(VARIANTS) do
    local value = config:get(key)
    if value and (type(value) ~= "table" or next(value)) then
      config:refuse(key, "rille reads only plain LoRA")
    end
  end
  return config
end

--- The name of the model that an adapter was trained on.
---@param config rille.Config
---@return string
function M.base_of(config)
  local name, revision = config:get("base_model_name_or_path"), config:get("revision")
  if type(name) ~= "string" or name == "" or name:find("^[/.]") and not fs.is_folder(name) then
    config:refuse("base_model_name_or_path",
      "there is no such model; give it as --model, beside this folder as --adapter or to export")
  end
  return type(revision) == "string" and not fs.is_folder(name) and name .. "@" .. revision or name
end

--- Tells whether an adapter brings a score head.
---@param config rille.Config
---@return boolean
function M.has_score(config)
  return config:get("task_type") == "SEQ_CLS"
end

--- A block's `r` or `lora_alpha`: that of the first key of its pattern that fits, or the general.
local function setting(config, key, pattern_key, name)
  local pattern = config:object(pattern_key)
  for _, ending in ipairs(pattern and json.keys(pattern.values) or {}) do
    local plain = ending:gsub("\\%.", ".")
    if not plain:find("^^?[%w_.]+$") then
      pattern:refuse(ending, "rille takes the endings of names here, not regular expressions")
    elseif plain == "^" .. name or Adapter.ends_with(name, plain) then
      return pattern, ending
    end
  end
  return config, key
end

--- An adapter with the ranks and scales of a stored one, whose factors are not read yet.
---@param config rille.Config
---@param network rille.Network
---@return rille.Adapter
function M.adapter_for(config, network)
  local folder, blocks = fs.parent(config.path), Adapter.blocks_of(network)
  if not fs.exists(folder .. WEIGHTS) then
    errors.fail("%s has no adapter_model.safetensors; PEFT's save_pretrained writes one", folder)
  end
  local adapter = Adapter.new(config.values, folder)
  local file <close> = open_weights(folder)
  for _, name in ipairs(json.keys(blocks)) do
    if file.entries[PREFIX .. name .. ".lora_A.weight"] then
      local holder, key = setting(config, "r", "rank_pattern", name)
      local rank = holder:size(key, 8, 1 << 12)
      holder, key = setting(config, "lora_alpha", "alpha_pattern", name)
      local divisor = config:flag("use_rslora") and math.sqrt(rank) or rank
      adapter:add(name, blocks[name], rank, holder:number(key, 8) / divisor)
    end
  end
  if next(adapter.factors) == nil then
    errors.fail("%s adapts none of this model's layers", file.path)
  end
  return adapter
end

--- Fills an adapter's weights from a folder, which must hold those and no others.
---@param folder string
---@param weights rille.Tensor[]
function M.read_weights(folder, weights)
  local file <close> = open_weights(folder)
  local is_used = {}
  for _, weight in ipairs(weights) do
    is_used[PREFIX .. weight.name] = file.entries[PREFIX .. weight.name]
      or errors.fail("%s: the weight %s is missing", file.path, weight.name)
  end
  for _, name in ipairs(file.names) do
    if not is_used[name] then
      errors.fail("%s: there is no place for the weight %s; rille adapts only the linear blocks in "
        .. "the model's layers", file.path, name)
    end
  end
  for _, weight in ipairs(weights) do
    file:read_into(PREFIX .. weight.name, weight)
  end
end

--- Writes a model's adapter as a folder that PEFT loads, with the tokenizer.
---@param model rille.Model
---@param folder string
---@param dtype "f32"|"bf16"|"f16"
function M.write(model, folder, dtype)
  local config, entries = json.object({ peft_type = "LORA" }), {}
  for _, key in ipairs(json.keys(model.adapter.config)) do
    config[key] = model.adapter.config[key]
  end
  local is_hub = model.folder ~= model.name
  config.base_model_name_or_path = is_hub and model.name:match("^[^@]*")
    or fs.absolute(model.folder)
  config.revision = is_hub and model.folder:match("/(%x+)$") or json.null
  config.task_type = model.network.score and "SEQ_CLS" or "CAUSAL_LM"
  config.modules_to_save = model.network.score and { "score" } or json.null
  config.exclude_modules = config.exclude_modules or model.network.visual and ".*visual.*"
  for i, weight in ipairs(model:parameters()) do
    local name = weight.name:gsub("^model%.", model.network.visual and "%0language_model." or "%0")
    entries[i] = { name = PREFIX .. name, tensor = weight, dtype = dtype }
  end
  safetensors.write(folder .. WEIGHTS, entries)
  files.write_companions(model, folder)
  fs.write(folder .. CONFIG, json.encode(config, { indent = 2 }) .. "\n")
end

return M
