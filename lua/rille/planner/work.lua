local Cache = require("rille.engine.cache")
local Mesh = require("rille.parallel.mesh")
local loading = require("rille.models.loading")
local outline_of = require("rille.planner.outline")
local shares = require("rille.ranks.shares")

--- What a trainer asks of its ranks in a step. Its command's `demand` gives this from the options.
---@class rille.Demand
---@field models rille.ModelDemand[] The policy first.
---@field prompts integer In a step, on all ranks.
---@field group_size integer Completions of each.
---@field longest_prompt? integer
---@field longest_completion integer
---@field shortest_completion integer
---@field samples? boolean It draws the completions itself.
---@field updates integer Passes over them with a gradient.
---@field optimizer_steps integer

---@class rille.ModelDemand
---@field role string
---@field name string
---@field head? "score"
---@field is_trained? boolean
---@field scores? boolean It makes a pass with no gradient.

--- A model on one rank. Features change its numbers.
---@class rille.PlannedModel: rille.ModelDemand
---@field outline rille.Outline
---@field trained table<rille.Tensor, number> The elements that are trained, by weight.
---@field matrix_bytes number Of an element.
---@field adapter number Elements besides the outline's.

--- One rank's part of a step in which all prompts have one length, and all completions another.
---@class rille.Work
---@field demand rille.Demand
---@field options table<string, any>
---@field is_on_cpu boolean
---@field is_spared? boolean A feature is on that gives up speed for memory.
---@field mesh rille.Mesh
---@field models rille.PlannedModel[]
---@field prompt_tokens integer
---@field new_tokens integer
---@field passes rille.PassCounts Over the rank's samples, once.
---@field sampling? rille.SamplingCounts
---@field activation_bytes number
---@field forward_passes number How often a training pass runs each layer forward.
---@field reused_passes number How many of those, in a step, need no arithmetic.

---@class rille.PassCounts
---@field count integer Micro-batches.
---@field tokens integer In all of them, with the prompts that they repeat.
---@field striped integer Those of them on the fullest rank of a context group.
---@field rows integer The tokens that are scored.
---@field most_tokens integer In one.
---@field most_rows integer

---@class rille.SamplingCounts
---@field mesh rille.Mesh
---@field outline rille.Outline
---@field matrix_bytes number Of an element that it reads.
---@field prompts integer
---@field tokens integer That go through the layers.
---@field rows integer That go through the head.
---@field batch integer Samples that are decoded together.
---@field count integer Passes.
---@field cached integer The most tokens in the cache.

---@class rille.planner.work
local M = {}

local function ceiling(count, each)
  return -(-count // each)
end

---@return rille.PassCounts
local function count_passes(work, budget)
  local prompt, new, size = work.prompt_tokens, work.new_tokens, work.demand.group_size
  local samples = ceiling(work.demand.prompts * size, work.mesh:teams().count)
  local groups, tree = ceiling(samples, size), prompt + math.min(size, samples) * new
  local trees, most_trees = groups, 1
  local count, most_samples
  if tree <= budget then
    most_trees = math.min(groups, budget // tree)
    count, most_samples = ceiling(groups, most_trees), math.min(samples, most_trees * size)
  else
    most_samples = math.max(1, (budget - prompt) // new)
    trees = samples // size * ceiling(size, most_samples) + ceiling(samples % size, most_samples)
    count = trees
  end
  local stripes = work.mesh.degrees.context
  return { count = count, tokens = trees * prompt + samples * (new - 1), rows = samples * new,
    striped = trees * ceiling(prompt, stripes) + samples * ceiling(new - 1, stripes),
    most_tokens = most_trees * prompt + most_samples * (new - 1), most_rows = most_samples * new }
end

--- Counts the rank's sampling, if it does any. That depends on what features have changed.
---@param work rille.Work
function M.count_sampling(work)
  local options, size, counts = work.options, work.demand.group_size, work.sampling
  if not counts then
    return
  end
  local function paged(tokens)
    return ceiling(tokens, Cache.PAGE_TOKENS) * Cache.PAGE_TOKENS
  end
  local prompts = ceiling(work.demand.prompts, counts.mesh:teams(true).count)
  local samples, floats = prompts * size, math.max(1, counts.outline.cache_floats)
  local room = options.cache_mb * 2 ^ 20 / (work.activation_bytes * floats)
  local each = paged(work.new_tokens) + paged(work.prompt_tokens) / size
    + counts.outline.state_floats / floats
  counts.batch = math.max(1, math.min(samples, options.max_batch, math.floor(room / each)))
  counts.prompts, counts.cached = prompts, math.ceil(counts.batch * each)
  counts.tokens = prompts * work.prompt_tokens + samples * (work.new_tokens - 1)
  counts.rows = samples * work.new_tokens
  counts.count = ceiling(prompts * work.prompt_tokens, options.prefill_tokens)
    + ceiling(samples, counts.batch) * (work.new_tokens - 1)
end

--- What is slow to find.
---@class rille.Outlines
---@field configs table<string, rille.Config> By model.
---@field outlines table<string, rille.Outline> By model and place.
---@field adapter? string|false The folder of the policy's stored adapter.

---@param known rille.Outlines
local function outline_for(known, model, mesh, offline)
  local key = ("%s %s %s %d"):format(model.name, model.head, mesh, mesh.rank)
  local configs = known.configs
  configs[model.name] = configs[model.name] or loading.base_config_of(model.name, offline)
  known.outlines[key] = known.outlines[key] or outline_of(configs[model.name], mesh, model.head)
  return known.outlines[key]
end

--- The bytes of an element of a frozen matrix that keeps its stored type, as far as a config tells.
---@param outline rille.Outline
---@return integer
function M.stored_bytes(outline)
  return (outline.config:get("dtype") or outline.config:get("torch_dtype")) == "bfloat16" and 2 or 4
end

--- A stored adapter is all that is trained, and the reference shares its base.
local function count_adapter(work, folder)
  local file <close> = require("rille.safetensors").open(folder .. "/adapter_model.safetensors")
  local policy = work.models[1]
  for _, entry in pairs(file.entries) do
    policy.adapter = policy.adapter + shares.elements(entry.shape)
  end
  for _, model in ipairs(work.models) do
    if model.name == policy.name then
      model.adapter = model.is_trained and policy.adapter or 0
      model.trained = { [model.outline.weights[#model.outline.weights]] = model.adapter }
      model.matrix_bytes = model.is_trained and M.stored_bytes(model.outline) or 0
    end
  end
end

--- A rank's work, before any feature has had its say.
---@param plan rille.Plan
---@param rank integer
---@param lengths { prompt_tokens: integer, new_tokens: integer }
---@param known rille.Outlines
---@return rille.Work
function M.new(plan, rank, lengths, known)
  local options, demand = plan.values, plan.command.spec.demand(plan.values)
  local mesh = Mesh.new(Mesh.layout_of(plan), options.ranks or 1, rank)
  local work = { demand = demand, options = options, mesh = mesh, models = {}, activation_bytes = 4,
    is_on_cpu = options.device == "cpu", forward_passes = 1, prompt_tokens = lengths.prompt_tokens,
    new_tokens = lengths.new_tokens, reused_passes = 0 }
  for i, asked in ipairs(demand.models) do
    local model = { outline = outline_for(known, asked, mesh, options.offline), trained = {},
      matrix_bytes = 4, adapter = 0 }
    for _, weight in ipairs(asked.is_trained and model.outline.weights or {}) do
      model.trained[weight] = not weight.is_fixed and select(2, shares.shape(weight.share)) or nil
    end
    work.models[i] = setmetatable(model, { __index = asked })
  end
  if known.adapter == nil then
    known.adapter = select(2, loading.find_adapter(options.model, options.adapter, options.offline))
      or false
  end
  if known.adapter then
    count_adapter(work, known.adapter)
  end
  work.passes = count_passes(work, options.micro_batch_tokens)
  if demand.samples then
    local other = Mesh.new(mesh.layout, mesh.size, rank, true)
    local outline = outline_for(known, demand.models[1], other, options.offline)
    work.sampling = { mesh = other, outline = outline, ---@diagnostic disable-line: missing-fields
      matrix_bytes = work.models[1].matrix_bytes }
  end
  return work
end

--- All that one model does in one phase, as the ranks of an axis see it.
---@class rille.Sweep
---@field outline rille.Outline
---@field mesh rille.Mesh
---@field count number Micro-batches, or passes of sampling.
---@field tokens number On this rank, in all of them.
---@field other_tokens? number On the other ranks of its context group.
---@field rows number
---@field times number How often they run.
---@field forward number How often each layer runs forward, in all.
---@field backward number
---@field activation_bytes number
---@field is_sampling? boolean

--- A step's sampling and passes.
---@param work rille.Work
---@return rille.Sweep[]
function M.sweeps(work)
  local sampling, passes, stripes = work.sampling, work.passes, work.mesh.degrees.context
  local once = { times = 1, forward = 1, backward = 0, is_sampling = true,
    activation_bytes = work.activation_bytes }
  local list = { sampling and setmetatable(once, { __index = sampling --[[@as table]] }) }
  for _, model in ipairs(work.models) do
    local scorings, updates = model.scores and 1 or 0, model.is_trained and work.demand.updates or 0
    list[#list + 1] = { outline = model.outline, mesh = work.mesh, count = passes.count,
      tokens = passes.striped, other_tokens = passes.tokens - passes.striped,
      rows = passes.rows / stripes, times = scorings + updates,
      forward = scorings + updates * work.forward_passes, backward = updates,
      activation_bytes = work.activation_bytes }
  end
  return list
end

--- How many ranks add up their gradients for the rank's share of a weight.
---@param work rille.Work
---@param model rille.PlannedModel
---@param weight rille.Tensor
---@return number
function M.copies(work, model, weight)
  local degrees, network = work.mesh.degrees, model.outline.network
  local is_on_two_stages = degrees.pipeline > 1 and weight == network.model.embed_tokens.weight
    and not (network.lm_head or network.score)
  return degrees.data * degrees.context * degrees.expert * (is_on_two_stages and 2 or 1)
    * (weight.share.is_partial and degrees.tensor or 1)
    * select(2, shares.shape(weight.share)) / shares.elements(weight.share.whole)
end

--- The trained elements of all models on the rank, and the most in one weight.
---@param work { models: rille.PlannedModel[] }
---@return number all, number largest
function M.trained(work)
  local all, largest = 0, 0
  for _, model in ipairs(work.models) do
    for _, elements in pairs(model.trained) do
      all, largest = all + elements, math.max(largest, elements)
    end
  end
  return all, largest
end

return M
