-- Each rank samples for a share of the prompts, and all then know every group, so whatever looks at
-- a whole step sees what one rank would. Each computes the gradient of a share of the samples. A
-- loss is a weighted sum over the whole step, so the ranks' gradients simply add up.

local LEAN = { keeps_tensors = false }

local function patch_work(hooks)
  local meeting, sharing = require("rille.ranks.meeting"), require("rille.parallel.sharing")
  local checks = require("rille.rl.checks")

  hooks:wrap("rl.rollout", function(inner, prompts)
    if #prompts < sharing.samplers() then
      hooks.run:warn("there are fewer prompts in a step than ranks, so some ranks sample nothing")
    end
    return sharing.sample(prompts, hooks.run.drawn or {}, function(own)
      return checks.groups("rl.rollout", inner(own))
    end)
  end, LEAN)

  hooks:wrap("rl.reward", function(inner, groups)
    sharing.score(groups, function(own)
      checks.rewards(inner(own), require("rille.engine.forest").samples_of(own))
    end)
    return groups
  end, LEAN)

  hooks:wrap("rl.evaluate", function(inner, prompts, generate, score, drawn)
    return sharing.evaluate(prompts, drawn, score, function(own, own_score)
      return inner(own, generate, own_score, drawn)
    end)
  end, LEAN)

  hooks:wrap("train.share", function(inner, items)
    return inner(sharing.share(items))
  end, LEAN)

  hooks:wrap("train.spread", function(inner, items, work)
    return sharing.spread(items, function(own) return inner(own, work) end)
  end, LEAN)

  hooks:wrap("train.gather", function(_, value)
    return sharing.by_team(meeting.gather("the gathering of figures", value))
  end, LEAN)
end

--- Owners of patches that are known not to touch a gradient while it is being summed.
local LEAVES_GRADIENTS = { ["data-parallel"] = true, ["profile (this step)"] = true }

--- Tells whether a patch may expect this rank's own gradients, during or after the backward pass.
local function are_gradients_watched()
  for _, name in ipairs({ "autograd.grad_ready", "train.backward", "train.reduce" }) do
    local hook = rille.hooks.describe(name)
    for _, patch in ipairs(hook.wrappers) do
      if not LEAVES_GRADIENTS[patch.owner] then
        return true
      end
    end
    if hook.replacement then
      return true
    end
  end
  return false
end

--- A replacement of `train.reduce` that combined nothing would let the ranks' weights drift apart.
local function check_combined(parameters)
  if require("rille.parallel.mesh").current then
    rille.errors.usage("a divided model's gradients are summed by their shares, so train.reduce "
      .. "can be wrapped, but not replaced")
  end
  local all = require("rille.parallel.sharing").rejoin("the end of train.reduce",
    ("%a"):format(rille.hooks.call("optim.squares", parameters)))
  for place, squares in ipairs(all) do
    if squares ~= all[1] then
      require("rille.errors").fail("the replacement of train.reduce left rank %d with other "
        .. "gradients than rank 0; it must sum them over run.comm, or be a wrapper", place - 1)
    end
  end
end

local function patch_gradients(hooks, config)
  local Sums, sharing = require("rille.parallel.sums"), require("rille.parallel.sharing")
  local copies, is_last_pass = require("rille.parallel.copies"), false
  local sums ---@type rille.Sums?

  hooks:wrap("optim.begin", function(inner, optimizer)
    if require("rille.ranks.meeting").is_together() then
      copies.settle(optimizer.parameters)
    end
    return inner(optimizer)
  end, LEAN)

  hooks:wrap("train.backward", function(inner, loss, parameters, is_last)
    is_last_pass = is_last and config.overlap_gradients and not are_gradients_watched()
    sums = sums or is_last_pass and Sums.new(parameters) or nil
    local _ <close> = require("rille.cleanup")(function() is_last_pass = false end)
    return inner(loss, parameters, is_last)
  end, LEAN)

  hooks:wrap("autograd.grad_ready", function(inner, parameter)
    inner(parameter)
    if is_last_pass and sums then
      sums:mark_ready(parameter)
    end
  end, LEAN)

  hooks:wrap("train.reduce", function(inner, parameters)
    inner(parameters)
    if require("rille.train.checks").is_replaced("train.reduce") then
      return check_combined(parameters)
    end
    sharing.rejoin("the end of the backward passes")
    copies.settle(parameters)
    local own = sums or assert(Sums.new(parameters))
    sums = nil
    own:finish()
  end, LEAN)

  local function catch_up(inner, ...)
    Sums.abandon(sums)
    sums = nil
    return inner(...)
  end
  hooks:wrap("run.step_begin", catch_up, LEAN)
  hooks:wrap("run.finish", catch_up, LEAN)
end

--- Logs the most that any rank has sent in a step, by what it was for.
local function patch_counts(hooks)
  local counted, meeting = require("rille.ranks.counted"), require("rille.ranks.meeting")

  hooks:wrap("run.step_begin", function(inner, ...)
    counted.take()
    return inner(...)
  end, LEAN)

  hooks:wrap("run.step_end", function(inner, metrics)
    local most = {}
    for _, accounts in ipairs(meeting.gather("the count of bytes sent", counted.take())) do
      for account, bytes in pairs(accounts) do
        most[account] = math.max(most[account] or 0, math.floor(bytes + 0.5))
      end
    end
    for _, account in ipairs(require("rille.json").keys(most)) do
      metrics["sent_bytes/" .. account] = most[account]
    end
    return inner(metrics)
  end, LEAN)
end

---@param send rille.Send
---@param work rille.Work
local function count_sums(send, work)
  local bytes = 0
  for _, model in ipairs(work.models) do
    for weight, elements in pairs(model.trained) do
      local copies = require("rille.planner.work").copies(work, model, weight)
      bytes = bytes + 8 * elements * (1 - 1 / copies)
    end
  end
  bytes = bytes * work.demand.optimizer_steps
  send("gradients", #work.models[1].outline.weights * work.demand.optimizer_steps, bytes)
end

return rille.feature({
  name = "data-parallel",
  summary = "Shares each step's samples among the ranks, and sums their gradients",
  on_workers = false,
  live = false,
  is_needed = function(config)
    return (config.ranks or 1) > 1, "the run has one rank"
  end,
  options = {
    overlap_gradients = { type = "boolean", default = true, per_launch = true,
      help = "Sums gradients over the ranks while the last backward pass goes on" },
  },
  costs = {
    traffic = count_sums,
  },
  patch = function(hooks, config)
    patch_work(hooks)
    patch_gradients(hooks, config)
    patch_counts(hooks)
  end,
})
