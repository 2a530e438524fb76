local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local json = require("rille.json")
local option_values = require("rille.options.values")
local yaml = require("rille.yaml")

--- Where options get their values: flags, recipes and live changes. Each is a layer, and a later
--- layer beats an earlier one.
---@class rille.options.settings
local M = {}

---@class rille.Setting
---@field name string
---@field value any
---@field where string How the user wrote it: "--top-p" or "recipe.yaml:3: top_p".
---@field rank? integer Which layer it is from.

--- Reads its settings. A first look, before the features are known, skips what it does not know.
---@alias rille.Layer fun(schema: rille.Schema, is_first_look: boolean?): rille.Setting[]

local function setting(option, where, value, problem)
  if problem then
    errors.usage("%s %s", where, problem)
  end
  return { name = option.name, value = value, where = where }
end

--- Adds a flag's value to `settings`. A list or map grows when its flag is repeated.
local function add_flag(settings, option, where, given)
  local added = setting(option, where, option_values.convert(option, given))
  local earlier = settings[option]
  if earlier and type(earlier.value) == "table" and type(added.value) == "table" then
    for key, value in pairs(added.value) do
      earlier.value[option.type == "list" and #earlier.value + 1 or key] = value
    end
  else
    settings[#settings + 1], settings[option] = added, added
  end
end

local function split_flag(word)
  local flag, rest = word:match("^(%-%-?%a[%w_.-]*)(.*)$")
  if flag and (rest == "" or rest:sub(1, 1) == "=") then
    return flag, rest ~= "" and rest:sub(2) or nil
  end
end

--- Reads one flag. Gives its option, its value, and whether that was the next word.
local function read_flag(schema, word, next_word)
  local flag, attached = split_flag(word)
  local key = Schema.key(flag:match("^%-%-(.*)") or "")
  local option = schema.by_name[key] or schema.by_short[flag]
  local negated = schema.by_name[key:match("^no_(.*)")]
  if option == nil and negated then
    if negated.type ~= "boolean" and not negated.can_be_off then
      errors.usage("%s cannot be switched off; give it a value", Schema.flag(negated.name))
    elseif attached then
      errors.usage("%s takes no value", flag)
    end
    return negated, false
  elseif option == nil or attached then
    return option, attached
  elseif option.type == "boolean" then
    local has_value = next_word and (next_word:lower() == "true" or next_word:lower() == "false")
    return option, has_value and next_word or true, has_value
  elseif next_word == nil or next_word:find("^%-%-") and split_flag(next_word)
    or schema.by_short[next_word] then
    errors.usage("%s needs a value", flag)
  end
  return option, next_word, true
end

local function add_positional(settings, schema, word)
  for _, option in ipairs(schema.list) do
    if option.positional and (option.type == "list" or not settings[option]) then
      return add_flag(settings, option, option.metavar or option.name:upper(), word)
    end
  end
  errors.usage("unexpected argument %q; a value goes after its flag, in quotes if it has spaces",
    word)
end

--- The layer of a command line.
---@param words string[]
---@return rille.Layer
function M.flags(words)
  return function(schema, is_first_look)
    local settings, i, flags_ended = {}, 1, false
    while words[i] do
      local word = words[i] == "-h" and "--help" or words[i]
      local flag = not flags_ended and split_flag(word)
      if flag then
        local option, given, took_next = read_flag(schema, word, words[i + 1])
        if option then
          add_flag(settings, option, flag, given)
        elseif not is_first_look then
          errors.usage("unknown flag %s%s", flag, schema:suggest(flag))
        end
        i = took_next and i + 1 or i
        while option and option.takes_many and (words[i + 1] or "-"):find("^[^-]") do
          i = i + 1
          add_flag(settings, option, flag, words[i])
        end
      elseif word == "--" and not flags_ended then
        flags_ended = true
      elseif not is_first_look then
        add_positional(settings, schema, words[i])
      end
      i = i + 1
    end
    return settings
  end
end

---@class rille.Recipe
---@field path string
---@field pipeline string
---@field layer rille.Layer
---@field explain? fun(values: table, in_full: boolean): string[] What became of the keys of
--- another tool's file. Unless `in_full`, only of those that do not apply.

local function recipe_layer(path, entries)
  return function(schema, is_first_look)
    local settings, lines = {}, {}
    for _, entry in ipairs(entries) do
      local key, place = Schema.key(entry.key), ("%s:%d: "):format(path, entry.line)
      local option = schema.by_name[key]
      key = option and option.name or key
      if lines[key] then
        errors.usage("%sthe key %s is already on line %d", place, key, lines[key])
      elseif option then
        settings[#settings + 1] =
          setting(option, place .. entry.key, option_values.from_node(option, entry.value))
      elseif not (is_first_look or key == "pipeline" or entry.key:find("^x%-")) then
        errors.usage("%sunknown key %s%s", place, entry.key, schema:suggest(entry.key))
      end
      lines[key] = entry.line
    end
    return settings
  end
end

--- Reads a YAML recipe. Keys that begin with `x-` are skipped: they are there to hold anchors.
---@param path string
---@param pipeline? string The one to take if the file names none.
---@param root? rille.YamlNode The file, if it has been parsed.
---@return rille.Recipe
function M.recipe(path, pipeline, root)
  local entries = (root or yaml.parse_file(path)).entries or {}
  pipeline = entries[1] and pipeline or ""
  for _, entry in ipairs(entries) do
    pipeline = entry.key == "pipeline" and entry.value.text or pipeline
  end
  if pipeline == "" then
    errors.usage("%s: a recipe is a map of options, with a line `pipeline: NAME`", path)
  end
  return { path = path, pipeline = pipeline, layer = recipe_layer(path, entries) }
end

--- The layer of a table of Lua values, in which `json.null` stands for the default.
---@param values table<string, any>
---@return rille.Layer
function M.table(values)
  return function(schema)
    local settings = {}
    for i, name in ipairs(json.keys(values)) do
      local option = schema.by_name[name]
        or errors.usage("there is no option %s%s", name, schema:suggest(name))
      settings[i] = values[name] == json.null and setting(option, name)
        or setting(option, name, option_values.convert(option, values[name]))
    end
    return settings
  end
end

--- Gives every option its value, and says which setting it came from.
---@param schema rille.Schema
---@param layers rille.Layer[]
---@param is_first_look? boolean
---@return table<string, any> values
---@return table<string, rille.Setting> given
function M.resolve(schema, layers, is_first_look)
  local values, given = {}, {}
  for rank, layer in ipairs(layers) do
    for _, found in ipairs(layer(schema, is_first_look)) do
      found.rank = rank
      given[found.name] = found.value ~= nil and found or nil
    end
  end
  for _, option in ipairs(schema.list) do
    values[option.name] = option.default
    if given[option.name] then
      values[option.name] = given[option.name].value
    end
  end
  return values, given
end

return M
