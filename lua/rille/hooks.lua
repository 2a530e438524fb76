local errors = require("rille.errors")
local patch_table = require("rille.host.patch_table")

--- Named places where behaviour can be changed. The library declares a hook and calls it; an owner,
--- usually a feature, replaces or wraps it. Later owners' wrappers go outside earlier ones', and
--- the replacement is innermost.
---@class rille.hooks
---@field run rille.Run The run under way, if there is one.
local M = {}

---@class rille.Patch
---@field hook string
---@field owner string
---@field kind "replace"|"wrap"
---@field action function
---@field source string "file:line".
---@field force boolean?
---@field keeps_tensors boolean
---@field replayable boolean?

---@class rille.PatchOptions
---@field force? boolean Wins over another owner's replacement, where it would conflict.
---@field keeps_tensors? boolean False promises that the patch stores no tensor, which saves memory.
---@field replayable? boolean Promises that the patch only runs ops, chosen by shapes and weights,
--- so that a recorded graph may stand in for it.

--- The module that declares each family of hooks. It loads when one of them is first named.
---@type table<string, string>
M.families = {
  autograd = "rille.autograd.hooks",
  comm = "rille.comm.communicator",
  data = "rille.data.hooks",
  dpo = "rille.train.dpo",
  engine = "rille.engine.hooks",
  model = "rille.models.hooks",
  nn = "rille.nn",
  op = "rille.tensor.ops",
  optim = "rille.optim.hooks",
  ppo = "rille.rl.ppo",
  reward_model = "rille.train.reward_model",
  rl = "rille.rl.hooks",
  run = "rille.run.hooks",
  sft = "rille.train.sft",
  train = "rille.train.hooks",
  units = "rille.units.objectives",
}

--- The functions that wrappers get as `inner`. An error beyond one is not the wrapper's own.
---@type table<function, boolean>
M.is_inner = setmetatable({}, { __mode = "k" })

local declared = {}

--- Each owner's patches, in order. Never changed in place, so that it serves as a snapshot.
---@type { owner: string, patches: rille.Patch[] }[]
local applied = {}

local function source_of(action)
  local info = debug.getinfo(action, "S")
  return info.what == "C" and "host" or ("%s:%d"):format(info.source:sub(2), info.linedefined)
end

local function load_family(family)
  local module = M.families[family]
  if module then
    require(module)
  end
end

--- Every hook's name, sorted.
---@param family? string Such as "op". Without it, the whole library is loaded.
---@return string[]
function M.names(family)
  local families, names = {}, {}
  for known in pairs(M.families) do
    families[#families + 1] = (family == nil or known == family) and known or nil
  end
  table.sort(families)
  for _, known in ipairs(families) do
    load_family(known)
  end
  for name in pairs(declared) do
    names[#names + 1] = (family == nil or name:match("^[^.]*") == family) and name or nil
  end
  table.sort(names)
  return names
end

local function find(name)
  if declared[name] == nil then
    name = tostring(name)
    load_family(name:match("^[^.]*"))
  end
  if declared[name] == nil then
    errors.fail("there is no hook %s%s", name, require("rille.suggest")(name, M.names()))
  end
  return declared[name]
end

--- A hook's replacement in force, its wrappers from the inside out, and the overridden patches.
local function chain_of(name)
  local replacement, wrappers, overridden = nil, {}, {}
  for _, set in ipairs(applied) do
    for _, patch in ipairs(set.patches) do
      if patch.hook == name and patch.kind == "wrap" then
        wrappers[#wrappers + 1] = patch
      elseif patch.hook == name and replacement and replacement.force and not patch.force then
        overridden[#overridden + 1] = patch
      elseif patch.hook == name then
        overridden[#overridden + 1] = replacement
        replacement = patch
      end
    end
  end
  return replacement, wrappers, overridden
end

--- The function that runs `patch` around `inner`, or alone if it is a replacement.
local function link(patch, inner)
  local action = patch.action
  local expose = patch.keeps_tensors and require("rille.host.scope").expose or function() end
  if patch.kind == "replace" then
    return function(...)
      expose()
      return action(...)
    end
  end
  local function back(...)
    expose()
    return ...
  end
  local function call_inner(...)
    return back(inner(...))
  end
  M.is_inner[call_inner] = true
  return function(...)
    expose()
    return action(call_inner, ...)
  end
end

local function rebuild(name)
  local hook = declared[name]
  local replacement, wrappers = chain_of(name)
  local target = replacement and link(replacement) or hook.default
  for _, wrapper in ipairs(wrappers) do
    target = link(wrapper, target)
  end
  hook.slot:set(target)
  if hook.table then
    hook.table[hook.key] = target == hook.default and hook.default or hook.caller
  end
end

--- Declares a hook. A file that is loaded again may declare its hooks again.
---@generic F: function
---@param name string As "family.what".
---@param doc string One line: what it takes and gives.
---@param default F
---@return F hook Calls the hook as it is patched at that moment.
function M.declare(name, doc, default)
  local hook, source = declared[name], source_of(default)
  if hook and hook.source:match("(.*):") ~= (source:match("(.*):") or false) then
    errors.fail("the hook %s is already declared at %s", name, hook.source)
  elseif hook == nil then
    hook = {}
    hook.slot, hook.caller = patch_table.slot(default)
    declared[name] = hook
  end
  hook.doc, hook.default, hook.source = doc, default, source
  rebuild(name)
  return hook.caller
end

--- Declares the function `holder[key]` as a hook. The field is swapped only while it is patched, so
--- until then its calls cost nothing more, and are not counted.
---@param name string
---@param doc string
---@param holder table
---@param key any
function M.declare_field(name, doc, holder, key)
  M.declare(name, doc, holder[key])
  declared[name].table, declared[name].key = holder, key
end

--- Calls a hook by name.
---@param name string
---@param ... any
---@return any ...
function M.call(name, ...)
  return find(name).caller(...)
end

--- Calls a hook's replacement or else its default, with no wrapper: for work that another process
--- has sent from inside the wrappers.
---@param name string
---@param ... any
---@return any ...
function M.call_innermost(name, ...)
  local hook, replacement = find(name), chain_of(name)
  return (replacement and link(replacement) or hook.default)(...)
end

--- The patches now in force, by owner and in order: a value for `restore`, not to be changed.
---@return { owner: string, patches: rille.Patch[] }[]
function M.snapshot()
  return applied
end

--- Puts exactly a snapshot's patches in force.
---@param snapshot table
function M.restore(snapshot)
  local before, rebuilt = applied, {}
  applied = snapshot
  for _, sets in ipairs({ before, snapshot }) do
    for _, set in ipairs(sets) do
      for _, patch in ipairs(set.patches) do
        if not rebuilt[patch.hook] then
          rebuilt[patch.hook] = true
          rebuild(patch.hook)
        end
      end
    end
  end
end

--- Collects one owner's patches. The fields of `rille.hooks`, such as `run`, show through it.
---@class rille.Patcher: rille.hooks
---@field package owner string
---@field package patches rille.Patch[]?
local Patcher = setmetatable({}, { __index = M })
Patcher.__index = Patcher

local function add_patch(patcher, kind, name, action, options)
  if getmetatable(patcher) ~= Patcher then
    errors.fail("write hooks:%s(...), with a colon", kind)
  elseif patcher.patches == nil then
    errors.fail("%s calls hooks:%s after its patch function has returned", patcher.owner, kind)
  end
  find(name)
  if type(action) ~= "function" then
    errors.fail("hooks:%s(%q, ...) needs a function, not a %s value", kind, name, type(action))
  end
  table.insert(patcher.patches, {
    hook = name,
    owner = patcher.owner,
    kind = kind,
    action = action,
    source = source_of(action),
    force = options and options.force,
    keeps_tensors = not (options and options.keeps_tensors == false),
    replayable = options and options.replayable,
  })
end

--- Puts `action` in place of the hook's default.
---@param name string
---@param action function
---@param options? rille.PatchOptions
function Patcher:replace(name, action, options)
  add_patch(self, "replace", name, action, options)
end

--- Puts `action(inner, ...)` around the hook.
---@param name string
---@param action fun(inner: function, ...): ...
---@param options? rille.PatchOptions
function Patcher:wrap(name, action, options)
  add_patch(self, "wrap", name, action, options)
end

local function refuse_conflicts(sets)
  local replaced = {}
  for _, set in ipairs(sets) do
    for _, patch in ipairs(set.patches) do
      if patch.kind == "replace" and not patch.force then
        local first = replaced[patch.hook]
        if first then
          errors.usage("%s (%s) and %s (%s) both replace the hook %s; drop one, or let one wrap it "
            .. "or pass { force = true }", first.owner, first.source, patch.owner, patch.source,
            patch.hook)
        end
        replaced[patch.hook] = patch
      end
    end
  end
end

--- Applies the patches that `describe` asks for, all or none. They take the place of any that the
--- owner had, in the order too.
---@param owner string
---@param describe fun(hooks: rille.Patcher)
---@return rille.Patch[]
function M.apply(owner, describe)
  local patches = {}
  local patcher = setmetatable({ owner = owner, patches = patches }, Patcher)
  describe(patcher)
  patcher.patches = nil
  local sets, place = {}, #applied + 1
  for i, set in ipairs(applied) do
    sets[i] = set
    place = set.owner == owner and i or place
  end
  sets[place] = { owner = owner, patches = patches }
  refuse_conflicts(sets)
  M.restore(sets)
  return patches
end

--- Removes an owner's patches.
---@param owner string
function M.undo(owner)
  local sets = {}
  for _, set in ipairs(applied) do
    sets[#sets + 1] = set.owner ~= owner and set or nil
  end
  M.restore(sets)
end

---@class rille.HookInfo
---@field name string
---@field doc string
---@field default function For a replacement that leaves some calls to it.
---@field source string Where the default is.
---@field replacement rille.Patch?
---@field wrappers rille.Patch[] From the inside out.
---@field overridden rille.Patch[] Replacements that lost to a forced one.
---@field calls integer
---@field seconds number

--- Describes a hook as it is now.
---@param name string
---@return rille.HookInfo
function M.describe(name)
  local hook = find(name)
  local info = { name = name, doc = hook.doc, source = hook.source, default = hook.default }
  info.replacement, info.wrappers, info.overridden = chain_of(name)
  info.calls, info.seconds = hook.slot:usage()
  return info
end

return M
