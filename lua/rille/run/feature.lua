local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local explain = require("rille.explain")
local fs = require("rille.fs")
local json = require("rille.json")

--- Declaring features, and finding their files.
---@class rille.run.feature
local M = {}

--- What `rille.feature` takes. `config` is the command's options, this feature's among them.
---@class rille.FeatureDeclaration
---@field name string In kebab case. It is also the flag.
---@field summary? string
---@field level? 0|1|2 The least `--optimization-level` that allows it; 2 by default. Level 0 is on
--- without its flag.
---@field options? table<string, rille.Option>
---@field known_as? rille.OtherNames What switches it on in other tools.
---@field translate? { mindspeed: fun(t: rille.mindspeed.Translation) } Sets its options from
--- another tool's config, where `known_as` cannot say how.
---@field layout? fun(config: table): rille.Layout How it divides models among the ranks.
---@field adds_choices? table<string, any[]> Further choices for the command's own options.
---@field requires? string[] Features or options that must be on.
---@field conflicts? string[] Features or options that must be off.
---@field is_needed? fun(config: table): any, string? Decides in place of the flag and the level.
--- Its second result may say why the feature is off.
---@field pre_validate? fun(config: table): string? Runs before the command checks its options.
---@field post_validate? fun(config: table) Runs after that, to put back what was set aside.
---@field validate? fun(config: table): string? Runs last. A message, given or raised, refuses.
---@field early_patch? fun(hooks: rille.Patcher, config: table) Runs before any check or patch.
---@field patch? fun(hooks: rille.Patcher, config: table, state: table)
---@field state? table First values of `state`, which is checkpointed and outlives a reload.
---@field on_workers? boolean False keeps it to the run's own ranks, off its separate workers.
---@field costs? rille.Costs What it does to memory and traffic, for `rille plan`.
---@field serves? "training"|"sampling"|"rollouts" A command that does not do this refuses it.
---@field needs_language_model? boolean It looks for parts that only those have.
---@field live? boolean False if it cannot be switched, reloaded or set in mid-run.
---@field saves_memory? ("weights"|"sampling"|"passes")[] When it leaves more memory free, at some
--- cost in time. A run that is out of memory then suggests it.

---@class rille.Feature: rille.FeatureDeclaration
---@field key string The option that switches it on.
---@field declared_options rille.Option[]
---@field path string
---@field source string The file's text.
---@field problem? string Why the file did not load. Such a feature has only a name and a path.
---@field is_named? boolean It comes from `--feature` or a live change, not from a search.
local Feature = {}

local SHIPPED = require("rille.home") .. "/features"
local SERVED = { training = true, sampling = true, rollouts = true }
local FIELD_TYPES = {
  name = "string", summary = "string", level = "number", options = "table", adds_choices = "table",
  requires = "table", conflicts = "table", is_needed = "function", pre_validate = "function",
  post_validate = "function", validate = "function", early_patch = "function", patch = "function",
  state = "table", live = "boolean", known_as = "table", saves_memory = "table", costs = "table",
  needs_language_model = "boolean", on_workers = "boolean", serves = "string",
  layout = "function", translate = "table",
}
local COST_FIELDS = {
  "work", "layer", "memory", "traffic", "sweep", "changes_results", "is_last_resort",
}

--- A feature's name in its usual form.
---@param name string
---@return string
function M.normal_name(name)
  return (name:lower():match("^%s*(.-)%s*$"):gsub("_", "-"))
end

--- Tells whether a file is one of the features that ship with rille.
---@param path string
---@return boolean
function M.is_shipped(path)
  return path:find(SHIPPED .. "/", 1, true) == 1
end

--- Declares a feature. A feature's file returns the result.
---@param declaration rille.FeatureDeclaration
---@return rille.Feature
function M.declare(declaration)
  local fields, feature = json.keys(FIELD_TYPES), {}
  Schema.check_fields(declaration, fields, "a feature")
  for _, field in ipairs(fields) do
    feature[field] = declaration[field]
    if feature[field] ~= nil and type(feature[field]) ~= FIELD_TYPES[field] then
      errors.fail("a feature's %s must be a %s", field, FIELD_TYPES[field])
    end
  end
  feature.name, feature.level = M.normal_name(feature.name or ""), feature.level or 2
  if not feature.name:find("^%l[%l%d-]*$") then
    errors.fail("a feature needs a name of letters, digits and dashes, not %q", feature.name)
  elseif feature.level ~= 0 and feature.level ~= 1 and feature.level ~= 2 then
    errors.fail("a feature's level is 0, 1 or 2, not %s", feature.level)
  elseif feature.serves and not SERVED[feature.serves] then
    errors.fail("a feature serves %s, not %s", table.concat(json.keys(SERVED), " or "),
      feature.serves)
  end
  Schema.check_other_names(feature.known_as, "the feature " .. feature.name)
  Schema.check_fields(feature.translate or {}, { "mindspeed" }, "a feature's translate")
  Schema.check_fields(feature.costs or {}, COST_FIELDS, "a feature's costs")
  feature.key, feature.declared_options = Schema.key(feature.name), {}
  feature.live = feature.live ~= false and feature.early_patch == nil
  for i, name in ipairs(json.keys(feature.options or {})) do
    local option = Schema.declare(feature.options[name], type(name) == "string" and name or nil)
    option.feature, option.live = feature, feature.live and option.live ~= false
    feature.declared_options[i] = option
  end
  return setmetatable(feature, Feature) --[[@as rille.Feature]]
end

--- `return rille.feature(...)` would be a tail call, which leaves no frame to give an error its
--- line. Lua makes none while a variable waits to be closed.
local KEEP_FRAME = "local no_tail_call <close> = nil; "

--- Loads a feature's file.
---@param path string
---@param source? string In place of what the file holds now.
---@return rille.Feature
function M.load(path, source)
  source = source or fs.read(path)
  local ok, feature = xpcall(explain.compile(source, path, KEEP_FRAME), explain.handler)
  if not ok then
    if not feature.message:find(path .. ":", 1, true) then
      local line = feature.file == path and ":" .. feature.line or ""
      feature.message = ("%s%s: %s"):format(path, line, feature.cause)
    end
    error(feature)
  elseif type(feature) == "table" and getmetatable(feature) == nil and feature.name then
    errors.fail("%s: pass the table to rille.feature({ ... }), and return that", path)
  elseif getmetatable(feature) ~= Feature then
    errors.fail("%s: a feature's file ends with: return rille.feature({ ... })", path)
  end
  feature.path, feature.source = path, source
  return feature
end

--- A copy of `known` with `feature` in the place of its namesake, or else at the end.
---@param known rille.Feature[]
---@param feature rille.Feature
---@return rille.Feature[]
function M.with(known, feature)
  local list, place = {}, #known + 1
  for i, other in ipairs(known) do
    list[i], place = other, other.name == feature.name and i or place
  end
  list[place] = feature
  return list
end

local function load_found(path, stem)
  local source = fs.read(path)
  if not source:find("%.feature%s*[({]") then -- a reward or a script, which must not be run
    return nil
  end
  local ok, result = pcall(M.load, path, source)
  local name = M.normal_name(stem)
  return ok and result or { name = name, key = Schema.key(name), path = path, source = "",
    level = 2, declared_options = {}, problem = tostring(result) }
end

local function search(folder, found, depth)
  for _, name in ipairs(depth <= 4 and fs.list(folder) or {}) do
    local path, stem = folder .. "/" .. name, name:match("^([^.].*)%.lua$")
    if stem and not stem:find("_test$") and fs.exists(path) then
      found[#found + 1] = load_found(path, stem)
    elseif name:sub(1, 1) ~= "." and fs.is_folder(path) then
      search(path, found, depth + 1)
    end
  end
  return found
end

--- The features that ship with rille, then those in the folders of RILLE_PATH. Of two with one
--- name, the one in the earlier folder of RILLE_PATH wins.
---@return rille.Feature[]
function M.discover()
  local known, is_taken = search(SHIPPED, {}, 0), {}
  for folder in (os.getenv("RILLE_PATH") or ""):gmatch("[^:]+") do
    if not fs.is_folder(folder) then
      require("rille.terminal").warn(("RILLE_PATH names %s, which is no folder"):format(folder))
    else
      for _, feature in ipairs(search(folder, {}, 0)) do
        known = is_taken[feature.name] and known or M.with(known, feature)
        is_taken[feature.name] = true
      end
    end
  end
  return known
end

return M
