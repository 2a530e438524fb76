-- Gives roles to separate processes, which take their tasks from a dock that rank 0 keeps. Each
-- patch here stands where its hook's default would run, so other features' wrappers stay in the
-- run and see the whole step, while a replacement runs on the workers.

local LEAN = { keeps_tensors = false }
local ROLES = { "rollout", "reward", "reference", "critic", "vision" }

local function count_option(help, most)
  return { type = "integer", default = 0, min = 0, max = most or 1024, help = help }
end

local OPTIONS = {
  rollout_workers = count_option("Starts N processes on this host that sample"),
  reward_workers = count_option("Starts N that score"),
  reference_workers = count_option("Starts N that hold the reference"),
  critic_workers = count_option("Starts one that holds and trains PPO's critic", 1),
  vision_workers = count_option("Starts N that run a frozen vision tower"),
  separate = { type = "list", metavar = "ROLE",
    help = "Leaves a role to workers that join with rille worker, even if the run starts none" },
  staleness = { type = "integer", default = 0, min = 0, max = 64,
    help = "Samples this many steps ahead of training, from weights at most that much older" },
  worker_batch = { type = "integer", min = 1,
    help = "Prompts in one task; by default, each worker of a role gets an equal share" },
  worker_timeout = { type = "duration", default = "10m", min = 1,
    help = "Gives a task to another worker if its own shows no sign of life for this long" },
  worker_threads = { type = "integer", min = 1, max = 1024, per_launch = true,
    help = "Of each worker that the run starts; by default, a role's share the run's count" },
  worker_devices = { type = "list", metavar = "NAME", per_launch = true,
    help = "Those workers take these devices in turn; by default, all take --device" },
  dock_shards = { type = "integer", default = 1, min = 1, max = 64,
    help = "Threads, each with its own socket, that hold the dock's rows" },
  dock_tcp = { metavar = "ADDRESS:PORT", per_launch = true,
    help = "Lets the holders of --dock-keys join over tcp; the shards take the next ports" },
  dock_keys = { metavar = "FILE", per_launch = true,
    help = "The public keys that may join over tcp, one a line" },
}

local function roles_of(config)
  local roles = {}
  for _, role in ipairs(ROLES) do
    roles[role] = config[role .. "_workers"] > 0 or nil
  end
  for role in table.concat(config.separate, ","):gmatch("[^,%s]+") do
    roles[role] = true
  end
  return roles
end

---@return rille.workers.Settings
local function settings_of(config)
  local counts = {}
  for _, role in ipairs(ROLES) do
    counts[role] = config[role .. "_workers"]
  end
  return { roles = roles_of(config), counts = counts, timeout = config.worker_timeout,
    batch = config.worker_batch, threads = config.worker_threads,
    devices = config.worker_devices[1] and config.worker_devices or { config.device },
    dock = { shards = config.dock_shards, tcp = config.dock_tcp, keys = config.dock_keys } }
end

local function validate(config)
  local roles = roles_of(config)
  for _, role in ipairs(rille.json.keys(roles)) do
    if not OPTIONS[role .. "_workers"] then
      return ("--separate takes %s, not %s"):format(table.concat(ROLES, ", "), role)
    end
  end
  if config.dock_tcp then -- now, since the dock opens only once the model is loaded
    require("rille.sockets.address").parse_tcp(config.dock_tcp, "--dock-tcp")
  end
  return roles.reference and config.kl_coef == 0 and "without --kl-coef there is no reference"
    or roles.critic and not config.critic_lr and "only rille ppo has a critic"
    or roles.vision and not config.freeze_vision and "a vision worker needs --freeze-vision"
    or roles.rollout and (config.rollout_tensor_parallel or config.rollout_pipeline_parallel
      or config.rollout_expert_parallel) and "the ranks do not sample, so --rollout-*-parallel has "
    .. "nothing to divide; rille worker RUN --ranks N joins a worker that is divided"
    or config.staleness > 0 and not roles.rollout and "--staleness needs rollout workers"
    or config.staleness > 0 and config.partial_rollout
    and "--partial-rollout chooses a round by how the last one ended, so it needs --staleness 0"
    or not config.dock_tcp ~= not config.dock_keys and "--dock-tcp and --dock-keys go together"
    or nil
end

local function patch_rollout(hooks, hub, state)
  local run, staleness = hub.run, hub.run.options.staleness
  local ahead = require("rille.workers.ahead").new(hub, state, staleness)
  if run.options.offload then
    run:warn("--offload moves nothing, since the ranks do not sample")
  end

  -- A run that is resumed with less staleness first uses up the prompts that it has drawn.
  hooks:wrap("rl.prompts", function(inner, count)
    return (staleness > 0 or #state.prompts > 0) and ahead:prompts(inner, count) or inner(count)
  end, LEAN)

  hooks:wrap("rl.rollout", function(_, prompts)
    local groups, age = ahead:rollout(prompts)
    run:log("staleness", math.max(age, (run.metrics or {}).staleness or 0))
    return groups
  end, LEAN)
  ahead:follow_run(hooks)
end

local function patch_evaluation(hooks, hub)
  local requests, checks = require("rille.workers.requests"), require("rille.train.checks")
  local function nothing() end

  local function score_on_ranks(groups, score)
    if hub.run.comm.size == 1 then
      return score(groups)
    end
    require("rille.parallel.sharing").score(groups, score)
  end

  -- `inner` divides the prompts among the ranks, and an order to workers needs all ranks at once.
  hooks:wrap("rl.evaluate", function(inner, prompts, generate, score, drawn)
    local is_replaced = checks.is_replaced("rl.reward")
    local is_scored_apart = hub.roles.reward and (is_replaced or hub.run.options.reward)
    local is_sampled_apart = hub.roles.rollout and not checks.is_replaced("rl.evaluate")
    local groups = is_sampled_apart and requests.sample(hub, prompts, drawn, true)
      or inner(requests.with_vectors(hub, prompts), generate,
        is_scored_apart and nothing or score, drawn)
    if is_scored_apart and is_replaced then
      score(groups)
    elseif is_scored_apart then
      requests.score(hub, groups)
    elseif is_sampled_apart then
      score_on_ranks(groups, score)
    end
    return groups
  end, LEAN)
end

local function patch_reward(hooks, hub)
  hooks:wrap("rl.load_reward", function(_, dataset)
    return require("rille.rewards").for_command(hub.run.options, dataset, true)
  end, LEAN)

  hooks:wrap("rl.reward", function(_, groups)
    require("rille.workers.requests").score(hub, groups)
    return groups
  end, LEAN)
end

local function patch_passes(hooks, hub)
  local requests, roles = require("rille.workers.requests"), hub.roles

  hooks:wrap("rl.model_pass", function(inner, samples, what)
    return roles.critic and what == "values" and requests.model_pass(hub, "critic", samples)
      or roles.reference and what == "ref_logprobs" and hooks.call("rl.ref_logprobs", samples)
      or inner(samples, what)
  end, LEAN)

  if roles.reference then
    hooks:wrap("rl.ref_logprobs", function(_, samples)
      return requests.model_pass(hub, "reference", samples)
    end, LEAN)
  end

  if roles.critic then
    local critic = require("rille.workers.critic").new(hub)
    hooks:wrap("ppo.critic", function()
      return critic:stand_in("critic"), critic:stand_in("optimizer")
    end, LEAN)
    hooks:wrap("ppo.update_critic", function(_, _, groups) critic:update(groups) end, LEAN)
  end
end

local QUEUES = { tq = true, transfer_queue = true, queue = true }

---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  local given = {}
  for name, option in pairs(OPTIONS) do
    given[name] = t.flagged[name] and t.flagged[name].value or option.default or {}
  end
  local flagged = roles_of(given)
  local placed = require("rille.mindspeed.placement")(t)
  for _, each in ipairs(placed) do
    t:set(each.role .. "_workers", each.count, table.unpack(each.entries))
  end
  t.idle_layouts.generate_config = flagged.rollout
    and "the rollout workers sample, and the ranks do not"
  local strategy, entry = t:get("rl_config.data_strategy", "string")
  if strategy and (placed[1] or next(flagged)) then
    local shards, counted = t:get("rl_config.transfer_queue_data_shard_num", "integer")
    if QUEUES[strategy] then
      t:set("dock_shards", shards, entry, counted)
    else
      t:set("dock_shards", 1, entry)
    end
  end
end

return rille.feature({
  name = "workers",
  summary = "Gives roles to separate workers; --rollout-workers N or --separate switches it on",
  serves = "rollouts",
  on_workers = false,
  live = false,
  translate = { mindspeed = from_mindspeed },
  options = OPTIONS,
  is_needed = function(config)
    return next(roles_of(config)) ~= nil, "no role has workers, as with --rollout-workers N"
  end,
  validate = validate,
  state = { prompts = {}, rounds = {}, serial = 0, setting = "" },
  costs = {
    work = function(work, config)
      local roles, kept = roles_of(config), {}
      for _, model in ipairs(work.models) do
        kept[#kept + 1] = not roles[model.role] and model or nil
      end
      work.models = kept
      if roles.rollout then
        work.sampling = nil
      end
    end,
  },
  patch = function(hooks, config, state)
    local hub = require("rille.workers.hub").new(hooks.run, settings_of(config))
    hub:follow_run(hooks)
    if hub.roles.rollout then
      patch_rollout(hooks, hub, state)
    elseif hub.roles.vision then
      hooks:wrap("rl.rollout", function(inner, prompts)
        return inner(require("rille.workers.requests").with_vectors(hub, prompts))
      end, LEAN)
    end
    if hub.roles.reward then
      patch_reward(hooks, hub)
    end
    patch_evaluation(hooks, hub)
    patch_passes(hooks, hub)
  end,
})
