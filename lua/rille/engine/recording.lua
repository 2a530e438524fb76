local nn = require("rille.nn")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")
local view = require("rille.host.tensor").view

--- What sampling computed under one version of the weights, as rows of slabs.
---@class rille.Recording
---@field model rille.Model
---@field version? integer
---@field capacity integer Rows in each slab.
---@field used integer
---@field slabs table<table, { tensor: rille.Tensor, used: integer }> By weight, or by layer.
---@field rows table<integer|string, integer> A token's row, by its id and the row before.
---@field ends table<rille.Segment, { cached: integer, row: integer|false }>
---@field draws table<integer, number[]> By the key of `rows`: log-prob, entropy and temperature.
local Recording = {}
Recording.__index = Recording

local START = -1

--- A recording with no rows yet, and room for as many as both limits allow.
---@param model rille.Model
---@param megabytes number
---@param most_rows integer
---@return rille.Recording
function Recording.new(model, megabytes, most_rows)
  local floats = #model.network.model.layers * model.head:size(2)
  for _, weight in ipairs(nn.parameters(model.network.model.layers)) do
    -- By whole shapes, since the ranks that divide a layer must all replay it or all compute it.
    local shape = shares.whole_shape(weight)
    floats = floats + (#shape == 2 and not weight.stack and shape[1] or 0)
  end
  local capacity = math.floor(math.min(megabytes * 2 ^ 20 / (4 * floats), most_rows))
  return setmetatable({ model = model, version = model:version(), capacity = capacity, used = 0,
    slabs = {}, rows = {}, ends = {}, draws = {} }, Recording)
end

--- Frees the slabs, and records no more.
function Recording:free()
  for _, slab in pairs(self.slabs) do
    slab.tensor:free()
  end
  self.slabs, self.capacity = {}, 0
end

--- The row of token `id` after the token in `row`, or false. If it is new, it gets `new_row`.
---@private
function Recording:follow(row, id, new_row)
  local key = row and (id < 0 and row .. " " .. id -- the mark of an image
    or row * self.model.vocabulary + id)
  if key and new_row and not self.rows[key] then
    self.rows[key] = new_row
  end
  return key and self.rows[key] or false
end

--- The row of a segment's last token before `cached`.
---@private
function Recording:row_at(segment, cached)
  local known = self.ends[segment]
  if known and known.cached == cached and not segment.is_kept then -- a kept one may have been split
    return known.row
  end
  local row = segment.parent == nil and START or self:row_at(segment.parent, #segment.parent.ids)
  for i = 1, cached do
    row = self:follow(row, segment.ids[i])
  end
  return row
end

--- Notes where a pass of sampling was put.
---@param batch rille.Batch
---@return (integer|false)[] rows The row that stands for each of `batch.rows`.
function Recording:add(batch)
  local last, rows = {}, {}
  for _, part in ipairs(batch.parts) do
    if part.count > 0 then
      local row = self:row_at(part.source, part.cached)
      for i = 1, part.count do
        row = self:follow(row, part.ids[part.cached + i], self.used + part.first_row + i - 1)
      end
      self.ends[part.source] = { cached = part.cached + part.count, row = row }
      last[part.first_row + part.count - 1] = row
    end
  end
  for i, place in ipairs(batch.row_list) do
    rows[i] = last[place] or false
  end
  self.used = self.used + batch.tokens
  return rows
end

--- Notes the scores of the tokens that were drawn after `rows`.
---@param rows (integer|false)[]
---@param ids integer[]
---@param logprobs number[]
---@param entropies number[]
---@param temperature number
function Recording:add_draws(rows, ids, logprobs, entropies, temperature)
  for i, row in ipairs(rows) do
    if row then
      self.draws[row * self.model.vocabulary + ids[i]] = { logprobs[i], entropies[i], temperature }
    end
  end
end

--- The next rows of a slab, or nil if it has missed a pass or been written twice in one.
---@param key table
---@param tokens integer
---@param width integer
---@param dtype rille.Dtype
---@return rille.Tensor?
function Recording:next_rows(key, tokens, width, dtype)
  if self.used == 0 and not self.slabs[key] then
    local rows = tensor.empty(self.capacity, width, { dtype = dtype, device = self.model.device })
    self.slabs[key] = { tensor = rows:retain(), used = 0 }
  end
  local slab = self.slabs[key]
  if slab then
    slab.used = slab.used == self.used and slab.used + tokens or -1
    return slab.used >= 0 and view(slab.tensor, { tokens, width }, nil, self.used * width) or nil
  end
end

--- Tells whether a slab has every pass.
---@param key table
---@return boolean
function Recording:is_whole(key)
  return self.slabs[key] ~= nil and self.slabs[key].used == self.used
end

--- Some rows of a slab, if it is whole.
---@param key table
---@param rows rille.Tensor
---@return rille.Tensor?
function Recording:read(key, rows)
  return self:is_whole(key) and self.slabs[key].tensor:index_select(1, rows) or nil
end

--- The row of each token of a training batch, if all of them were kept.
---@param batch rille.Batch
---@return integer[]?
function Recording:find(batch)
  local rows, last = {}, {}
  for _, part in ipairs(batch.parts) do
    local row = part.parent and last[part.parent] or START
    for i = 1, part.count do
      row = self:follow(row, part.ids[i])
      if not row then
        return nil
      end
      rows[#rows + 1] = row
    end
    last[part] = row
  end
  return rows
end

--- The log-probs and entropies of a training batch, if every token was drawn at this temperature,
--- and still has the log-prob that it was drawn with. A feature may have edited its sample since.
---@param batch rille.Batch
---@param rows integer[] From `find`.
---@param temperature number
---@return rille.Tensor[]?
function Recording:scores(batch, rows, temperature)
  local logprobs, entropies = {}, {}
  for _, sample in ipairs(batch.samples) do
    for i, id in ipairs(sample.ids) do
      local at = #logprobs + 1
      local draw = self.draws[rows[batch.row_list[at] + 1] * self.model.vocabulary + id]
      if not (draw and draw[1] == (sample.logprobs or {})[i] and draw[3] == temperature) then
        return nil
      end
      logprobs[at], entropies[at] = draw[1], draw[2]
    end
  end
  local options = { dtype = "f32", device = self.model.device }
  return { tensor.tensor(logprobs, options), tensor.tensor(entropies, options) }
end

return Recording
