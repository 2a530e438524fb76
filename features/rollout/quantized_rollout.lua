-- Sampling multiplies in whole numbers: weights in 8 bits with a scale for each row, made again
-- after every update, and activations in 16. Training stays in f32, so log-probs differ between
-- the two; `logprob_gap` says by how much, and importance-sampling corrects for it.
return rille.feature({
  name = "quantized-rollout",
  summary = "Samples with int8 weights",
  serves = "sampling",
  needs_language_model = true,
  options = {
    quantize_head = { default = true, help = "Quantises the output matrix too" },
  },
  costs = {
    changes_results = true,
    work = function(work)
      if work.sampling then
        work.sampling.matrix_bytes = 1
      end
    end,
    memory = function(parts, work)
      parts:add("narrow weights", work.sampling and work.sampling.outline.multiplied or 0)
    end,
  },
  patch = function(hooks, config)
    local cleanup, ops = require("rille.cleanup"), require("rille.tensor.ops")
    local quantized = require("rille.tensor.derived")(function(weight)
      local scope <close> = rille.scope() -- a frozen weight may be bf16
      return scope:keep(ops.quantize_weight(weight:to("f32"):pack()))
    end)
    local sampler -- the model whose pass of sampling is under way

    hooks:wrap("engine.logits", function(inner, model, batch)
      local _ <close> = cleanup(function() sampler = nil end)
      sampler = model
      return inner(model, batch)
    end, { keeps_tensors = false })

    -- The vision tower runs once for a whole group, and training may reuse what it gives.
    hooks:wrap("model.image", function(inner, model, image)
      local before = sampler
      local _ <close> = cleanup(function() sampler = before end)
      sampler = nil
      return inner(model, image)
    end, { keeps_tensors = false })

    hooks:wrap("op.linear", function(inner, x, weight, bias, into)
      if sampler and weight.is_parameter and not weight.is_router
        and (config.quantize_head or weight ~= sampler.head) then
        local codes, scales = quantized(weight)
        local y = ops.linear_quantized(x, codes, scales, bias)
        return into and into:copy_from(y) or y
      end
      return inner(x, weight, bias, into)
    end, { keeps_tensors = false, replayable = true })
  end,
})
