local errors = require("rille.errors")
local explain = require("rille.explain")
local fs = require("rille.fs")
local pipelines = require("rille.run.pipelines")

--- Starts what a command line names: a command, a script or a recipe.
---@class rille.start
local M = {}

--- Lists the commands, or those of a family.
---@param family? string
function M.print_commands(family)
  for _, name in ipairs(pipelines.names(family)) do
    local summary = pipelines.summary(family and family .. " " .. name or name)
    print(require("rille.options.help").entry(name, summary))
  end
end

--- The name of the sub-command that `arguments` begin with, which is taken from them.
local function take_subcommand(family, arguments)
  local word = table.remove(arguments, 1)
  if word == nil or word == "--help" or word == "-h" then
    print(("Usage: rille %s COMMAND [options]\n\n%s.\n\nCommands:"):format(family,
      pipelines.summary(family)))
    M.print_commands(family)
    error(errors.new(word and 0 or 2, ""))
  end
  return family .. " " .. word
end

local function is_script(name)
  return name:find("%.lua$") or name:find("/")
end

--- The file of a command or script. `where` begins the message if there is none.
local function find_pipeline(name, where)
  if name:find("%.ya?ml$") then
    errors.usage("%s%s is a recipe; start it with: rille run %s", where, name, name)
  elseif is_script(name) then
    return name
  elseif not fs.exists(pipelines.path(name)) then
    local family, word = name:match("^(%S+) (.*)$")
    family = family and pipelines.is_family(family) and family or nil
    word = family and word or name
    local names = pipelines.names(family)
    local hint = require("rille.suggest")(word, family and names or { "run", table.unpack(names) })
    errors.usage("%sthere is no %s %s%s", where, word:find("^%-") and "flag" or "command", name,
      hint ~= "" and hint or ("; see rille %s--help"):format(family and family .. " " or ""))
  end
  return pipelines.path(name)
end

--- Runs a command or a script.
---@param name string
---@param arguments table
---@param recipe? rille.Recipe
function M.pipeline(name, arguments, recipe)
  if pipelines.is_family(name) then
    name = take_subcommand(name, arguments)
  end
  local path = find_pipeline(name, recipe and recipe.path .. ": " or "")
  arguments[0], arguments.pipeline, arguments.recipe = path, name, recipe
  _G.arg = arguments
  explain.compile(fs.read(path), path)(table.unpack(arguments))
end

--- Runs the pipeline of a recipe or of a MindSpeed-RL config.
---@param path string
---@param arguments table
function M.recipe(path, arguments)
  local root = require("rille.yaml").parse_file(path)
  local recipe = require("rille.mindspeed").recipe(path, root, arguments)
    or require("rille.options.settings").recipe(path, nil, root)
  M.pipeline(recipe.pipeline, arguments, recipe)
end

return M
