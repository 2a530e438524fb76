local errors = require("rille.errors")
local json = require("rille.json")
local option_values = require("rille.options.values")
local plain_text = require("rille.plain_text")
local yaml = require("rille.yaml")

--- The `configs` at the top of a data set's README.md, which say what files make up each split:
--- https://huggingface.co/docs/hub/datasets-manual-configuration
---@class rille.data.card
local M = {}

---@class rille.data.Config
---@field name string
---@field is_default? boolean
---@field folder string Where its files are: empty, or a path with a slash at its end.
---@field splits? table<string, string[]> Globs. If absent, the files' names tell the splits.

local MAX_GLOB_BYTES = 1024

--- The lengths of the starts of `path` that a glob's part can reach from those in `reached`.
local function reach(reached, part, path)
  local further, is_open = {}, false
  for length = 0, #path do
    local character = path:sub(length, length)
    if part == "*" or part == "**" or part == "**/" then
      is_open = reached[length] or is_open and (part ~= "*" or character ~= "/")
      further[length] = reached[length] or is_open and (part ~= "**/" or character == "/")
    else
      further[length] = reached[length - 1] and character:find(part) ~= nil
    end
  end
  return further
end

--- Tells whether a path matches a glob with `*`, `**`, `?` and `[a-z]`.
---@param path string
---@param glob string
---@return boolean
function M.matches(path, glob)
  local start = glob:match("^[^*?[]*")
  local reached, at = { [#start] = path:sub(1, #start) == start }, #start + 1
  while at <= #glob and path:sub(1, #start) == start do
    local stars = glob:match("^%*%*/?", at) or glob:match("^%*", at)
    local token = stars or glob:match("^%[!?[%w._-]+%]", at) or glob:sub(at, at)
    local part = stars or token == "?" and "[^/]" or #token > 1 and token:gsub("!", "^")
      or token:gsub("%p", "%%%0")
    reached, at = reach(reached, part, path), at + #token
  end
  return reached[#path] == true
end

local function as_list(value)
  return json.is_array(value) and value or { value }
end

--- `data_files` is a glob, a list of globs, a list of { split, path }, or a map from splits.
local function read_splits(data_files, where)
  local splits = json.object()
  local function add(split, globs)
    splits[split] = splits[split] or {}
    for _, glob in ipairs(as_list(globs or false)) do
      if type(glob) ~= "string" or #glob > MAX_GLOB_BYTES then
        errors.fail("%s: data_files must give each split a path or a list of paths", where)
      end
      table.insert(splits[split], (glob:gsub("^%./", "")))
    end
  end
  for _, entry in ipairs(as_list(data_files)) do
    if not json.is_object(entry) then
      add("train", entry)
    elseif entry.split then
      add(tostring(entry.split), entry.path)
    else
      for _, split in ipairs(json.keys(entry)) do
        add(split, entry[split])
      end
    end
  end
  return splits
end

--- The configs that a README.md lists, which may be none.
---@param text string
---@param where string
---@return rille.data.Config[]
function M.configs(text, where)
  if text:find("\0", 1, true) then
    require("rille.terminal").warn(where .. " is not text in UTF-8, so no configs are read from it")
  end
  local front = plain_text.normal(text):match("^%s*%-%-%-[ \t]*(\n.-\n)%-%-%-")
  if not (front and front:find("\n[\"']?configs[\"']? *:")) then
    return {}
  end
  local card, configs = yaml.value(yaml.parse(front, where)), {}
  for index, entry in ipairs(as_list(json.is_object(card) and card.configs or {})) do
    if not json.is_object(entry) then
      errors.fail("%s: each of configs must be a map with config_name", where)
    end
    local folder = type(entry.data_dir) == "string" and entry.data_dir .. "/" or ""
    local name = tostring(entry.config_name or "default")
    local is_default = option_values.types.boolean.convert(entry.default)
    configs[index] = {
      name = name, is_default = is_default or name == "default",
      folder = folder:gsub("/+", "/"):gsub("^%./", ""),
      splits = entry.data_files and read_splits(entry.data_files, where),
    }
  end
  return configs
end

return M
