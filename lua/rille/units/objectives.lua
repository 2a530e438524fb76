local functional = require("rille.nn.functional")
local hooks = require("rille.hooks")
local networks = require("rille.units.network")
local tensor = require("rille.tensor")

--- What each kind of task draws for a batch, asks of the model and is trained on.
---@class rille.units.objectives
local M = {}

--- Samples of one task, as plain data that every rank can make.
---@class rille.units.Piece
---@field task integer Its place in the task file.
---@field rows integer[] The samples, from 0.
---@field steps integer How many of each sample's the model sees.
---@field hidden? integer[][] For each sample and patch, 1 if it is masked.
---@field tokens integer
---@field weight? number Of its summed loss in the step's.
---@field key? integer Of its dropout.

--- A piece's tensors.
---@class rille.units.Batch
---@field x rille.Tensor [samples, steps, variables]
---@field y? rille.Tensor A forecast's truth.
---@field labels? rille.Tensor
---@field hidden? rille.Tensor [samples, patches]
---@field real? rille.Tensor [samples, steps, 1], with 0 for padding.

---@class rille.units.Objective
---@field draw? fun(piece: rille.units.Piece, options: table, stream: rille.Stream)
---@field size fun(task: rille.units.Task, piece: rille.units.Piece, split: rille.units.Split):
--- number
--- What the loss is a mean over.
---@field predict fun(pass: rille.units.Pass, batch: rille.units.Batch): rille.Tensor, rille.Tensor?
---@field errors? fun(task: rille.units.Task, batch: rille.units.Batch, output: rille.Tensor):
--- rille.Tensor The differences that count.

local function mask(patches, kept, stream)
  local marks = {}
  for i = 1, patches do
    marks[i] = i <= kept and 0 or 1
  end
  return stream and stream:shuffle(marks) or marks
end

local function scored_variables(task)
  return task.features == "MS" and 1 or task.enc_in
end

local function all_values(task, piece)
  return #piece.rows * piece.steps * task.enc_in
end

---@type table<string, rille.units.Objective>
M.kinds = {}

M.kinds.forecast = {
  size = function(task, piece) return #piece.rows * task.pred_len * scored_variables(task) end,
  predict = function(pass, batch) return pass:forecast(batch.x, batch.y:size(2)) end,
  errors = function(task, batch, output)
    return (output - batch.y):narrow(3, -scored_variables(task), scored_variables(task))
  end,
}

M.kinds.classification = {
  size = function(_, piece) return #piece.rows end,
  predict = function(pass, batch) return pass:classify(batch.x) end,
}

M.kinds.imputation = {
  draw = function(piece, options, stream)
    local patches = piece.steps // options.patch_len
    piece.hidden = {}
    for i, row in ipairs(piece.rows) do
      piece.hidden[i] = mask(patches, patches - networks.hidden_count(patches, options.mask_rate),
        stream:fork(row))
    end
  end,
  size = function(task, piece)
    local patches = #piece.hidden[1]
    return all_values(task, piece) * networks.hidden_count(patches, task.mask_rate) / patches
  end,
  predict = function(pass, batch) return pass:reconstruct(batch.x, batch.hidden) end,
  errors = function(_, batch, output)
    local samples, patches = table.unpack(batch.hidden.shape)
    return ((output - batch.x):reshape(samples, patches, -1) * batch.hidden:unsqueeze(3))
      :reshape(batch.x.shape)
  end,
}

M.kinds.anomaly = {
  size = all_values,
  predict = function(pass, batch) return pass:reconstruct(batch.x) end,
  errors = function(_, batch, output) return output - batch.x end,
}

local function between(stream, low, high)
  return low + (high - low) * stream:uniform()
end

M.kinds.pretrain = {
  draw = function(piece, options, stream)
    local patch = options.patch_len
    if options.min_keep_ratio then
      local kept = math.floor(piece.steps * between(stream, options.min_keep_ratio, 1))
      piece.steps = math.min(piece.steps, patch * math.max(1, -(-kept // patch)))
    end
    local patches, hides_right = -(-piece.steps // patch), stream:uniform() < options.right_prob
    piece.hidden = {}
    for i = 1, #piece.rows do
      local rate = between(stream, options.min_mask_ratio, options.max_mask_ratio)
      piece.hidden[i] = mask(patches, math.floor(patches * (1 - rate)), not hides_right and stream)
    end
  end,
  size = function(task, piece, split)
    local steps = 0
    for _, row in ipairs(piece.rows) do
      steps = steps + math.min(piece.steps, split.lengths and split.lengths[row + 1] or math.huge)
    end
    return steps * task.enc_in
  end,
  predict = function(pass, batch) return pass:pretrain(batch.x, batch.hidden) end,
  errors = function(_, batch, output)
    return batch.real and (output - batch.x) * batch.real or output - batch.x
  end,
}

local function picked(list, rows)
  local some = {}
  for i, row in ipairs(rows) do
    some[i] = list[row + 1]
  end
  return some
end

M.task = hooks.declare("units.task",
  "tasks, a random stream -> the place in that list of the task that a rank trains on next",
  ---@param tasks rille.units.Task[]
  ---@param stream rille.Stream
  ---@return integer
  function(tasks, stream)
    return stream:integer(1, #tasks)
  end)

M.batch = hooks.declare("units.batch",
  "task, split, piece -> its tensors: `x`, and `y`, `labels`, `hidden` or `real`",
  ---@param task rille.units.Task
  ---@param split rille.units.Split
  ---@param piece rille.units.Piece
  ---@return rille.units.Batch
  function(task, split, piece)
    local samples = split.samples:index_select(1, piece.rows):to(require("rille.device").current())
    local batch = { x = samples:narrow(2, 1, piece.steps) }
    batch.y = task.kind == "forecast" and samples:narrow(2, piece.steps + 1, task.pred_len) or nil
    batch.labels = split.labels and tensor.tensor(picked(split.labels, piece.rows), "i64")
    batch.hidden = piece.hidden and tensor.tensor(piece.hidden)
    batch.real = task.kind == "pretrain" and split.lengths and tensor.arange(piece.steps)
      :lt(tensor.tensor(picked(split.lengths, piece.rows)):unsqueeze(2)):unsqueeze(3) or nil
    return batch
  end)

M.loss = hooks.declare("units.loss",
  "task, batch, the model's outputs -> the loss, as a sum over the samples",
  ---@param task rille.units.Task
  ---@param batch rille.units.Batch
  ---@param outputs rille.Tensor[]
  ---@return rille.Tensor
  function(task, batch, outputs)
    if task.kind == "classification" then
      return functional.cross_entropy(outputs[1], batch.labels) * #batch.labels
    end
    local total
    for _, output in ipairs(outputs) do
      local errors = M.kinds[task.kind].errors(task, batch, output)
      total = (errors * errors):sum() + (total or 0)
    end
    return total
  end)

--- Cuts a piece into nearly equal ones of at most about `limit` tokens, and at least `least` of
--- them.
---@param piece rille.units.Piece Its `tokens` are those of one sample.
---@param limit integer
---@param least integer
---@return rille.units.Piece[]
function M.cut(piece, limit, least)
  local rows, pieces = #piece.rows, {}
  local count = math.min(rows, least * -(-rows // (least * math.max(1, limit // piece.tokens))))
  for i = 1, count do
    local first, last = (i - 1) * rows // count + 1, i * rows // count
    pieces[i] = { task = piece.task, steps = piece.steps, weight = piece.weight,
      rows = table.move(piece.rows, first, last, 1, {}), tokens = piece.tokens * (last - first + 1),
      hidden = piece.hidden and table.move(piece.hidden, first, last, 1, {}) }
  end
  return pieces
end

--- Some samples of a task, with their masks. Its `tokens` are those of one sample.
---@param tasks rille.units.Task[]
---@param index integer
---@param rows integer[]
---@param options table<string, any>
---@param stream rille.Stream
---@return rille.units.Piece
function M.piece(tasks, index, rows, options, stream)
  local task = tasks[index]
  local piece, draw = { task = index, rows = rows, steps = task.seq_len }, M.kinds[task.kind].draw
  if draw then
    draw(piece, options, stream)
  end
  piece.tokens = task.enc_in
    * (options.prompt_num - (-(piece.steps + task.pred_len) // options.patch_len))
  return piece
end

return M
