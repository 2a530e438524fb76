local image_tokens = require("rille.engine.image_tokens")
local shapes = require("rille.tensor.shapes")
local tensor = require("rille.tensor")

--- A batch is a forest of token segments. A token sees its segment's ancestors and the earlier
--- tokens of its segment, so a prompt is computed once for all its samples, with no padding.
---@class rille.engine.forest
local M = {}

--- A segment's share of a batch.
---@class rille.Part
---@field ids integer[]
---@field count integer How many of `ids` the batch computes.
---@field cached? integer How many of them come before those, and are in the cache.
---@field parent? rille.Part
---@field pages? integer[]
---@field images? rille.Image[] Those of a sample that it is part of.
---@field slot? integer Of its recurrent state in the cache.
---@field source? table The sample or segment that it stands for.
---@field index? integer From 0. This and the rest are set by the forest.
---@field position? integer Of the segment's first token.
---@field first_row? integer From 0.

--- What a forward pass reads.
---@class rille.Batch
---@field parts rille.Part[]
---@field tokens integer
---@field ids rille.Tensor [tokens]
---@field positions rille.Tensor [tokens]
---@field segments rille.Tensor [parts, 5]
---@field rows rille.Tensor The tokens, from 0, whose outputs are wanted.
---@field row_list integer[] The same on the host, where reading them costs no wait.
---@field targets? rille.Tensor In scoring: the token that follows each of `rows`.
---@field samples? rille.Sample[] In scoring.
---@field pages? rille.Tensor With a cache.
---@field cache? rille.Cache
---@field images? rille.ImageSpan[] Absent if it computes no token of an image.
---@field runs? rille.Runs Once a recurrent layer has planned them.
---@field cos? rille.Tensor The rotary angles', once the model has set them.
---@field sin? rille.Tensor

---@class rille.Forest
---@field parts rille.Part[]
---@field tokens integer
local Forest = {}
Forest.__index = Forest

--- An empty forest.
---@return rille.Forest
function M.new()
  return setmetatable({ parts = {}, tokens = 0 }, Forest)
end

--- Adds a segment, after its parent.
---@param part rille.Part
---@return rille.Part part
function Forest:add(part)
  local parent = part.parent
  part.index, part.first_row, part.cached = #self.parts, self.tokens, part.cached or 0
  part.position = parent and parent.position + parent.cached + parent.count or 0
  self.parts[#self.parts + 1], self.tokens = part, self.tokens + part.count
  return part
end

local function append(list, more, first, last)
  table.move(more, first or 1, last or #more, #list + 1, list)
end

--- Lays the forest out in tensors.
---@param rows integer[] The tokens, from 0, whose outputs are wanted.
---@param device? string
---@return rille.Batch
function Forest:batch(rows, device)
  local ids, positions, segments, pages, spans = {}, {}, {}, {}, {}
  for _, part in ipairs(self.parts) do
    local length, parent = part.cached + part.count, part.parent and part.parent.index or -1
    append(segments, { parent, part.position, length, part.count, #pages })
    append(ids, part.ids, part.cached + 1, length)
    append(pages, part.pages or {})
    for position = part.position + part.cached, part.position + length - 1 do
      positions[#positions + 1] = position
    end
    if part.images then
      image_tokens.lay_out(part, ids, positions, spans)
    end
  end
  local options = { dtype = "i32", device = device }
  return {
    parts = self.parts, tokens = self.tokens, row_list = rows, ids = tensor.tensor(ids, options),
    positions = tensor.tensor(positions, options), rows = tensor.tensor(rows, options),
    segments = tensor.tensor(segments, options):reshape(#self.parts, 5),
    pages = #pages > 0 and tensor.tensor(pages, options) or nil, images = spans[1] and spans,
  }
end

--- The samples of a list of groups, samples or both, in order.
---@param list (rille.Sample|rille.Group)[]
---@return rille.Sample[]
function M.samples_of(list)
  local samples = {}
  for _, each in ipairs(list) do
    for _, sample in ipairs(each.samples or { each }) do
      sample.prompt_ids = sample.prompt_ids or each.prompt_ids
      sample.images = sample.images or each.images
      samples[#samples + 1] = sample
    end
  end
  return samples
end

local function shares_prompt(sample, before)
  local ids, others = sample.prompt_ids, before and before.prompt_ids
  return others ~= nil and (ids == others or shapes.same(ids, others))
    and image_tokens.same(sample.images, before.images)
end

--- The batch that scores every token of some samples. A sample's first token is scored from its
--- prompt's last position, and its own last token is never an input.
---@param model rille.Model
---@param samples rille.Sample[]
---@param at_end? boolean Instead, each sample's last token is an input, and the only row wanted.
---@return rille.Batch
function M.for_scoring(model, samples, at_end)
  local forest, rows, targets, prompt = M.new(), {}, {}, nil
  for i, sample in ipairs(samples) do
    model:check_ids(sample.prompt_ids, "prompt_ids")
    model:check_ids(sample.ids, "ids", #sample.prompt_ids)
    if not shares_prompt(sample, samples[i - 1]) then
      image_tokens.check(model, sample, "a prompt")
      prompt = forest:add({ ids = image_tokens.marked_ids(sample), count = #sample.prompt_ids,
        source = sample, images = sample.images })
    end
    if at_end then
      local last = #sample.ids == 0 and prompt or forest:add({
        ids = sample.ids, count = #sample.ids, parent = prompt, source = sample,
        images = sample.images,
      })
      rows[#rows + 1] = last.first_row + last.count - 1
    elseif #sample.ids > 0 then
      local own = forest:add({
        ids = sample.ids, count = #sample.ids - 1, parent = prompt, source = sample,
        images = sample.images,
      })
      rows[#rows + 1] = own.parent.first_row + own.parent.count - 1
      for row = own.first_row, own.first_row + own.count - 1 do
        rows[#rows + 1] = row
      end
      append(targets, sample.ids)
    end
  end
  local batch = forest:batch(rows, model.device)
  batch.targets = tensor.tensor(targets, { dtype = "i32", device = model.device })
  batch.samples = samples
  return batch
end

--- Cuts samples into batches of at most `budget` tokens, in order. A group is split only if it
--- cannot fit whole, and its prompt is then repeated. A sample over the budget goes alone.
---@param samples rille.Sample[]
---@param budget integer
---@return rille.Sample[][]
function M.split(samples, budget)
  local batches, used = {}, 0
  for i, sample in ipairs(samples) do
    local is_first = not shares_prompt(sample, samples[i - 1])
    local cost = #sample.ids + (is_first and #sample.prompt_ids or 0)
    local whole, following = cost, i + 1
    while is_first and samples[following] and shares_prompt(samples[following], sample) do
      whole, following = whole + #samples[following].ids, following + 1
    end
    if i == 1 or used + whole > budget then
      batches[#batches + 1], used, cost = {}, 0, #sample.ids + #sample.prompt_ids
    end
    table.insert(batches[#batches], sample)
    used = used + cost
  end
  return batches
end

return M
