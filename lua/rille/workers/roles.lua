local Origin = require("rille.train.origin")
local Weights = require("rille.workers.weights")
local checks = require("rille.rl.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local hooks = require("rille.hooks")
local inputs = require("rille.inputs")
local parcels = require("rille.ranks.parcels")
local rl_hooks = require("rille.rl.hooks")
local sources = require("rille.workers.sources")
local tables = require("rille.tables")
local wire = require("rille.dock.wire")

--- What a worker does in each role. It loads only what that needs. It calls a hook's default or
--- replacement, since the wrappers have run, and will go on, in the run.
---@class rille.workers.Role
---@field load fun(worker: rille.Worker, run: rille.Run)
---@field works table<string, fun(worker: rille.Worker, items: any[], extra: table): any[], any>
---@field divides? boolean Its model may be divided among several ranks.
---@field keeps_state? boolean No other worker can take over from it.

local function unpacked(items)
  local groups = {}
  for i, item in ipairs(items) do
    groups[i] = parcels.unpack_group(item, {})
  end
  return groups
end

local function load_policy(worker, run)
  run.origin = Origin.load(run, nil, worker.briefing.origin)
end

--- Without an adapter, the policy of a worker that gets no weights is the model as it first was.
local function load_original(worker, run)
  load_policy(worker, run)
  local policy = run.models.policy
  if policy:fingerprint() ~= worker.briefing.origin.fingerprint then
    errors.fail("%s does not have the weights here that the run began with", run.options.model)
  end
  run.models.reference = policy.adapter and run.origin:reference() or policy
end

local function sample(worker, items, extra)
  local run, prompts, before, results = worker.run, unpacked(items), {}, {}
  if worker.weights ~= extra.weights then
    worker.weights = nil
    Weights.receive(worker.dock, extra.weights, run.models.policy)
    worker.weights = extra.weights
  end
  for i, prompt in ipairs(prompts) do
    before[i] = tables.merged(prompt)
  end
  run.drawn = setmetatable(extra.drawn, { __index = function() return extra.skipped end })
  local options = extra.options
  if options then
    options.drawn, options.turn = run.drawn, rl_hooks.turn
  end
  local groups = options and run.models.policy:generate(prompts, options)
    or checks.groups("rl.rollout", hooks.call_innermost("rl.rollout", prompts))
  if #groups ~= #prompts then
    errors.fail("on workers, the hook rl.rollout must give one group for each prompt, "
      .. "not %d for %d", #groups, #prompts)
  end
  for i, group in ipairs(groups) do
    results[i] = parcels.pack_group(group, before[i])
  end
  return results, setmetatable(extra.drawn, nil)
end

local function load_reward(worker, run)
  local reward = worker.briefing.reward
  inputs.prepare_device(run.options)
  run.reward = reward and require("rille.rewards").load(reward.name, run.options)
  for i, file in ipairs(reward and run.reward.files or {}) do
    local text = sources.find(worker.briefing.folder, reward.files[i])
    if text ~= file.script.source then
      file:reload(text)
    end
  end
end

local function score(_, items)
  return parcels.changes_of(unpacked(items), function(groups)
    checks.rewards(hooks.call_innermost("rl.reward", groups), forest.samples_of(groups))
  end)
end

--- A work that gives, for each group, what a hook gives for each of its samples.
local function pass(hook, what)
  return function(_, items)
    local groups, results, done = unpacked(items), {}, 0
    local samples = forest.samples_of(groups)
    local lists = checks.model_pass(hooks.call_innermost(hook, samples, what), samples)
    for i, group in ipairs(groups) do
      results[i], done = table.move(lists, done + 1, done + #group.samples, 1, {}),
        done + #group.samples
    end
    return results
  end
end

local function load_critic(worker, run)
  if not require("rille.fs").exists(worker.briefing.folder .. "/run.json") then
    errors.fail("the critic's worker writes its part of each checkpoint, so it must see %s",
      worker.briefing.folder)
  end
  inputs.prepare_device(run.options)
  -- Only so that the two tokenizers can be compared.
  run.models.policy = run.options.critic_model and inputs.model(run.options, true)
  local critic, optimizer = hooks.call_innermost("ppo.critic")
  run.models.policy, run.models.critic = nil, critic
  worker.parts = { critic = critic, optimizer = optimizer, held = {} }
end

local function use_folder(method)
  return function(worker, items)
    local part = worker.parts[items[1].part]
    part[method](part, items[1].folder, items[1].options)
    return { true }
  end
end

local function hold_groups(worker, items)
  for _, item in ipairs(items) do
    worker.parts.held[item.place] = item.parcel
  end
  return {}
end

local function update_critic(worker, items)
  local held = table.move(worker.parts.held, 1, items[1], 1, {})
  worker.parts.held = {}
  hooks.call_innermost("ppo.update_critic", worker.parts.optimizer, unpacked(held))
  return { true }
end

local function embed(worker, images)
  local _ <close> = require("rille.autograd").no_grad()
  local results = {}
  for i, image in ipairs(images) do
    local _ <close> = require("rille.tensor").scope()
    results[i] = wire.encode(hooks.call("model.image", worker.run.models.policy, image))
    require("rille.poll")()
  end
  return results
end

---@type table<string, rille.workers.Role>
return {
  rollout = { load = load_policy, divides = true, works = { sample = sample } },
  reward = { load = load_reward, works = { score = score } },
  reference = { load = load_original, divides = true, works = { pass = pass("rl.ref_logprobs") } },
  critic = { load = load_critic, keeps_state = true, works = { hold = hold_groups,
    update = update_critic, pass = pass("rl.model_pass", "values"), save = use_folder("save"),
    restore = use_folder("restore") } },
  vision = { load = load_original, works = { embed = embed } },
}
