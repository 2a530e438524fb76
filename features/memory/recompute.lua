-- The backward pass computes activations again, in place of keeping them (arXiv:1604.06174). It
-- runs the same ops on the same bits, so the gradient does not change.

local LEAN = { keeps_tensors = false, replayable = true }
local ALL = math.maxinteger

--- How many of a rank's first layers are computed again whole.
local function whole_layers(config)
  return config.recompute_granularity ~= "full" and 0
    or config.recompute_method == "block" and config.recompute_num_layers or ALL
end

local function patch_layers(hooks, config)
  local recompute, size = rille.autograd.recompute, config.recompute_num_layers
  local is_block = config.recompute_method == "block"

  hooks:wrap("model.layers", function(inner, layers, x, batch)
    if not rille.autograd.is_enabled() then
      return inner(layers, x, batch)
    end
    local last, step = is_block and math.min(size, #layers) or #layers, is_block and 1 or size
    for first = 1, last, step do
      local scope <close> = rille.scope()
      local group = table.move(layers, first, math.min(first + step - 1, last), 1, {})
      x = scope:keep(recompute(inner, group, x, batch))
    end
    return last < #layers and inner(table.move(layers, last + 1, #layers, 1, {}), x, batch) or x
  end, LEAN)

  hooks:wrap("model.image", recompute, LEAN)
end

--- Selective recomputation wins over full.
---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  local is_selective, switch = t:get("actor_config.recompute_activations", "boolean")
  local granularity, entry = t:get("actor_config.recompute_granularity", "string")
  if is_selective then
    granularity, entry = "selective", switch
  end
  if granularity then
    t:set("recompute", true, entry)
    t:set("recompute_granularity", granularity, entry)
  end
  if granularity == "full" then
    t:set("recompute_method", t:get("actor_config.recompute_method", "string"))
    t:set("recompute_num_layers", t:get("actor_config.recompute_num_layers", "integer"))
  end
  t:drop("actor_config", "recompute_activations recompute_granularity recompute_method "
    .. "recompute_num_layers", "the other keys decide what is recomputed, if anything")
end

return rille.feature({
  name = "recompute",
  summary = "Computes activations again in the backward pass, in place of keeping them",
  serves = "training",
  known_as = { trl = "gradient_checkpointing",
    verl = "actor_rollout_ref.model.enable_gradient_checkpointing" },
  saves_memory = { "passes" },
  translate = { mindspeed = from_mindspeed },
  options = {
    recompute_granularity = { choices = { "full", "selective" }, default = "full",
      help = "full keeps only the layers' inputs; selective drops only attention's output" },
    recompute_method = { choices = { "uniform", "block" }, default = "uniform",
      help = "uniform keeps one input for every N layers; block recomputes only the first N" },
    recompute_num_layers = { type = "integer", default = 1, min = 1, help = "That N" },
  },
  pre_validate = function(config)
    config.recomputed_layers = whole_layers(config) -- for the features that go on after them
  end,
  validate = function(config)
    if config.recomputed_layers == ALL
      and (config.recompute_norm or config.recompute_activation_function) then
      return "it keeps nothing inside any layer for --recompute-norm or "
        .. "--recompute-activation-function to drop; give it --recompute-method block"
    end
    return config.recompute_granularity == "selective"
      and (config.recompute_method ~= "uniform" or config.recompute_num_layers ~= 1)
      and "--recompute-method and --recompute-num-layers need --recompute-granularity full" or nil
  end,
  costs = {
    work = function(work, config)
      local layers = #work.models[1].outline.layers
      work.forward_passes = work.forward_passes + math.min(whole_layers(config), layers) / layers
    end,
    layer = function(kept, place, config)
      local is_uniform = config.recompute_method == "uniform"
      if config.recompute_granularity == "selective" then
        kept.attended = 0
      elseif place <= whole_layers(config) then
        kept.together = is_uniform and config.recompute_num_layers or 1
        kept.input, kept.norms, kept.attention = kept.input / kept.together, 0, 0
        kept.attended, kept.mlp, kept.activated = 0, 0, 0
      end
    end,
  },
  patch = function(hooks, config)
    if config.recompute_granularity == "selective" then
      return require("rille.memory.rebuild").patch(hooks, { ops = { "attention" } })
    end
    require("rille.memory.layers").check_count(hooks, config, "recompute_num_layers")
    patch_layers(hooks, config)
  end,
})
