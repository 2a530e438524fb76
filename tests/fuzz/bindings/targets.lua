-- Finds every function that the host gives Lua, and those of the tensor library above it.
local fs = require("rille.fs")
local json = require("rille.json")
local tables = require("rille.tables")

-- The modules and types whose arguments name nothing outside this process, and no time to wait. All
-- others, and so any new one, get no number or string but those of calls.lua and scratch paths.
local SEALED = tables.set_of({ "eviction", "image", "json", "parquet", "patch_table", "random",
  "rows", "scope", "summary", "tensor", "tokenizer", "unicode", "yaml", "Bpe", "HostAllReduce",
  "HostCommunicator", "Numbers", "Request", "Scope", "Slot", "Tensor", "library" })

-- A list of { name, action, type, is_sealed }, where `type` is that of a method's object.
return function()
  local targets, registry = {}, debug.getregistry()
  local function add(owner, holder, of_type)
    holder = type(holder) == "function" and { call = holder } or holder
    for _, name in ipairs(json.keys(holder)) do
      targets[#targets + 1] = type(holder[name]) == "function" and { name = owner .. "." .. name,
        action = holder[name], type = of_type, is_sealed = SEALED[owner] } or nil
    end
  end
  for name in fs.read("host/bind/modules.def"):gmatch("RILLE_MODULE%((.-)%)") do
    local module = require("rille.host." .. name)
    add(name, name == "ops" and {} or module)
  end
  add("library", require("rille.tensor"))
  add("library", rille.nn.functional)
  local types = {}
  for name, metatable in pairs(registry) do
    if type(name) == "string" and name:find("^rille%.") then
      types[name:match("%w+$")] = metatable
    end
  end
  for _, name in ipairs(json.keys(types)) do
    local methods = types[name].methods or types[name].__index
    add(name, types[name], name)
    add(name, type(methods) == "table" and methods or {}, name)
  end
  return targets
end
