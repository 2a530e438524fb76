-- Every model that a trainer loads to train gets a fresh adapter, and its own weights are frozen.
-- They need no gradient, no moments and no place in checkpoints, and serve as the reference too.

--- Also takes lists with commas, and PEFT's name for every block.
local function targets_of(given)
  local targets = {}
  for target in table.concat(given or {}, ","):gmatch("[^,%s]+") do
    if target == "all-linear" then
      return nil
    end
    targets[#targets + 1] = target
  end
  return targets
end

---@param work rille.Work
local function count_adapters(work, config)
  local Adapter, shares = require("rille.models.adapter"), require("rille.ranks.shares")
  for _, model in ipairs(work.models) do
    if model.is_trained then
      local blocks = Adapter.blocks_of(model.outline.network)
      model.trained, model.matrix_bytes = {}, ({ bf16 = 2, f32 = 4 })[config.lora_base_dtype]
        or require("rille.planner.work").stored_bytes(model.outline)
      for name in pairs(Adapter.choose(blocks, targets_of(config.lora_targets))) do
        local shape, elements = shares.shape(blocks[name].share)
        local own = elements > 0 and config.lora_rank * (shape[1] + shape[2]) or nil
        model.trained[blocks[name]], model.adapter = own, model.adapter + (own or 0)
      end
    elseif model.name == config.model then -- the reference is the policy without its adapter
      model.matrix_bytes = 0
    end
  end
  if work.sampling then
    work.sampling.matrix_bytes = math.min(work.sampling.matrix_bytes, work.models[1].matrix_bytes)
  end
end

--- Megatron fuses blocks that a Hugging Face model keeps apart.
local FUSED = { linear_qkv = { "q_proj", "k_proj", "v_proj" }, linear_proj = { "o_proj" },
  linear_fc1 = { "gate_proj", "up_proj" }, linear_fc2 = { "down_proj" } }

---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  local modules, entry = t:get("actor_config.lora_target_modules", "list")
  if #(modules or {}) == 0 then
    return t:drop("actor_config", "lora_r lora_alpha", "without lora_target_modules, LoRA is off")
  end
  local blocks = {}
  for _, module in ipairs(modules) do
    local parts = FUSED[module] or rille.errors.usage("%s may hold %s, but not %s",
      entry.where, table.concat(rille.json.keys(FUSED), ", "), module)
    require("rille.tables").append(blocks, parts --[[@as string[] ]])
  end
  t:set("lora_targets", blocks, entry)
end

return rille.feature({
  name = "lora",
  summary = "Trains low-rank adapters in place of the weights (arXiv:2106.09685)",
  serves = "training",
  live = false,
  known_as = { trl = "use_peft" },
  translate = { mindspeed = from_mindspeed },
  is_needed = function(config)
    return config.lora, "--lora is not given"
  end,
  options = {
    lora_rank = { type = "integer", default = 8, min = 1, max = 4096, help = "Of each adapter",
      known_as = { trl = "lora_r", verl = "actor_rollout_ref.model.lora_rank",
        mindspeed = "megatron_training.lora_r" } },
    lora_alpha = { type = "number", default = 16, above = 0,
      help = "An adapter's product is scaled by alpha / rank",
      known_as = { trl = "lora_alpha", verl = "actor_rollout_ref.model.lora_alpha",
        mindspeed = "megatron_training.lora_alpha" } },
    lora_targets = { type = "list", metavar = "BLOCK",
      help = "Adapts these linear blocks, such as q_proj; by default, all in the layers",
      known_as = { trl = "lora_target_modules", verl = "actor_rollout_ref.model.target_modules" } },
    lora_base_dtype = { default = "stored", choices = { "stored", "bf16", "f32" },
      help = "Of the frozen matrices: stored is bf16 if the files are, which loses nothing" },
  },
  pre_validate = function(config)
    return config.model and not config.steps
      and "this command trains nothing; to use an adapter, give its folder as --model" or nil
  end,
  costs = {
    changes_results = true,
    work = count_adapters,
  },
  patch = function(hooks, config)
    hooks:wrap("model.load", function(inner, name, options)
      local is_given_critic = options.head == "score" and config.critic_model
      if options.frozen or options.adapter and is_given_critic then
        return inner(name, options)
      elseif options.adapter then
        rille.errors.usage("%s is an adapter already; without --lora it goes on training",
          options.adapter)
      end
      options.dtype = config.lora_base_dtype
      options.adapter = { rank = config.lora_rank, alpha = config.lora_alpha,
        targets = targets_of(config.lora_targets), seed = config.seed }
      return inner(name, options)
    end, { keeps_tensors = false })
  end,
})
