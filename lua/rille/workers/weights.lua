local errors = require("rille.errors")
local fs = require("rille.fs")
local moves = require("rille.ranks.moves")
local ops = require("rille.tensor.ops")
local safetensors = require("rille.safetensors")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- The versions of the policy's weights that are in the dock, each a topic of pieces. A version is
--- the number of steps that made it. With an adapter, the weights are the adapter's alone.
---@class rille.workers.Weights
---@field private dock rille.Dock
---@field private held table<integer, { topic: string, stamp: integer? }> By version.
---@field private count integer Of the topics so far.
local Weights = {}
Weights.__index = Weights

local PIECE_ELEMENTS = 1 << 20

--- None yet.
---@param dock rille.Dock
---@return rille.workers.Weights
function Weights.new(dock)
  return setmetatable({ dock = dock, held = {}, count = 0 }, Weights)
end

--- The rows of a weight, and how many make a piece: whole panels of a packed one.
local function rows_of(weight)
  local shape, width = shares.whole_shape(weight), 1
  for axis = 2, #shape do
    width = width * shape[axis]
  end
  return shape[1] or 1, 32 * math.max(1, PIECE_ELEMENTS // 32 // math.max(1, width))
end

local function as_rows(weight)
  return weight:dim() == 0 and weight:detach():unsqueeze(1) or weight:detach()
end

---@private
function Weights:drop(version)
  if self.held[version] then
    self.dock:delete(self.held[version].topic)
    self.held[version] = nil
  end
end

--- Makes a version's topic, and has `fill` add its pieces.
---@private
function Weights:add(version, pieces, fill)
  self:drop(version)
  self.count = self.count + 1
  local topic = self.dock:add(("weights %d, version %d"):format(self.count, version),
    { prompts = pieces, columns = { "piece" } })
  self.held[version] = { topic = topic.name }
  local done = 0
  local _ <close> = require("rille.cleanup")(function()
    if done < pieces then
      self:drop(version)
    end
  end)
  fill(function(piece)
    topic:put({ piece = { piece } }, { done + 1 })
    done = done + 1
  end)
end

--- The topic of a version, if it is held.
---@param version integer
---@param model? rille.Model The version must be this model as it is now.
---@return string?
function Weights:find(version, model)
  local held = self.held[version]
  return held and (not model or held.stamp == model:version()) and held.topic or nil
end

--- Puts a model's weights into the dock. Ranks that hold parts of them must be at a meeting.
---@param version integer
---@param model rille.Model
function Weights:send(version, model)
  local pieces = 0
  for _, weight in ipairs(model:parameters()) do
    local rows, each = rows_of(weight)
    pieces = pieces + (rows + each - 1) // each
  end
  self:add(version, pieces, function(put)
    for _, weight in ipairs(model:parameters()) do
      local _ <close> = tensor.scope()
      local whole, rows, each = as_rows(moves.whole(weight)), rows_of(weight)
      for first = 1, rows, each do
        put({ name = weight.name, first = first,
          values = whole:narrow(1, first, math.min(each, rows - first + 1)) })
      end
    end
  end)
  self.held[version].stamp = model:version()
end

--- Drops the versions before one.
---@param oldest integer
function Weights:keep_from(oldest)
  for version in pairs(self.held) do
    if version < oldest then
      self:drop(version)
    end
  end
end

local function each_piece(dock, name, action)
  local topic = dock:topic(name)
  for index = 1, topic:describe().prompts do
    local _ <close> = tensor.scope()
    action(topic:get_rows(nil, { "piece" }, { index }, 0).data.piece[1])
  end
end

--- Writes the versions in a range into a checkpoint's folder, as far as they are held: a folder
--- for each, with a safetensors file for each piece.
---@param folder string
---@param first integer
---@param last integer
function Weights:save(folder, first, last)
  for version = first, last do
    local own, count = ("%s/%d"):format(folder, version), 0
    if self.held[version] then
      fs.make_folder(own)
      each_piece(self.dock, self.held[version].topic, function(piece)
        count = count + 1
        safetensors.write(("%s/%d.safetensors"):format(own, count),
          { [piece.name .. "@" .. piece.first] = piece.values })
      end)
    end
  end
end

local function read_piece(path)
  local key, values = next(safetensors.load(path))
  local name, first = (key or ""):match("^(.*)@(%d+)$")
  return { name = name or errors.fail("%s holds no piece of a weight", path),
    first = math.tointeger(first), values = values }
end

--- Puts what `save` wrote back into the dock.
---@param folder string
function Weights:restore(folder)
  for _, name in ipairs(fs.list(folder)) do
    local version = math.tointeger(name)
    local files = version and not self.held[version] and fs.list(folder .. "/" .. name)
    if files then
      self:add(version, #files, function(put)
        for _, file in ipairs(files) do
          local _ <close> = tensor.scope()
          put(read_piece(("%s/%s/%s"):format(folder, name, file)))
        end
      end)
    end
  end
end

--- Copies what a rank keeps of some rows of a weight.
local function take_rows(weight, first, values)
  if not weight.share then
    return ops.copy(as_rows(weight):narrow(1, first, #values), values)
  end
  for _, kept in ipairs(shares.pieces(weight.share)) do
    local from = math.max(first, kept.first[1])
    local count = math.min(first + #values, kept.first[1] + kept.shape[1]) - from
    if count > 0 then
      local shape = { count, table.unpack(kept.shape, 2) }
      local at = { kept.at[1] + from - kept.first[1], table.unpack(kept.at, 2) }
      ops.copy(shares.block(weight, at, shape),
        shares.block(values, { from - first + 1, table.unpack(kept.first, 2) }, shape))
    end
  end
end

--- On a worker, fills a model from a version's topic.
---@param dock rille.Dock
---@param topic string
---@param model rille.Model
function Weights.receive(dock, topic, model)
  local by_name = {}
  for _, weight in ipairs(model:parameters()) do
    by_name[weight.name] = weight
  end
  each_piece(dock, topic, function(piece)
    local weight = by_name[piece.name] or errors.fail("its model has no weight %s", piece.name)
    take_rows(weight, piece.first, piece.values)
  end)
end

return Weights
