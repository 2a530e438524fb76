local Config = require("rille.models.config")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local model_files = require("rille.hub.model_files")
local moves = require("rille.ranks.moves")
local safetensors = require("rille.safetensors")
local shares = require("rille.ranks.shares")
local stored = require("rille.models.stored")
local tables = require("rille.tables")

--- A model's weights and their companions in a Hugging Face folder.
---@class rille.models.files
local M = {}

local WEIGHTS, INDEX = "/model.safetensors", "/model.safetensors.index.json"

local COMPANIONS = { "generation_config.json", "tokenizer.json", "tokenizer_config.json",
  "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja",
  "chat_template.json", "preprocessor_config.json", "processor_config.json" }

local function is_inside(name)
  return type(name) == "string" and not (name:find("^/") or name:find("\0", 1, true)
    or ("/" .. name .. "/"):find("/%.%./"))
end

local function weight_paths(folder)
  if fs.exists(folder .. WEIGHTS) then
    return { folder .. WEIGHTS }
  elseif not fs.exists(folder .. INDEX) then
    errors.fail("%s has no model.safetensors, nor an index of shards", folder)
  end
  local index = Config.read(folder .. INDEX)
  local map = Config.new(index:get("weight_map"), index.path, "weight_map.")
  local paths, seen = {}, {}
  for _, name in ipairs(json.keys(map.values)) do
    local shard = map.values[name]
    if not is_inside(shard) then
      map:refuse(name, "it must name a file in the model's folder")
    elseif not seen[shard] then
      paths[#paths + 1], seen[shard] = folder .. "/" .. shard, true
    end
  end
  return paths
end

--- Tells whether a folder stores every matrix in bf16.
---@param folder string
---@return boolean
function M.has_bf16_matrices(folder)
  for _, path in ipairs(weight_paths(folder)) do
    local file <close> = safetensors.open(path)
    for _, entry in pairs(file.entries) do
      if #entry.shape >= 2 and entry.dtype ~= "BF16" and entry.dtype ~= "U8" then -- MXFP4 fits
        return false
      end
    end
  end
  return true
end

--- Gives an open file's tensors the model's names, and leaves out those that get none.
---@param file rille.safetensors.File
---@param stored_name fun(name: string): string?
function M.rename(file, stored_name)
  local names, entries = {}, {}
  for _, name in ipairs(file.names) do
    local own = stored_name(name)
    if own then
      names[#names + 1], entries[own] = own, file.entries[name]
    end
  end
  file.names, file.entries = names, entries
end

--- Opens a folder's weights, and adds their files to `files`.
---@return table<string, rille.safetensors.File> file_of By tensor.
local function open_weights(folder, stored_name, files)
  local file_of = {}
  for i, path in ipairs(weight_paths(folder)) do
    files[i] = safetensors.open(path)
    if stored_name then
      M.rename(files[i], stored_name)
    end
    for _, name in ipairs(files[i].names) do
      if file_of[name] then
        errors.fail("%s: %s is in %s too", path, name, file_of[name].path)
      end
      file_of[name] = files[i]
    end
  end
  return file_of
end

--- Checks that a folder holds these parameters in their shapes, and no others.
---@param folder string
---@param parameters rille.Tensor[] They need have no memory yet.
---@param stored_name? fun(name: string): string? The network's.
---@param take? fun(parameter: rille.Tensor, file: any, pieces: rille.StoredPiece[]?) Is then given
--- each, with the file that has it as it is, or else its pieces.
function M.check_weights(folder, parameters, stored_name, take)
  local files = {}
  local _ <close> = cleanup(function()
    for _, file in ipairs(files) do
      file:__close()
    end
  end)
  local file_of = open_weights(folder, stored_name, files)
  local source, pieces = stored.new(folder, file_of), {}
  source.is_used["lm_head.weight"] = true -- a tied model may store it all the same
  for _, parameter in ipairs(parameters) do
    pieces[parameter] = source:find(parameter, shares.whole_shape(parameter))
  end
  for _, name in ipairs(json.keys(file_of)) do
    if not source.is_used[name] and not name:find("rotary_emb%.inv_freq$") then
      errors.fail("%s: config.json has no place for the weight %s", file_of[name].path, name)
    end
  end
  if take then
    for _, parameter in ipairs(parameters) do
      take(parameter, file_of[parameter.name], pieces[parameter])
    end
  end
end

--- Fills every parameter from the folder. All files and shapes are checked before any is filled.
---@param folder string
---@param parameters rille.Tensor[]
---@param stored_name? fun(name: string): string? The network's.
function M.read_weights(folder, parameters, stored_name)
  M.check_weights(folder, parameters, stored_name, function(parameter, file, pieces)
    if pieces then
      stored.read_into(pieces, parameter)
    else
      file:read_into(parameter.name, parameter)
    end
  end)
end

--- The files besides the config and the weights that go with a model, by name. They are read when
--- it is loaded, since its folder may be a checkpoint that is pruned before the model is saved.
---@param folder string
---@return table<string, string>
function M.read_companions(folder)
  local texts = {}
  for _, name in ipairs(tables.append(model_files.named_templates(folder), COMPANIONS)) do
    texts[name] = model_files.read_own(folder, name)
  end
  return texts
end

--- Writes what `read_companions` read.
---@param model rille.Model
---@param folder string
function M.write_companions(model, folder)
  for _, file in ipairs(json.keys(model.companions)) do
    fs.make_folder(fs.parent(folder .. "/" .. file))
    fs.write(folder .. "/" .. file, model.companions[file])
  end
end

local DTYPE_NAMES = { f32 = "float32", bf16 = "bfloat16", f16 = "float16" }

--- Writes a folder that transformers loads: the weights, and the source's config and tokenizer.
--- An adapter is merged in.
---@param model rille.Model
---@param folder string
---@param dtype "f32"|"bf16"|"f16"
function M.write(model, folder, dtype)
  local config, entries = json.object(), {}
  for _, key in ipairs(json.keys(model.config.values)) do
    config[key] = model.config.values[key]
  end
  config.quantization_config = nil
  config.auto_map = nil -- it names Python files, which are not copied
  local name = DTYPE_NAMES[dtype]
    or errors.fail("a model is saved as f32, bf16 or f16, not %s", dtype)
  config.torch_dtype, config.dtype = config.torch_dtype and name, name
  local last, last_values -- one weight is whole at a time
  local function values_of(weight)
    if weight ~= last then
      if last_values then
        last_values:free()
      end
      local values = model.adapter and model.adapter:merged(weight) or moves.whole(weight)
      last, last_values = weight, require("rille.host.tensor").view(values):retain()
    end
    return last_values
  end
  for _, parameter in ipairs((model.base or model):parameters()) do
    -- Rounding a router's bias would change which experts it chooses.
    stored.add_entries(entries, parameter, values_of,
      parameter.is_fixed and parameter:dim() == 1 and "f32" or dtype)
  end
  safetensors.write(folder .. WEIGHTS, entries)
  M.write_companions(model, folder)
  fs.write(folder .. "/config.json", json.encode(config, { indent = 2 }) .. "\n")
end

return M
