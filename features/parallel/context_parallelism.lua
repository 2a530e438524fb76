-- In a trainer's passes, each rank of a group computes a stripe of every micro-batch's tokens, and
-- only attention looks across stripes. All ranks then learn every token's result and compute the
-- same loss, of whose gradient each takes its stripe's part.

local LEAN = { keeps_tensors = false, replayable = true }

--- The coroutines that are inside a trainer's pass, which all ranks of the group make together.
--- Any other call of a model, as in sampling or by attached code, is one rank's own.
local is_shared = setmetatable({}, { __mode = "k" })

local function share_passes(inner, micro_batches, pass, ...)
  return inner(micro_batches, function(micro_batch)
    local thread = coroutine.running()
    local outer = is_shared[thread]
    local _ <close> = require("rille.cleanup")(function() is_shared[thread] = outer end)
    is_shared[thread] = true
    return pass(micro_batch)
  end, ...)
end

local function patch_model(hooks)
  local Stripes = require("rille.parallel.context.stripes")
  local stripe_of = setmetatable({}, { __mode = "k" }) -- by whole batch

  local muted = rille.autograd.builtin("first context rank only", function(_, x)
    return x:detach()
  end, function(_, grad)
    return rille.zeros_like(grad)
  end)

  --- The group's gradients are summed, so of a pass that each rank makes whole, only one may count.
  local function counted_once(model, x, ...)
    if x and x.requires_grad and model.mesh and model.mesh.places.context > 0 then
      return muted(x), counted_once(model, ...)
    end
    return x, ...
  end

  hooks:wrap("model.forward", function(inner, model, batch)
    local mesh = not batch.cache and is_shared[coroutine.running()] and model.mesh
    if not (mesh and mesh.degrees.context > 1) then
      return (counted_once(model, inner(model, batch)))
    elseif batch.images then
      require("rille.errors").fail("--context-parallel cannot divide a prompt with an image")
    end
    local stripe = Stripes.cut(batch, mesh)
    stripe_of[batch] = stripe
    return stripe.stripes:join(inner(model, stripe))
  end, LEAN)

  local function on_own_rows(inner, model, hidden, batch, temperature)
    local stripe = stripe_of[batch]
    if not stripe then
      return counted_once(model, inner(model, hidden, batch, temperature))
    end
    local stripes = stripe.stripes
    local first, second = inner(model, hidden:index_select(1, stripes.wanted.own), stripe,
      temperature)
    return stripes:join(first), second and stripes:join(second)
  end
  hooks:wrap("model.score", on_own_rows, LEAN)
  hooks:wrap("model.value", on_own_rows, LEAN)
end

---@param send rille.Send
---@param sweep rille.Sweep
local function count_sweep(send, sweep, config)
  local degree, both = sweep.mesh.degrees.context, sweep.forward + sweep.backward
  for _, layer in ipairs(degree > 1 and sweep.outline.layers or {}) do
    local block, bytes = layer.module.self_attn, sweep.activation_bytes
    local width, key_heads = block.width or block.cache_floats, block.key_heads or 1 -- if latent
    local pair, own, others = 2 * key_heads * width, sweep.tokens, sweep.other_tokens or 0
    if config.context_algorithm == "ring" then
      send("context", sweep.count * (both * (degree - 1) + sweep.backward * degree),
        own * pair * (both * (degree - 1) * bytes + sweep.backward * degree * 4))
    else
      local outputs = block.heads * width * bytes
      local inputs = outputs + pair * math.max(1, degree / key_heads) * bytes
      local out, back = own * (1 - 1 / degree), others / degree
      send("context", sweep.count * both * 4, sweep.backward * (out * outputs + back * inputs)
        + sweep.forward * (out * inputs + back * (outputs + block.heads * 4)))
    end
  end
  send("context", 3 * sweep.times * sweep.count, sweep.outline.head > 0
    and sweep.times * sweep.rows * (sweep.outline.hidden + 2) * 4 * (degree - 1) or 0)
end

return rille.feature({
  name = "context-parallelism",
  summary = "Divides each sequence's tokens, and so its activations, among ranks",
  on_workers = false,
  needs_language_model = true,
  live = false,
  requires = { "mesh" },
  is_needed = function(config)
    return config.context_parallel > 1, "--context-parallel is 1"
  end,
  options = {
    context_parallel = { type = "integer", default = 1, min = 1, per_launch = true,
      help = "Ranks among which a micro-batch's tokens are divided",
      known_as = { verl = { "actor_rollout_ref.actor.megatron.context_parallel_size",
        "actor_rollout_ref.actor.ulysses_sequence_parallel_size" },
        mindspeed = { "actor_config.context_parallel_size",
          "megatron_training.context_parallel_size" } } },
    context_algorithm = { choices = { "ulysses", "ring" }, default = "ulysses", per_launch = true,
      help = "ulysses trades tokens for heads, which it must divide; ring passes the keys round",
      known_as = { mindspeed = { "actor_config.context_parallel_algo",
        "megatron_training.context_parallel_algo", ulysses_cp_algo = "ulysses",
        megatron_cp_algo = "ring" } } },
  },
  costs = {
    sweep = count_sweep,
  },
  patch = function(hooks, config)
    local algorithm = require("rille.parallel.context." .. config.context_algorithm)
    hooks:wrap("train.passes", share_passes, LEAN)
    hooks:wrap("train.forward_passes", share_passes, LEAN)
    patch_model(hooks)
    hooks:replace("model.attention", function(_, q, k, v, batch, options)
      if batch.stripes then
        return algorithm.attend(batch.stripes.mesh:comm("context"), q, k, v, batch, options)
      end
      return rille.nn.functional.attention(q, k, v, batch.segments, options)
    end, LEAN)
  end,
})
