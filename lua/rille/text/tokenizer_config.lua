local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local model_files = require("rille.hub.model_files")

--- What a model folder says about text beside tokenizer.json: special tokens and chat templates.
---@class rille.text.tokenizer_config
local M = {}

---@class rille.TemplateSource
---@field source string
---@field origin string Where it came from, for messages.

---@class rille.TokenizerConfig
---@field special_tokens table<string, string> Such as `eos_token`.
---@field templates table<string, rille.TemplateSource> By name; the usual one is "default".
---@field added_tokens table<string, any> Entries like those of tokenizer.json, by id as text.

local SPECIAL_TOKENS = {
  "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
}

---@param path string
---@return table # Empty if there is no such file.
local function read_object(path)
  if not fs.exists(path) then
    return {}
  end
  local object = model_files.read_json(path)
  if not json.is_object(object) then
    errors.fail("%s: must hold a JSON object", path)
  end
  return object
end

---@param tokens table<string, string>
---@param config table
---@param path string
local function add_special_tokens(tokens, config, path)
  for _, name in ipairs(SPECIAL_TOKENS) do
    local token = config[name]
    if token ~= nil and token ~= json.null then
      tokens[name] = json.is_object(token) and token.content or token
      if type(tokens[name]) ~= "string" then
        errors.fail('%s: %s must be a string, or an object with "content"', path, name)
      end
    end
  end
end

---@param config table
---@param path string
---@return table<string, rille.TemplateSource>
local function templates_in_json(config, path)
  local entries, templates = config.chat_template, {}
  if entries == nil or entries == json.null then
    return templates
  elseif not json.is_array(entries) then
    entries = { { name = "default", template = entries } }
  end
  for _, entry in ipairs(entries) do
    local is_named = json.is_object(entry) and type(entry.name) == "string"
    if not is_named or type(entry.template) ~= "string" then
      errors.fail('%s: chat_template must be a string, or a list of {"name", "template"}', path)
    end
    local origin = ("%s (chat template %s)"):format(path, entry.name)
    templates[entry.name] = { source = entry.template, origin = origin }
  end
  return templates
end

---@param folder string
---@return table<string, rille.TemplateSource>
local function templates_in_files(folder)
  local files, templates = { default = "chat_template.jinja" }, {}
  for _, file in ipairs(model_files.named_templates(folder)) do
    files[file:match("/(.+)%.jinja$")] = file
  end
  for _, name in ipairs(json.keys(files)) do
    local source = model_files.read_own(folder, files[name])
    templates[name] = source and { source = source, origin = folder .. "/" .. files[name] }
  end
  return templates
end

--- Reads the folder. Every one of these files may be absent.
---@param folder string
---@return rille.TokenizerConfig
function M.read(folder)
  local path = folder .. "/tokenizer_config.json"
  local config, special_tokens = read_object(path), {}
  local map_path = folder .. "/special_tokens_map.json"
  add_special_tokens(special_tokens, read_object(map_path), map_path)
  add_special_tokens(special_tokens, config, path)
  local templates = templates_in_files(folder)
  if not next(templates) then
    templates = templates_in_json(config, path)
  end
  if not next(templates) then
    local older_path = folder .. "/chat_template.json"
    templates = templates_in_json(read_object(older_path), older_path)
  end
  local added = json.is_object(config.added_tokens_decoder) and config.added_tokens_decoder or {}
  return { special_tokens = special_tokens, templates = templates, added_tokens = added }
end

return M
