-- A decode step is hundreds of short kernels, and the host takes longer to launch them than a GPU
-- takes to run them. This records the model's pass once, and replays it with one launch.
--
-- A graph fixes shapes and addresses. So batches are padded to a few sizes and copied into the
-- graph's own inputs, and graphs are dropped when anything that they read may have moved: the
-- cache grew or closed, a weight was updated, or the patches changed.

local INPUTS = { "ids", "positions", "rows", "segments", "pages" }
local MOST_PADDING = 64

local function power_of_two(least)
  local size = 1
  while size < least do
    size = 2 * size
  end
  return size
end

--- The tokens and segments of the graph that serves a batch.
---@param batch rille.Batch
local function padded_sizes(batch)
  local rounded = -(-batch.tokens // MOST_PADDING) * MOST_PADDING
  return math.min(power_of_two(batch.tokens), rounded), power_of_two(#batch.parts + 1)
end

local function options_for(batch)
  return { dtype = "i32", device = batch.ids.device }
end

--- The pool cannot hand idle memory back during a recording, so one that runs out starts again.
local function record(action, device)
  local ok, graph_or_problem, result = pcall(rille.device.record, action, device)
  if ok then
    return graph_or_problem, result
  elseif not tostring(graph_or_problem):find("out of memory") then
    error(graph_or_problem, 0)
  end
  rille.device.empty_cache(device)
  return rille.device.record(action, device)
end

--- A recorded pass, for all batches of one padded size.
---@class rille.RecordedPass
---@field batch rille.Batch
---@field first_spare integer
---@field padded_for? string The sizes of the batch that it last took.
---@field graph? rille.Graph
---@field hidden? rille.Tensor
local Pass = {}
Pass.__index = Pass

---@param batch rille.Batch
---@param spare_pages integer[] For the padding's keys and values. They end the list of pages.
function Pass.new(batch, spare_pages)
  local tokens, segments = padded_sizes(batch)
  local own = { tokens = tokens, cache = batch.cache } ---@type table<string, any>
  local options = options_for(batch)
  local shapes = { segments = { segments, 5 }, pages = { batch.cache.capacity } }
  for _, name in ipairs(INPUTS) do
    own[name] = rille.zeros(shapes[name] or { tokens }, options):retain()
  end
  if batch.cache.slot_pages > 0 then
    own.runs = { levels = { rille.zeros({ segments, 4 }, options):retain() } }
  end
  local first_spare = #own.pages - #spare_pages
  own.pages:narrow(1, first_spare + 1, #spare_pages):copy_from(rille.tensor(spare_pages, options))
  return setmetatable({ batch = own, first_spare = first_spare }, Pass)
end

--- Follows a batch's segments with one that holds the padding, and then with empty ones.
---@param batch rille.Batch
function Pass:pad(batch)
  local own, segments = self.batch, {}
  for place = 1, #own.segments do
    local length = place == #batch.parts + 1 and own.tokens - batch.tokens or 0
    segments[place] = { -1, 0, length, length, self.first_spare }
  end
  own.segments:copy_from(rille.tensor(segments, options_for(batch)))
end

--- Every run of a decode step has one token, so they form one level. One more holds the padding.
---@param batch rille.Batch
function Pass:take_runs(batch)
  local runs = require("rille.engine.runs").of(batch).lists[1]
  local own, padded = self.batch.runs.levels[1], {}
  for place = 1, #own do
    padded[place] = runs[place]
      or { batch.tokens, place == #own and self.batch.tokens - batch.tokens or 0, -1, -1 }
  end
  own:copy_from(rille.tensor(padded, options_for(batch)))
end

---@param batch rille.Batch
function Pass:take(batch)
  if self.batch.runs then
    self:take_runs(batch)
  end
  local sizes = batch.tokens .. " " .. #batch.parts
  if self.padded_for ~= sizes then
    self:pad(batch)
    self.padded_for = sizes
  end
  for _, name in ipairs(INPUTS) do
    self.batch[name]:narrow(1, 1, #batch[name]):copy_from(batch[name])
  end
end

---@param forward fun(model: rille.Model, batch: rille.Batch): rille.Tensor
---@return rille.Tensor hidden
function Pass:run(forward, model, batch)
  self:take(batch)
  if not self.graph then
    self.graph, self.hidden = record(function()
      local _ <close> = rille.scope()
      return forward(model, self.batch):retain()
    end, model.device)
  end
  self.graph:replay()
  return self.hidden:narrow(1, 1, batch.tokens):clone()
end

function Pass:close()
  if self.graph then
    self.graph:close()
    self.hidden:free()
  end
end

--- The passes recorded on one cache.
---@class rille.RecordedPasses
---@field spare rille.Segment
---@field by_size table<string, rille.RecordedPass|false> False for a size that has come once.
---@field basis? any[] What the graphs depend on.
local Passes = {}
Passes.__index = Passes

---@param cache rille.Cache
function Passes.new(cache)
  local spare = cache.segment({ ("\0"):rep(MOST_PADDING):byte(1, -1) })
  local self = setmetatable({ spare = spare, by_size = {} }, Passes)
  cache:claim(self.spare)
  cache:on_close(function() self:drop() end)
  return self
end

function Passes:drop()
  for _, size in ipairs(require("rille.json").keys(self.by_size)) do
    if self.by_size[size] then
      self.by_size[size]:close()
    end
  end
  self.by_size = {}
end

--- The pass for a batch; nil the first time that its size comes. The pass that then runs as usual
--- also makes what must outlive a graph: a larger cache, and narrow copies of new weights.
---@param batch rille.Batch
---@param basis any[]
---@return rille.RecordedPass?
function Passes:find(batch, basis)
  if not (self.basis and require("rille.tensor.shapes").same(basis, self.basis)) then
    self:drop()
    self.basis = basis
  end
  local size = table.concat({ padded_sizes(batch) }, " ")
  if self.by_size[size] == nil then
    self.by_size[size] = false
    return nil
  end
  self.by_size[size] = self.by_size[size] or Pass.new(batch, self.spare.pages)
  return self.by_size[size] or nil
end

--- A replay runs no Lua, so it would skip any patch that does more than choose ops.
local function unreplayable_patch(snapshot)
  for _, set in ipairs(snapshot) do
    for _, patch in ipairs(set.patches) do
      local hook = patch.hook
      local is_inside = hook:find("^op%.") or hook:find("^model%.") and hook ~= "model.load"
        and hook ~= "model.score"
      if is_inside and not patch.replayable then
        return patch
      end
    end
  end
end

return rille.feature({
  name = "graph-capture",
  summary = "Records the decode step on a GPU, and replays it with one launch",
  serves = "sampling",
  known_as = { verl = { "actor_rollout_ref.rollout.enforce_eager", ["false"] = true } },
  validate = function(config)
    local is_open, facts = pcall(rille.device.facts, config.device)
    if is_open and not facts.has_graphs then
      return ("--graph-capture needs a device that records graphs, such as --device cuda, not %s")
        :format(config.device or rille.device.current())
    end
  end,
  patch = function(hooks)
    local recorded, checked, obstacle = setmetatable({}, { __mode = "k" }), nil, nil

    hooks:wrap("model.forward", function(inner, model, batch)
      local cache, patches = batch.cache, hooks.snapshot()
      if cache and patches ~= checked then
        checked, obstacle = patches, unreplayable_patch(patches)
        if obstacle then
          require("rille.terminal").warn(("graph-capture records nothing while %s patches %s")
            :format(obstacle.owner, obstacle.hook))
        end
      end
      if not cache or obstacle or batch.tokens ~= #batch.rows then
        return inner(model, batch)
      end
      recorded[cache] = recorded[cache] or Passes.new(cache)
      local pass = recorded[cache]:find(batch,
        { model, model:version(), cache.capacity, cache.slot_capacity, patches })
      return pass and pass:run(inner, model, batch) or inner(model, batch)
    end, { keeps_tensors = false, replayable = true })
  end,
})
