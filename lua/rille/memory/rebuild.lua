local cleanup = require("rille.cleanup")
local eviction = require("rille.host.eviction")
local host = require("rille.host.tensor")
local layer_counts = require("rille.memory.layers")
local mode = require("rille.autograd.mode")
local saving = require("rille.autograd.saving")
local scope = require("rille.host.scope")

--- Keeps the results of some ops off the tape. Whichever later op saves one gets it computed again
--- from that op's inputs, which its own backward pass needs anyway.
---@class rille.memory.rebuild
local M = {}

--- One call of an op.
---@class rille.Recipe
---@field name string
---@field run function
---@field arguments table Until the layer ends, with views of its tensors.
---@field inputs? { n: integer, [integer]: rille.Kept? } From the first saving of a result.
---@field results? rille.Tensor[] Once they have been computed again.
---@field users integer

--- Stands for a view of a result.
---@class rille.Rebuilt: rille.StandIn
---@field recipe rille.Recipe
---@field place integer
---@field view table The shape, strides and offset.
local Rebuilt = {}
Rebuilt.__index = Rebuilt

function Rebuilt:restore(is_last_use)
  local recipe = self.recipe
  if not recipe.results then
    local _ <close> = scope.open()
    local arguments = {}
    for i = 1, recipe.arguments.n do
      local kept = recipe.inputs[i]
      arguments[i] = kept and saving.restore(kept, is_last_use, recipe.name) or recipe.arguments[i]
    end
    recipe.results = { recipe.run(table.unpack(arguments, 1, recipe.arguments.n)) }
    for i, result in ipairs(recipe.results) do
      recipe.results[i] = host.view(result):retain()
    end
  end
  return host.view(recipe.results[self.place], table.unpack(self.view))
end

function Rebuilt:release()
  local recipe = self.recipe
  recipe.users = recipe.users - 1
  if recipe.users == 0 then
    saving.release(recipe.inputs)
    for _, result in ipairs(recipe.results or {}) do
      result:free()
    end
    recipe.inputs, recipe.results = nil, nil
  end
end

--- What one layer's ops have given so far. Its views keep their identities from being used again.
---@class rille.Results
---@field made table<lightuserdata, { recipe: rille.Recipe, place: integer, held: table[] }>
---@field views rille.Tensor[]
local Results = {}
Results.__index = Results

--- Notes a call of an op, and gives its results.
function Results:note(recipe, ...)
  local held = {}
  local function hold(tensor)
    local view = tensor.is_parameter and tensor or host.view(tensor):retain()
    self.views[#self.views + 1] = not tensor.is_parameter and view or nil
    held[#held + 1] = { view, view:version() }
    return view
  end
  for i = 1, recipe.arguments.n do
    local argument = recipe.arguments[i]
    recipe.arguments[i] = host.is_tensor(argument) and hold(argument) or argument
  end
  for place, result in ipairs({ ... }) do
    self.made[eviction.identity(hold(result))] = { recipe = recipe, place = place, held = held }
  end
  return ...
end

--- The stand-in for a tensor that is being saved, if a noted op would give it again.
---@return rille.Rebuilt?
function Results:stand_in(tensor)
  local made = self.made[eviction.identity(tensor)]
  for _, each in ipairs(made and made.held or {}) do
    made = each[1]:version() == each[2] and made
  end
  if not made then
    return nil
  end
  local recipe = made.recipe
  if not recipe.inputs then
    recipe.inputs = { n = recipe.arguments.n }
    for i = 1, recipe.arguments.n do
      recipe.inputs[i] = host.is_tensor(recipe.arguments[i]) and saving.keep(recipe.arguments[i])
        or nil
    end
  end
  recipe.users = recipe.users + 1
  return setmetatable({ recipe = recipe, place = made.place,
    view = { tensor.shape, tensor:strides() } }, Rebuilt)
end

function Results:has(tensor)
  return host.is_tensor(tensor) and self.made[eviction.identity(tensor)] ~= nil
end

--- Ops that carry a composed activation or norm on, and when that costs no further tensor: a
--- product keeps both factors in any case, but a sum keeps neither term.
local FOLLOWING = {
  mul = function(results, a, b)
    return results:has(a) or results:has(b)
  end,
  add = function(results, a, b)
    return results:has(a) and b:numel() < a:numel() or results:has(b) and a:numel() < b:numel()
  end,
}

local LEAN = { keeps_tensors = false, replayable = true }

--- Which results are dropped. A layer's place is among those that follow each other on a rank.
---@class rille.Dropping
---@field ops string[]
---@field follows? boolean Takes in the products and shifts of those results.
---@field skipped? integer So many first layers are left alone.
---@field count? integer Only so many layers after those are chosen.
---@field covers? fun(place: integer): boolean Chooses among them, at each pass.

--- Patches so that some layers keep no result of some ops.
---@param hooks rille.Patcher
---@param how rille.Dropping
function M.patch(hooks, how)
  local is_chosen, results = setmetatable({}, { __mode = "k" }), nil

  hooks:wrap("model.layers", function(inner, layers, ...)
    for place, layer in ipairs(layers) do
      local after = place - (how.skipped or 0)
      is_chosen[layer] = after > 0 and after <= (how.count or after)
        and (not how.covers or how.covers(place))
    end
    return inner(layers, ...)
  end, LEAN)

  hooks:wrap("model.layer", function(inner, layer, ...)
    if not (is_chosen[layer] and mode.is_enabled()) then
      return inner(layer, ...)
    end
    local outer, own = results, setmetatable({ made = {}, views = {} }, Results)
    local _ <close> = cleanup(function()
      results = outer
      for _, view in ipairs(own.views) do
        view:free()
      end
    end)
    local _ <close> = saving.intercept(function(tensor) return own:stand_in(tensor) end)
    results = own
    return inner(layer, ...)
  end, LEAN)

  local function watch(name, applies)
    hooks:wrap("op." .. name, function(inner, ...)
      if not results or applies and not applies(results, ...) then
        return inner(...)
      end
      return results:note({ name = name, run = inner, arguments = table.pack(...), users = 0 },
        inner(...))
    end, LEAN)
  end
  for _, name in ipairs(how.ops) do
    watch(name)
  end
  if how.follows then
    watch("mul", FOLLOWING.mul)
    watch("add", FOLLOWING.add)
  end
end

--- The same for the layers that an option counts, with the products and shifts of those results.
---@param hooks rille.Patcher
---@param ops string[]
---@param config table
---@param option string
function M.patch_counted(hooks, ops, config, option)
  layer_counts.check_count(hooks, config, option)
  M.patch(hooks, { ops = ops, follows = true,
    covers = function(place) return layer_counts.is_counted(place, config, option) end })
end

return M
