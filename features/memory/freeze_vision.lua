return rille.feature({
  name = "freeze-vision",
  summary = "Leaves the vision tower as it is, so that it needs no gradients or moments",
  serves = "training",
  live = false,
  known_as = { verl = "actor_rollout_ref.actor.freeze_vision_tower" },
  costs = {
    changes_results = true,
    work = function(work)
      for _, model in ipairs(work.models) do
        for _, weight in ipairs(rille.nn.parameters(model.outline.network.visual or {})) do
          model.trained[weight] = nil
        end
      end
    end,
  },
  patch = function(hooks, config)
    hooks:wrap("model.load", function(inner, name, options)
      local model = inner(name, options)
      if name == config.model and not model.network.visual then
        rille.errors.usage("--freeze-vision: %s has no vision tower", name)
      end
      for _, weight in ipairs(rille.nn.parameters(model.network.visual or {})) do
        weight.requires_grad = false
      end
      return model
    end, { keeps_tensors = false })
  end,
})
