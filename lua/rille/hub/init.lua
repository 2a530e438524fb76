local Cache = require("rille.hub.cache")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local settings = require("rille.hub.settings")

--- Finds a model's files: in a folder, in the Hugging Face cache, or on the hub.
---@class rille.hub
local M = {}

---@class rille.hub.Options
---@field revision? string A branch, tag or commit, if the name gives none; `main` by default.
---@field offline? boolean Makes no request, as with HF_HUB_OFFLINE.
---@field refresh? boolean Asks the hub for a newer commit, even if the model is cached.
---@field weights? boolean False if only the config and the tokenizer are needed.

local REQUIRED = { "config.json", "tokenizer.json" }
local OPTIONAL = {
  "generation_config.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "chat_template.json",
  "preprocessor_config.json",
  "processor_config.json",
}
local TEMPLATES = "additional_chat_templates"
local WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
local ADAPTER = { "adapter_model.safetensors", "adapter_config.json" }

--- A repository with an adapter and no other weights needs only the adapter's files.
---@param has fun(file: string): any
local function is_adapter(has)
  return has(ADAPTER[2]) and not (has(WEIGHTS) or has(INDEX))
end

local function holds_only_adapter(folder)
  return is_adapter(function(file) return fs.exists(folder .. "/" .. file) end)
end

--- The files that an index of weights names, sorted.
---@param path string
---@return string[]
local function shards(path)
  local index, is_named = require("rille.hub.model_files").read_json(path), {}
  local map = json.is_object(index) and index.weight_map
  for _, file in pairs(json.is_object(map) and map or {}) do
    is_named[tostring(file)] = true
  end
  if next(is_named) == nil then
    errors.fail("%s: its weight_map names no files", path)
  end
  return json.keys(is_named)
end

--- The first of some files that a snapshot lacks.
---@param cache rille.hub.Cache
---@param commit string
---@param files string[]
---@param may_be_absent? boolean Passes over those that the commit is known not to have.
---@return string?
local function first_missing(cache, commit, files, may_be_absent)
  for _, file in ipairs(files) do
    if not (fs.exists(cache:snapshot(commit, file))
        or may_be_absent and cache:is_absent(commit, file)) then
      return file
    end
  end
end

--- A file without which a snapshot is of no use, if it lacks one.
---@param cache rille.hub.Cache
---@param commit string
---@param wants_weights boolean
---@return string?
local function missing_essential(cache, commit, wants_weights)
  if holds_only_adapter(cache:snapshot(commit)) then
    return first_missing(cache, commit, ADAPTER)
  end
  local missing = first_missing(cache, commit, REQUIRED)
  if missing or not wants_weights or fs.exists(cache:snapshot(commit, WEIGHTS)) then
    return missing
  end
  local index = cache:snapshot(commit, INDEX)
  return first_missing(cache, commit, fs.exists(index) and shards(index) or { WEIGHTS })
end

--- Downloads what the cache lacks. Required files come after optional ones, so that a snapshot
--- that was cut short is never taken for that of a model without a template or stop tokens.
---@param name string
---@param cache rille.hub.Cache
---@param remote rille.hub.Remote
---@param wants_weights boolean
local function download(name, cache, remote, wants_weights)
  local sizes, commit = remote:list(), remote.commit
  local function need(file)
    local path = cache:snapshot(commit, file)
    sizes[file] = sizes[file] or file:find("/") and remote:list(fs.parent(file))[file]
      or errors.fail("%s has no %s, which rille needs", name, file)
    if not fs.exists(path) then
      remote:copy(cache, file, sizes[file])
    end
    return path
  end
  for file, size in pairs(sizes[TEMPLATES] and remote:list(TEMPLATES) or {}) do
    sizes[file] = size
  end
  for _, file in ipairs(json.keys(sizes)) do
    if file:find("^" .. TEMPLATES .. "/.*%.jinja$") then
      need(file)
    end
  end
  for _, file in ipairs(OPTIONAL) do
    if sizes[file] then
      need(file)
    else
      cache:set_absent(commit, file)
    end
  end
  local takes_adapter = is_adapter(function(file) return sizes[file] end)
  if takes_adapter and sizes["tokenizer.json"] then
    need("tokenizer.json")
  elseif sizes["tiktoken.model"] and not sizes["tokenizer.json"] then
    errors.fail("the model has a tiktoken.model, but rille reads only tokenizer.json; "
      .. "docs/deepseek.md shows how to convert it")
  end
  for _, file in ipairs(takes_adapter and ADAPTER or REQUIRED) do
    need(file)
  end
  if wants_weights and not takes_adapter then
    local is_sharded = sizes[INDEX] and not sizes[WEIGHTS]
    for _, file in ipairs(is_sharded and shards(need(INDEX)) or { WEIGHTS }) do
      need(file)
    end
  end
end

--- Tells whether a text has the form of a name on the hub.
---@param name string
---@return boolean
function M.is_name(name)
  local part = "[%w_][%w_.-]*"
  return (name:find("^" .. part .. "$") or name:find("^" .. part .. "/" .. part .. "$")) ~= nil
    and #name < 200 and not name:find("%-%-") and not name:find("%.%.")
end

---@param name string
---@param revision string
---@param options rille.hub.Options
---@return string folder
local function snapshot_of(name, revision, options)
  local cache, wants_weights = Cache.of(name), options.weights ~= false
  local commit = cache:commit(revision)
  local missing = commit and missing_essential(cache, commit, wants_weights)
  local usable = commit and not missing and not options.refresh and cache:snapshot(commit)
  if commit and usable and not first_missing(cache, commit, OPTIONAL, true) then
    return usable
  end
  local remote, problem
  if options.offline or settings.is_offline() then
    problem = "offline mode is on"
  else
    remote, problem = require("rille.hub.remote").find(name, revision)
  end
  if remote then
    download(name, cache, remote, wants_weights)
    cache:set_commit(revision, remote.commit) -- last, so a failed refresh leaves the old snapshot
    return cache:snapshot(remote.commit)
  elseif commit and not missing and options.refresh then
    errors.fail("cannot refresh %s: %s", name, problem)
  elseif not usable then
    local lack = missing and ("%s lacks %s"):format(cache.folder, missing)
      or "no such folder, nor a model of that name in " .. fs.parent(cache.folder)
    errors.fail("%s: %s, and %s", name, lack, problem)
  end
  return usable --[[@as string]]
end

--- The local folder of a model's files, downloading them if need be. A model that is wholly in the
--- cache costs no request.
---@param model string A folder, `owner/name`, or `owner/name@revision`.
---@param options? rille.hub.Options
---@return string folder
function M.resolve(model, options)
  options = options or {}
  local name, revision = model:match("^([^@]*)@(.*)$")
  require("rille.hub.megatron").refuse(model)
  if fs.is_folder(model) then
    return model
  elseif fs.exists(model) then
    errors.fail("%s is a file; a model is a folder that holds config.json", model)
  elseif not M.is_name(name or model) then
    errors.fail("%s: no such folder, nor is it a name on the hub (owner/name)", model)
  end
  return snapshot_of(name or model, revision or options.revision or "main", options)
end

--- The local folder of a LoRA adapter, if that is what a folder or a name on the hub holds.
---@param name string As `resolve` takes it.
---@param offline? boolean
---@return string? folder
function M.adapter(name, offline)
  local folder = M.resolve(name, { offline = offline, weights = false })
  local is_local = folder == name and fs.exists(folder .. "/" .. ADAPTER[2])
  return (is_local or holds_only_adapter(folder)) and folder or nil
end

return M
