local advice = require("rille.planner.advice")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local machine = require("rille.observe.machine")
local planner = require("rille.planner")

--- By how much an estimate may be too high.
local MARGIN = 1.15

--- The families of hooks through which a patch can change what is loaded, trained or kept.
local SHAPES_MEMORY = { autograd = true, model = true, nn = true, op = true, optim = true,
  train = true }

local function is_rilles(path)
  return require("rille.run.feature").is_shipped(path)
    or path:find(require("rille.home") .. "/lua/", 1, true) == 1
end

--- Tells whether a user's script or feature may save memory in a way that it has not declared.
local function has_unknown_costs(plan)
  local is_declared = {}
  for _, feature in ipairs(plan.on) do
    is_declared[feature.name] = feature.costs
  end
  for _, entry in ipairs(hooks.snapshot()) do
    for _, patch in ipairs(is_declared[entry.owner] and {} or entry.patches) do
      if not is_rilles(patch.source) and SHAPES_MEMORY[patch.hook:match("^[^.]*")] then
        return true
      end
    end
  end
  return false
end

--- What a rank cannot have more than. On the CPU the system may page, and a stage of a pipeline may
--- take what the others leave.
local function ceiling_of(options, capacity, neighbours, stages)
  if options.memory or options.device ~= "cpu" then
    return capacity
  end
  return (capacity * neighbours + machine.swap()) / math.max(1, neighbours // stages)
end

---@return string? refusal, string? warning
local function judge(run, source)
  local plan, rank, neighbours = run.command.plan, run.comm.rank, run.comm.local_size
  local capacity = plan.command.spec.demand and planner.capacity(plan.values, neighbours)
  if not capacity then
    return nil
  end
  local longest, known = planner.longest(plan), { outlines = {}, configs = {
    [run.options.model] = require("rille.models.loading").base_config_of(source,
      run.options.offline) } }
  local most = planner.estimate(plan, rank, longest, known)
  if most.parts:peak() <= capacity then
    return nil
  end
  local least = planner.estimate(plan, rank,
    { prompt_tokens = 1, new_tokens = most.work.demand.shortest_completion }, known).parts:peak()
  local is_hopeless = not has_unknown_costs(plan) and least
    > MARGIN * ceiling_of(plan.values, capacity, neighbours, most.work.mesh.degrees.pipeline)
  if rank > 0 and not is_hopeless then
    return nil
  end
  local remedy = advice.sentence(plan, capacity, function(other)
    return planner.estimate(other, rank, longest, known).parts
  end)
  if is_hopeless then
    return ("this run needs at least %s for each rank, which has %s. %s; rille plan shows the "
      .. "parts, and a larger --memory lets it try"):format(machine.size(least),
      machine.size(capacity), remedy)
  end
  return nil, ("with its longest samples this run needs about %s for each rank, which has %s. %s")
    :format(machine.size(most.parts:peak()), machine.size(capacity), remedy)
end

--- Refuses a run that surely could not fit even with the shortest samples, and warns of one that
--- may not with the longest. A run that cannot be planned goes on: a patch may supply its model,
--- and otherwise loading names what is wrong with that.
---@param run rille.Run
---@param source string `--model`, at the commit that the run began with.
return function(run, source)
  local is_planned, problem, warning = pcall(judge, run, source)
  if is_planned and problem then
    errors.fail("%s", problem)
  elseif warning then
    run:warn(warning)
  elseif errors.is_failure(problem) then
    ---@cast problem any
    if problem.is_interruption then
      error(problem)
    end
  elseif not is_planned and run.comm.rank == 0 then
    run:warn(("cannot tell whether this run fits in memory: %s"):format(problem))
  end
end
