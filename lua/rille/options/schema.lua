local errors = require("rille.errors")
local json = require("rille.json")
local option_values = require("rille.options.values")
local suggest = require("rille.suggest")
local tables = require("rille.tables")

--- One declaration gives an option's flag, recipe key, checks, help and reference entry.
---@class rille.Option
---@field name? string In snake case. The flag is the same in kebab case.
---@field type? "string"|"number"|"integer"|"boolean"|"duration"|"size"|"list"|"map" By default, the
--- type of `default`. A list or map is given by repeating the flag.
---@field default? any
---@field help? string
---@field choices? any[]
---@field min? number
---@field above? number An exclusive minimum.
---@field max? number
---@field required? boolean
---@field positional? boolean May be given without its flag. A list takes all the remaining words.
---@field short? string A letter, which makes `-x` a second flag for it.
---@field aliases? string[] Other names that flags and recipes may give it by.
---@field takes_many? boolean For a list: the flag takes all the words up to the next flag.
---@field metavar? string Stands for the value in help.
---@field can_be_off? boolean `--no-NAME`, or `false` in a recipe, makes the value false.
---@field live? boolean May be set in a running job. True by default for a feature's options.
---@field per_launch? boolean Speaks of this launch, not of the run, so it is not stored.
---@field known_as? rille.OtherNames
---@field feature? rille.Feature The feature that declares it. Set by rille.
---@field is_hidden? boolean Left out of help and suggestions. Set by rille.

--- What other tools call an option, or a feature's switch. A name is a key, as a dotted path, whose
--- value carries over. A table lists several keys, and may map their values, written as text, to
--- ours: `{ "loss_type", sapo = true }`. A value that such a map lacks says nothing of the option.
---@class rille.OtherNames
---@field trl? string|table
---@field verl? string|table
---@field mindspeed? string|table

---@class rille.OptionGroup
---@field title? string
---@field [integer] rille.Option

--- A command's options, by name and in the order of its help.
---@class rille.Schema
---@field groups rille.OptionGroup[]
---@field list rille.Option[]
---@field by_name table<string, rille.Option>
---@field by_short table<string, rille.Option> By flags such as "-f".
local Schema = {}
Schema.__index = Schema

local OPTION_FIELDS = {
  "name", "type", "default", "help", "choices", "min", "above", "max", "required", "positional",
  "metavar", "can_be_off", "live", "per_launch", "short", "takes_many", "known_as", "aliases",
}

--- Refuses a declaration that has a misspelt field, which would otherwise do nothing.
---@param declaration table
---@param fields string[]
---@param what string Names the declaration in the message.
function Schema.check_fields(declaration, fields, what)
  if type(declaration) ~= "table" then
    errors.fail("%s must be declared by a table, not by a %s", what, type(declaration))
  end
  for _, key in ipairs(json.keys(declaration)) do
    if not tables.contains(fields, key) then
      errors.fail("%s has an unknown field %s%s", what, key, suggest(tostring(key), fields))
    end
  end
end

--- Refuses a `known_as` that names an unknown tool.
---@param names? rille.OtherNames
---@param what string Names its owner in the message.
function Schema.check_other_names(names, what)
  if names ~= nil then
    Schema.check_fields(names, { "trl", "verl", "mindspeed" }, "known_as of " .. what)
  end
end

--- The recipe key for a flag's or feature's name.
---@param name string
---@return string
function Schema.key(name)
  return (name:gsub("-", "_"))
end

--- The flag for an option's name.
---@param name string
---@return string
function Schema.flag(name)
  return "--" .. name:gsub("_", "-")
end

--- Checks an option's declaration, and gives a copy with its name, type and default settled.
---@param declaration rille.Option
---@param name? string In place of the declared one.
---@param default? any In place of the declared one.
---@return rille.Option
function Schema.declare(declaration, name, default)
  name = name or type(declaration) == "table" and declaration.name or nil
  if type(name) ~= "string" or not name:find("^%l[%l%d_-]*$") then
    errors.fail("an option needs a name of lower-case letters, digits and _, not %s", name)
  end
  Schema.check_fields(declaration, OPTION_FIELDS, "the option " .. name)
  Schema.check_other_names(declaration.known_as, "the option " .. name)
  local option = tables.merged(declaration)
  option.name = Schema.key(name --[[@as string]])
  option.type = option.type or option.default == nil and "string" or type(option.default)
  if not option_values.types[option.type] then
    errors.fail("the option %s needs a type: %s", name,
      table.concat(json.keys(option_values.types), ", "))
  end
  if default == nil then
    default = option.default
  else
    option.required = nil
  end
  if default == nil then
    default = ({ boolean = false, list = {}, map = {} })[option.type]
  end
  if default ~= nil then
    local value, problem = option_values.convert(option, default)
    option.default = value
    if problem then
      errors.fail("the default of the option %s %s", name, problem)
    end
  end
  return option
end

--- Gathers groups of declarations.
---@param groups rille.OptionGroup[]
---@param defaults? table<string, any> In place of the declared ones.
---@return rille.Schema
function Schema.new(groups, defaults)
  local schema = setmetatable({ groups = {}, list = {}, by_name = {}, by_short = {} }, Schema)
  for _, group in ipairs(groups) do
    if rawget(group, "name") then
      errors.fail('options come in groups: { { title = "...", { name = "..." }, ... }, ... }')
    end
    local declared = { title = group.title or "Options" }
    for i, option in ipairs(group) do
      declared[i] = Schema.declare(option, nil, (defaults or {})[option.name])
    end
    schema:add(declared)
  end
  for _, name in ipairs(json.keys(defaults or {})) do
    if not schema.by_name[name] then
      errors.fail("defaults names %s, which is no option%s", name, schema:suggest(name))
    end
  end
  return schema
end

--- Adds a group of options that `declare` has settled.
---@param group rille.OptionGroup
function Schema:add(group)
  self.groups[#self.groups + 1] = group
  for _, option in ipairs(group) do
    if self.by_name[option.name] then
      errors.fail("the option %s is declared twice", Schema.flag(option.name))
    end
    self.list[#self.list + 1], self.by_name[option.name] = option, option
    for _, alias in ipairs(option.aliases or {}) do
      self.by_name[alias] = option
    end
    if option.short then
      self.by_short["-" .. option.short] = option
    end
  end
end

--- Tells whether TRL or verl has an option under a name. Of a list with a table of values, the
--- first entry is the name.
local function is_known_as(option, name)
  for _, tool in ipairs({ "trl", "verl" }) do
    local names = (option.known_as or {})[tool]
    if tables.contains(type(names) == "table" and names or { names }, name) then
      return true
    end
  end
  return false
end

--- Gives "; did you mean ...?" for a misspelt flag or key, or for another tool's; or "".
---@param word string
---@return string
function Schema:suggest(word)
  local is_flag, is_negated, names = word:find("^%-"), word:find("^%-%-no[-_]"), {}
  local key, meant = Schema.key((word:gsub("^%-+", ""))), {}
  for _, option in ipairs(self.list) do
    local can_be_off = option.type == "boolean" or option.can_be_off
    local name = (is_negated and can_be_off and "no_" or "") .. option.name
    names[#names + 1] = not option.is_hidden and (is_flag and Schema.flag(name) or name) or nil
    meant[#meant + 1] = not option.is_hidden and is_known_as(option, key) and names[#names] or nil
  end
  return #meant > 0 and ("; did you mean %s?"):format(table.concat(meant, " or "))
    or suggest(word, names)
end

return Schema
