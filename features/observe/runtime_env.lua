local errors = require("rille.errors")
local yaml = require("rille.yaml")

--- These have been read by the time that any feature is.
local READ_EARLIER = { LD_LIBRARY_PATH = true, LD_PRELOAD = true, GLIBC_TUNABLES = true,
  RILLE_HOME = true, RILLE_PATH = true }

--- The entries of a file's `env_vars`, all of them checked.
local function read_variables(path)
  local root = yaml.parse_file(path)
  for _, entry in ipairs(root.kind == "map" and root.entries or {}) do
    if entry.key ~= "env_vars" then
      errors.fail("%s:%d: only env_vars is read here, not %s", path, entry.line, entry.key)
    end
  end
  local map = root.kind == "map" and root.entries[1] and root.entries[1].value
  if not (map and map.kind == "map") then
    errors.fail("%s must hold env_vars, a map of NAME: VALUE", path)
  end
  ---@cast map rille.YamlNode
  for _, entry in ipairs(map.entries) do
    if not entry.key:find("^[%a_][%w_]*$") then
      errors.fail("%s:%d: a variable's name is letters, digits and _, not %q", path, entry.line,
        entry.key)
    elseif entry.value.kind ~= "scalar" or yaml.value(entry.value) == rille.json.null
      or entry.value.text:find("\0") then
      errors.fail('%s:%d: %s needs one value as text; "" is the empty one', path, entry.line,
        entry.key)
    end
  end
  return map.entries
end

return rille.feature({
  name = "runtime-env",
  summary = "Sets environment variables before any device starts",
  options = {
    runtime_env_path = { metavar = "FILE.yaml", required = true,
      help = "Holds env_vars, a map of NAME: VALUE",
      known_as = { mindspeed = "rl_config.runtime_env_path" } },
  },
  is_needed = function(config)
    return config.runtime_env or config.runtime_env_path, "--runtime-env-path is not given"
  end,
  early_patch = function(_, config)
    local path = config.runtime_env_path
    for _, entry in ipairs(path and read_variables(path) or {}) do
      assert(require("rille.host.machine").set_variable(entry.key, entry.value.text))
      if READ_EARLIER[entry.key] then
        require("rille.terminal").warn(("%s:%d: %s is read as rille starts, so this reaches "
          .. "only the programs that it runs"):format(path, entry.line, entry.key))
      end
    end
  end,
})
