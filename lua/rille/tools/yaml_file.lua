--- Reads a tool file of MindSpeed-RL or verl, whose tools are HTTP services.
local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local http = require("rille.http")
local json = require("rille.json")
local option_values = require("rille.options.values")
local services = require("rille.tools.services")
local yaml = require("rille.yaml")

--- A class is known by the key of its address, since the two projects name their classes apart.
local KINDS = {
  { service = "code_interpreter", address = "sandbox_fusion_url", keys = {
    default_timeout = "code_seconds", memory_limit_mb = "code_memory_mb",
    default_language = "language" } },
  { service = "search", address = "retrieval_service_url", keys = {
    topk = "search_hits", timeout = "search_seconds" } },
}

local ABOVE_0 = { type = "number", above = 0 }
local TYPES = { type = { type = "string", choices = { "native" } },
  default_language = { type = "string" }, enable_global_rate_limit = { type = "boolean" } }

--- A config's values, read as options are. Null counts as absent.
local function read_config(given, kind, what)
  local known = { kind.address, "type", "enable_global_rate_limit", "num_workers", "rate_limit",
    table.unpack(json.keys(kind.keys)) }
  Schema.check_fields(given, known, what .. ": config")
  local config = { [kind.address] = given[kind.address] }
  if type(given[kind.address]) ~= "string" or not http.is_url(given[kind.address]) then
    errors.fail("%s: %s must start with http:// or https://", what, kind.address)
  end
  for _, key in ipairs({ table.unpack(known, 2) }) do
    if given[key] ~= nil and given[key] ~= json.null then
      local value, problem = option_values.convert(TYPES[key] or ABOVE_0, given[key])
      if problem then
        errors.fail("%s: %s %s", what, key, problem)
      end
      config[key] = type(value) == "number" and math.tointeger(value) or value
    end
  end
  return config
end

local function tool_of(entry, kind, what, setting)
  local config, given = read_config(entry.config, kind, what), {}
  for key, name in pairs(kind.keys) do
    given[name] = config[key]
  end
  local rate = config.enable_global_rate_limit ~= false and config.rate_limit or nil
  given.tool_concurrency = rate and math.min(rate, config.num_workers or rate) or config.num_workers
  local tool = services[kind.service](config[kind.address], function(name, default)
    return setting(name, given[name] or default)
  end)
  if entry.tool_schema then
    if not json.is_object(json.is_object(entry.tool_schema) and entry.tool_schema["function"]) then
      errors.fail("%s: tool_schema needs function, with the name and the parameters", what)
    end
    local schema = entry.tool_schema["function"]
    for _, field in ipairs({ "name", "description", "parameters" }) do
      tool[field] = schema[field] ~= json.null and schema[field] or nil
    end
  end
  return tool
end

---@param path string
---@param setting rille.tools.Setting
---@return rille.Tool[]
return function(path, setting)
  local file, tools = yaml.read(path), {}
  if not (json.is_object(file) and json.is_array(file.tools) and #file.tools > 0) then
    errors.fail("%s needs tools:, a list with class_name, config and tool_schema for each", path)
  end
  for i, entry in ipairs(file.tools) do
    local what = ("%s: tool %d"):format(path, i)
    Schema.check_fields(entry, { "class_name", "config", "tool_schema" }, what)
    for _, kind in ipairs(json.is_object(entry.config) and KINDS or {}) do
      tools[i] = entry.config[kind.address] and tool_of(entry, kind, what, setting) or tools[i]
    end
    if not tools[i] then
      errors.fail("%s (%s) has neither sandbox_fusion_url nor retrieval_service_url in its config; "
        .. "write any other tool as a Lua function", what, entry.class_name or "no class_name")
    end
  end
  return tools
end
