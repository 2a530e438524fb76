local card = require("rille.data.card")
local errors = require("rille.errors")
local formats = require("rille.data.formats")
local fs = require("rille.fs")
local json = require("rille.json")
local plain_text = require("rille.plain_text")
local terminal = require("rille.terminal")

--- Chooses the files of a split in a folder or on the hub, by the hub's conventions.
---@class rille.data.splits
local M = {}

---@class rille.data.Shelf
---@field name string
---@field files string[] Sorted paths from its top.
---@field fetch fun(file: string): string Gives a file's local path.

local MAX_DEPTH, MOST_LISTED = 16, 30
local NOT_DATA = { ["config.json"] = true, ["dataset_info.json"] = true, ["state.json"] = true,
  ["dataset_infos.json"] = true, ["dataset_dict.json"] = true }
local SPLIT_OF_WORD = { train = "train", training = "train", validation = "validation",
  valid = "validation", val = "validation", dev = "validation", test = "test", testing = "test",
  eval = "test", evaluation = "test" }

--- Excel keeps a file ~$NAME beside one that is open.
local function is_hidden(path)
  path = "/" .. path
  return path:find("/%.") or path:find("/__[^/]*/") or path:find("/~%$")
end

--- A local folder's files.
---@param folder string
---@return rille.data.Shelf
function M.folder(folder)
  local files, top = {}, folder:gsub("/*$", "", 1) .. "/"
  local function walk(inner, depth)
    if depth > MAX_DEPTH then
      errors.fail("%s: its folders nest deeper than %d levels", folder, MAX_DEPTH)
    end
    for _, name in ipairs(fs.list(top .. inner)) do
      if not fs.is_folder(top .. inner .. name) then
        files[#files + 1] = inner .. name
      elseif not is_hidden(name .. "/") then
        walk(inner .. name .. "/", depth + 1)
      end
    end
  end
  walk("", 0)
  table.sort(files)
  return { name = folder, files = files, fetch = function(file) return top .. file end }
end

local function listed(names)
  return table.concat(names, ", ", 1, math.min(#names, MOST_LISTED))
    .. (#names > MOST_LISTED and ", ..." or "")
end

--- The files that have the commonest format. Text counts only if there is no other, since it is
--- mostly licences and notes.
local function of_commonest_format(files, shelf)
  local by_format = { parquet = {}, json = {}, csv = {}, text = {} }
  for _, file in ipairs(files) do
    local format = not NOT_DATA[file:match("[^/]*$")] and formats.of_name(file)
    table.insert(by_format[format] or {}, file)
  end
  local best = by_format.parquet
  for _, format in ipairs({ "json", "csv" }) do
    best = #by_format[format] > #best and by_format[format] or best
  end
  for _, format in ipairs({ "parquet", "json", "csv" }) do
    if by_format[format] ~= best and #by_format[format] > 0 then
      terminal.warn(("%s: files of another format are left out: %s")
        :format(shelf.name, listed(by_format[format])))
    end
  end
  if #best + #by_format.text == 0 then
    errors.fail("%s has no JSON, JSON Lines, Parquet, CSV or text files%s", shelf.name,
      #files > 0 and ", only " .. listed(files) or "")
  end
  return #best > 0 and best or by_format.text
end

--- The split that a shard's name, a folder's name or a file's name tells, in that order.
local function split_of(file)
  local split = file:match("^data/([%w_.]+)%-%d%d%d%d%d%-of%-%d%d%d%d%d")
  for name in file:lower():gmatch("[^/]+") do
    if split then
      break
    end
    for word in name:gmatch("%a+") do
      split = SPLIT_OF_WORD[word] or split -- the last counts, as in human_eval_train
    end
  end
  return split
end

--- Each split's files, and under "" those that belong to none.
---@return table<string, string[]>
local function files_by_split(shelf, config)
  local by_split, files = json.object(), {}
  local function add(split, file)
    by_split[split] = by_split[split] or {}
    table.insert(by_split[split], file)
  end
  for _, file in ipairs(shelf.files) do
    files[#files + 1] = file:sub(1, #config.folder) == config.folder and not is_hidden(file)
      and file or nil
  end
  for _, split in ipairs(json.keys(config.splits or {})) do
    by_split[split] = {}
    for _, glob in ipairs(config.splits[split]) do
      for _, file in ipairs(files) do
        if card.matches(file:sub(#config.folder + 1), glob) then
          add(split, file)
        end
      end
    end
  end
  for _, file in ipairs(config.splits and {} or of_commonest_format(files, shelf)) do
    add(split_of(file:sub(#config.folder + 1)) or "", file)
  end
  return by_split
end

--- The config that the first word names, which is then used up, or else the default one.
---@return rille.data.Config
local function choose_config(shelf, words)
  local configs, names = {}, {}
  for _, file in ipairs(shelf.files) do
    configs = file == "README.md" and card.configs(plain_text.bytes(shelf.fetch(file)),
      shelf.name .. "/README.md") or configs
  end
  configs[1] = configs[1] or { name = "default", folder = "" }
  local default = #configs == 1 and configs[1]
  for index, config in ipairs(configs) do
    if config.name == words[1] then
      table.remove(words, 1)
      return config
    end
    names[index], default = config.name, default or config.is_default and config
  end
  if #words > 1 or not default then
    errors.usage("%s: choose a config, as in %s:%s; it has %s", shelf.name, shelf.name, names[1],
      listed(names))
  end
  return default --[[@as rille.data.Config]]
end

--- The files that a name's words ask for, as paths from the top.
---@param shelf rille.data.Shelf
---@param words string[] A config, a split, both or neither.
---@param usual string The split if the words give none. For "test", "validation" will do.
---@return string[]
function M.choose(shelf, words, usual)
  local config = choose_config(shelf, words)
  local by_split, split = files_by_split(shelf, config), words[1] and table.concat(words, ":")
  local others = by_split[""] ---@type string[]?
  by_split[""] = nil
  if next(by_split) == nil then
    by_split[not split and usual or "train"], others = others, nil
  end
  local files = by_split[split or usual] or by_split[SPLIT_OF_WORD[split] or false]
    or not split and usual == "test" and by_split.validation
  if not files then
    local names = json.keys(by_split)
    errors.usage('%s has no split "%s", only %s; add one to its name, as in :%s', shelf.name,
      split or usual, listed(names), names[1])
  elseif others then
    terminal.warn(("%s: files whose names tell no split are left out: %s")
      :format(shelf.name, listed(others)))
  end
  return of_commonest_format(files, shelf)
end

return M
