--- Loads the tools that `--tools` names.
local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local fs = require("rille.fs")
local http = require("rille.http")
local json = require("rille.json")
local suggest = require("rille.suggest")

--- Gives a built-in tool a flag's value, or else `default`, and notes that the flag has a use.
---@alias rille.tools.Setting fun(name: string, default: any): any

local SETTINGS = {
  "tool_concurrency", "code_seconds", "code_memory_mb", "code_processes", "search_hits",
}

local function from_lua(path)
  local result = require("rille.tools.user_file")(path)
  local list = json.is_object(result) and result.call and { result } or result
  if not json.is_array(list) or #list == 0 then
    errors.fail("%s must return a list of tools: return { { name = ..., description = ..., "
      .. "parameters = ..., call = function(arguments) ... end } }", path)
  end
  for i, tool in ipairs(list) do
    local what = ("%s: tool %d"):format(path, i)
    Schema.check_fields(tool, { "name", "description", "parameters", "call" }, what)
    if type(tool.call) ~= "function" then
      errors.fail("%s needs call = function(arguments) ... end", what)
    end
  end
  return list
end

local function from_source(source, setting)
  local name, argument = source:match("^([%l_]+):(.+)$")
  local extension = source:lower():match("%.(%a+)$")
  if (name == "code_interpreter" or name == "search") and http.is_url(argument) then
    return { require("rille.tools.services")[name](argument, setting) }
  elseif name == "search" then
    return { require("rille.tools.search").over_corpus(argument, setting) }
  elseif source == "code_interpreter" then
    return { require("rille.tools.interpreter").in_sandbox(setting) }
  elseif extension == "yaml" or extension == "yml" then
    return require("rille.tools.yaml_file")(source, setting)
  elseif extension == "lua" or fs.exists(source) then
    return from_lua(source)
  end
  errors.usage("--tools %s: give a Lua or YAML file, code_interpreter, code_interpreter:URL, "
    .. "search:CORPUS or search:URL%s", source, suggest(source, { "code_interpreter" }))
end

local function check(tool, source)
  local parameters = tool.parameters or json.object()
  if type(tool.name) ~= "string" or not tool.name:find("^[%w_.-]+$") then
    errors.fail("%s: a tool needs a name of letters, digits, _, . and -", source)
  elseif type(tool.description or "") ~= "string" then
    errors.fail("%s: the description of %s must be text", source, tool.name)
  elseif type(parameters) ~= "table" or next(parameters) and parameters.type ~= "object"
    or not json.is_array(parameters.required or {}) then
    errors.fail('%s: the parameters of %s must be a JSON schema, with type "object", properties '
      .. "and a list of those that are required", source, tool.name)
  end
end

---@param config table<string, any>
---@return rille.Tool[]
return function(config)
  local tools, source_of, is_used = {}, {}, {}
  local function setting(name, default)
    is_used[name] = true
    return config[name] or default
  end
  for _, source in ipairs(config.tools) do
    for _, tool in ipairs(from_source(source, setting)) do
      check(tool, source)
      if source_of[tool.name] then
        errors.usage("--tools: the tool %s is in both %s and %s", tool.name, source_of[tool.name],
          source)
      end
      tools[#tools + 1], source_of[tool.name] = tool, source
    end
  end
  for _, name in ipairs(SETTINGS) do
    if config[name] and not is_used[name] then
      errors.usage("%s applies to none of the tools that are given", Schema.flag(name))
    end
  end
  return tools
end
