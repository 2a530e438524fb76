-- What some parts of a layer save for the backward pass leaves the device when the layer ends, and
-- comes back when that pass reaches it.

local LEAN = { keeps_tensors = false, replayable = true }

local PARTS = { "input_norm", "self_attention", "post_attention_norm", "mlp" }

--- Which of PARTS a layer's field is, by the words that the families' names for it have in common.
local function part_named(name)
  if name:find("norm") then
    return (name:find("post") or name:find("feedforward")) and PARTS[3] or PARTS[1]
  end
  return (name:find("attn") or name:find("attention")) and PARTS[2] or PARTS[4]
end

--- `now.saved` lists what the recorded pass under way has saved of the chosen parts, and is here.
local function patch_swapping(hooks, config, now)
  local swap = require("rille.memory.swap")
  local is_swapped = require("rille.tables").set_of(config.swap_modules)
  local function put_away(...)
    for i, view in ipairs(now.saved or {}) do
      swap.put_away(view)
      now.saved[i] = view:free()
    end
    now.part = PARTS[1]
    return ...
  end

  hooks:wrap("model.layers", function(inner, ...)
    local _ <close> = require("rille.cleanup")(function() now.saved = nil end)
    now.saved, now.part = rille.autograd.is_enabled() and {} or nil, PARTS[1]
    return put_away(inner(...))
  end, LEAN)

  hooks:wrap("model.layer", function(inner, ...)
    return put_away(inner(...))
  end, LEAN)

  hooks:wrap("autograd.save", function(inner, tensor)
    if now.saved and is_swapped[now.part] then
      table.insert(now.saved, tensor:detach():retain())
    end
    return inner(tensor)
  end, LEAN)
end

--- Follows which part runs. A part lasts until the next begins.
local function patch_parts(hooks, config, now)
  local recompute = rille.autograd.recompute
  local known = setmetatable({}, { __mode = "k" }) -- by module

  hooks:wrap("model.layers", function(inner, layers, ...)
    for place, layer in ipairs(rille.autograd.is_enabled() and layers or {}) do
      for name, module in pairs(layer) do
        if type(name) == "string" and type(module) == "table" then
          known[module] = { part = part_named(name), place = place }
        end
      end
    end
    return inner(layers, ...)
  end, LEAN)

  hooks:wrap("nn.call", function(inner, module, ...)
    local found = known[module]
    now.part = found and found.part or now.part
    if found and found.part == PARTS[4] and found.place <= config.recompute_mlp_layers then
      return recompute(inner, module, ...)
    end
    return inner(module, ...)
  end, LEAN)
end

--- The count of layers is this feature's, unless full recomputation takes it.
---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  if not t:get("actor_config.swap_attention", "boolean") then
    return
  elseif t:get("actor_config.recompute_activations", "boolean")
    or t:get("actor_config.recompute_granularity", "string") ~= "full" then
    t:set("recompute_mlp_layers", t:get("actor_config.recompute_num_layers", "integer"))
  end
  local modules, entry = t:get("actor_config.swap_modules", "string")
  if modules then
    local parts = {}
    for part in modules:gmatch("[^,%s]+") do
      parts[#parts + 1] = part
    end
    t:set("swap_modules", parts, entry)
  end
end

return rille.feature({
  name = "swap-attention",
  summary = "Keeps attention's activations off the device until the backward pass needs them",
  serves = "training",
  needs_language_model = true,
  known_as = { mindspeed = "megatron_training.swap_attention" },
  saves_memory = { "passes" },
  conflicts = { "lora", "graph-capture" },
  translate = { mindspeed = from_mindspeed },
  options = {
    swap_modules = { type = "list", choices = PARTS, default = { table.unpack(PARTS, 1, 3) },
      help = "The parts of a layer whose activations are swapped" },
    recompute_mlp_layers = { type = "integer", default = 0, min = 0,
      help = "Also computes the feed-forward block of the first N layers again" },
  },
  costs = {
    layer = function(kept, place, config)
      ---@type table<string, true>, number
      local is_swapped, norm = require("rille.tables").set_of(config.swap_modules), kept.norms / 2
      kept.input = is_swapped.input_norm and 0 or kept.input
      if is_swapped.self_attention then
        kept.attention, kept.attended, kept.norms = 0, 0, kept.norms - norm
      end
      if is_swapped.mlp or place <= config.recompute_mlp_layers then
        kept.mlp, kept.activated, kept.norms = 0, 0, kept.norms - (is_swapped.mlp and norm or 0)
      end
    end,
  },
  patch = function(hooks, config)
    local now = {}
    require("rille.memory.layers").check_count(hooks, config, "recompute_mlp_layers")
    patch_swapping(hooks, config, now)
    patch_parts(hooks, config, now)
  end,
})
