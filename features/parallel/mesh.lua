-- Lays the ranks out along the axes that other features give a degree, and has every model that is
-- trained or sampled from divided along them. What a rank keeps of each weight, its share, then
-- decides the gradient's norm and how checkpoints are put together.

local LEAN = { keeps_tensors = false }

---@return rille.Layout
local function layout_of(config)
  local layout = {
    tensor = {},
    context = { divides_heads = config.context_algorithm == "ulysses" },
    expert = { map = config.expert_map, slots = config.expert_slots },
    pipeline = { sizes = config.stage_layers, each = config.virtual_stage_layers },
  }
  for name, axis in pairs(layout) do
    axis.degree = config[name .. "_parallel"] or 1
    axis.sampling = config["rollout_" .. name .. "_parallel"]
  end
  return layout
end

local function patch_optimizer(hooks)
  local copies, meeting = require("rille.parallel.copies"), require("rille.ranks.meeting")
  local moves, made = require("rille.ranks.moves"), setmetatable({}, { __mode = "k" })

  hooks:wrap("optim.moment", function(inner, parameter)
    local moment, name = inner(parameter), moves.name_of(parameter)
    if name then
      made[parameter], moment.share = (made[parameter] or 0) + 1, moment.share or parameter.share
      moves.publish(moment, ("%s, moment %d"):format(name, made[parameter]))
    end
    return moment
  end, LEAN)

  -- A script that only calls `backward` and `step` would train on parts of the gradients.
  hooks:wrap("optim.apply", function(inner, optimizer, parameter, ...)
    if parameter.share and not (copies.of(parameter) or {}).is_summed then
      rille.errors.fail("a rank has only a part of a divided model's gradient, so a script must "
        .. "call the hooks train.share and train.reduce, or rille.train.update")
    end
    return inner(optimizer, parameter, ...)
  end, LEAN)

  hooks:wrap("optim.squares", function(inner, parameters)
    if not meeting.is_together() then
      return inner(parameters)
    end
    copies.settle(parameters)
    local _ <close> = rille.scope()
    local total = 0
    for _, squares in ipairs(meeting.gather("the gradient's norm",
      inner(copies.counted(parameters)))) do
      total = total + squares
    end
    return total
  end, LEAN)
end

local function patch_models(hooks)
  local in_team, meeting = require("rille.parallel.in_team"), require("rille.ranks.meeting")

  -- A frozen model stays whole unless it is asked for: a reward model scores one rank's samples.
  hooks:wrap("model.load", function(inner, name, options)
    local is_together = meeting.is_together() and not meeting.is_apart
    if options.divided == nil then
      options.divided = not options.frozen and is_together
    elseif options.divided and not is_together then
      rille.errors.fail("%s cannot be divided by code that runs on one rank alone", name)
    end
    local model = inner(name, options)
    if model.mesh then
      in_team.offer(model)
    end
    return model
  end, LEAN)

  hooks:wrap("engine.generate", function(inner, model, prompts, options)
    if model.mesh and not (meeting.is_together() or in_team.is_serving) then
      return in_team.generate_for_one(model, prompts, options)
    end
    return inner(model, prompts, options)
  end, LEAN)

  hooks:wrap("engine.cache", function(inner, model, ...)
    local _ <close> = model.mesh and in_team.share_turns(model)
    return inner(model, ...)
  end, LEAN)

  hooks:wrap("model.forward", function(inner, model, batch)
    if model.mesh and not (meeting.is_together() or in_team.is_serving) then
      rille.errors.fail("this code runs on one rank alone, where a divided model can generate and "
        .. "save, but not score; rille.load gives a whole one from a checkpoint")
    elseif meeting.is_apart and model.mesh
      and model.mesh.degrees.tensor * model.mesh.degrees.pipeline > 1 then
      rille.errors.fail("a reward or a tool runs on only one of the ranks that divide %s, so it "
        .. "cannot use that model; rille.load(name, { frozen = true }) gives a whole one",
        model.name)
    end
    return inner(model, batch)
  end, LEAN)
end

return rille.feature({
  name = "mesh",
  summary = "Divides models among the ranks, along the axes whose degrees are above 1",
  on_workers = false,
  live = false,
  conflicts = { "graph-capture", "shard-parameters" },
  is_needed = function(config)
    local most = 1 -- every command asks, so this loads no module
    for _, axis in pairs(layout_of(config)) do
      most = math.max(most, axis.degree or 1, axis.sampling or 1)
    end
    return most > 1, "no axis has a degree above 1"
  end,
  layout = layout_of,
  validate = function(config)
    return config.data_parallel == false and "it needs data-parallel, which is switched off"
      or require("rille.parallel.mesh").check(config, layout_of(config))
  end,
  patch = function(hooks, config)
    local Mesh = require("rille.parallel.mesh")
    Mesh.open(layout_of(config))
    patch_models(hooks)
    patch_optimizer(hooks)
    for _, hook in ipairs({ "run.step_begin", "run.finish" }) do
      hooks:wrap(hook, function(inner, ...)
        Mesh.mend()
        return inner(...)
      end, LEAN)
    end
  end,
})
