local engine_options = require("rille.engine.options")
local image_tokens = require("rille.engine.image_tokens")
local meeting = require("rille.ranks.meeting")
local parcels = require("rille.ranks.parcels")
local tables = require("rille.tables")

--- The stages of a step, as orders to workers. Every rank makes each call, and gets the results.
---@class rille.workers.requests
local M = {}

--- Groups or prompts as plain data.
---@param groups table[]
---@return rille.Parcel[]
function M.packed(groups)
  local list = {}
  for i, group in ipairs(groups) do
    list[i] = parcels.pack_group(group, {})
  end
  return list
end

--- Copies of prompts whose images have the vision workers' `vectors`, if there are such workers.
---@param hub rille.workers.Hub
---@param prompts table[]
---@return table[]
function M.with_vectors(hub, prompts)
  local images, place_of, copies = {}, {}, {}
  for _, prompt in ipairs(hub.roles.vision and prompts or {}) do
    for _, image in ipairs(prompt.images or {}) do
      if not (image.vectors or place_of[image.digest]) then
        images[#images + 1], place_of[image.digest] = image, #images + 1
      end
    end
  end
  if #images == 0 then
    return prompts
  end
  local vectors = hub:collect(hub:submit("vision", "embed", function() return images end))
  for i, prompt in ipairs(prompts) do
    copies[i] = tables.merged(prompt)
    copies[i].images = prompt.images and {}
    for j, image in ipairs(prompt.images or {}) do
      copies[i].images[j] = tables.merged(image)
      copies[i].images[j].vectors = image.vectors or vectors[place_of[image.digest]]
    end
  end
  return copies
end

--- Sampling that is under way.
---@class rille.workers.Sampling
---@field prompts table[]
---@field order rille.workers.Order

--- Has the rollout workers begin to sample. Equal prompts go to one, which numbers their samples
--- as a single process would.
---@param hub rille.workers.Hub
---@param prompts table[]
---@param how { version: integer, drawn: table, step?: integer, skipped?: integer, options?: table }
--- `step` and `skipped`, a count of samples of every prompt, name the streams of a later round.
--- `options` are those of an evaluation.
---@return rille.workers.Sampling
function M.begin_sampling(hub, prompts, how)
  prompts = M.with_vectors(hub, prompts)
  return { prompts = prompts, order = hub:submit("rollout", "sample", function()
    local keys = {}
    for i, prompt in ipairs(prompts) do
      keys[i] = table.concat(image_tokens.marked_ids(prompt), " ")
    end
    return M.packed(prompts), { weights = hub:weights_topic(how.version), drawn = how.drawn,
      step = how.step, skipped = how.skipped, options = how.options }, keys
  end) }
end

--- Waits for the groups.
---@param hub rille.workers.Hub
---@param sampling rille.workers.Sampling
---@param drawn table<integer, integer> Gets the counts of the samples.
---@return rille.Group[]
function M.end_sampling(hub, sampling, drawn)
  local results, counts = hub:collect(sampling.order)
  local groups = {}
  for i, prompt in ipairs(sampling.prompts) do
    groups[i] = parcels.unpack_group(results[i], prompt)
  end
  for _, of_task in ipairs(counts) do
    for key, count in pairs(of_task) do
      drawn[key] = math.max(count, drawn[key] or 0)
    end
  end
  return groups
end

--- Samples from the present weights.
---@param hub rille.workers.Hub
---@param prompts table[]
---@param drawn table<integer, integer>
---@param is_held_out? boolean
---@return rille.Group[]
function M.sample(hub, prompts, drawn, is_held_out)
  local options = is_held_out
    and engine_options.from(require("rille.rl.held_out").sampling_options(hub.run.options)) or nil
  return M.end_sampling(hub,
    M.begin_sampling(hub, prompts, { version = hub:version(), drawn = drawn, options = options }),
    drawn)
end

--- Has the reward workers set the rewards of some groups.
---@param hub rille.workers.Hub
---@param groups rille.Group[]
function M.score(hub, groups)
  local changes = hub:collect(hub:submit("reward", "score", function() return M.packed(groups) end))
  for i, group in ipairs(groups) do
    parcels.apply_to_group(group, changes[i])
  end
end

--- Adjacent samples of one prompt, which a pass computes once for them all.
local function runs_of(samples)
  local groups = {}
  for _, sample in ipairs(samples) do
    local last = groups[#groups]
    if not (last and rawequal(last.prompt_ids, sample.prompt_ids) and last.images == sample.images)
    then
      last = { prompt_ids = sample.prompt_ids, images = sample.images, samples = {} }
      groups[#groups + 1] = last
    end
    table.insert(last.samples, { prompt_ids = sample.prompt_ids, images = sample.images,
      ids = sample.ids, mask = sample.mask })
  end
  return M.packed(groups)
end

local function tokens_of(parcel)
  local parts = { table.concat(image_tokens.marked_ids(parcel.fields), " ") }
  for i, sample in ipairs(parcel.samples) do
    parts[i + 1] = table.concat(sample.fields.ids, " ")
  end
  return table.concat(parts, ",")
end

--- A list by token for each sample, from the reference's workers or the critic's. The ranks may
--- have the same samples or each its own.
---@param hub rille.workers.Hub
---@param role "reference"|"critic"
---@param samples rille.Sample[]
---@return number[][]
function M.model_pass(hub, role, samples)
  local items, place_of, own = {}, {}, {}
  for rank, runs in ipairs(meeting.gather("the samples for the " .. role, runs_of(samples))) do
    for _, run in ipairs(runs) do
      local key = tokens_of(run)
      if not place_of[key] then
        items[#items + 1], place_of[key] = run, #items + 1
      end
      own[#own + 1] = rank == hub.run.comm.rank + 1 and place_of[key] or nil
    end
  end
  if #items == 0 then
    return {}
  end
  local results, lists = hub:collect(hub:submit(role, "pass", function() return items end)), {}
  for _, place in ipairs(own) do
    table.move(results[place], 1, #results[place], #lists + 1, lists)
  end
  return lists
end

return M
