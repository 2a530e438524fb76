local meeting = require("rille.ranks.meeting")
local released = require("rille.released")

--- How a model is to be divided along one axis. That axis's module may add fields.
---@class rille.Axis
---@field degree? integer 1 by default.
---@field sampling? integer The degree while sampling, if that is another.

--- By axis; any may be left out. The data axis takes the ranks that remain.
---@alias rille.Layout table<string, rille.Axis>

--- Ranks laid out along axes, and one rank's place among them. Making one starts nothing, so a
--- layout can be checked and planned on any machine.
---@class rille.Mesh
---@field size integer
---@field rank integer
---@field degrees table<string, integer> By axis.
---@field places table<string, integer> By axis, from 0.
---@field layout rille.Layout
---@field private comms table<string, rille.Communicator>
local Mesh = {}
Mesh.__index = Mesh

--- Neighbouring ranks differ along the first, which sends the most.
Mesh.AXES = { "tensor", "context", "expert", "data", "pipeline" }

--- That of the command under way, if it divides its models.
---@type rille.Mesh?
Mesh.current = nil

--- The one that it samples on, if that is another.
---@type rille.Mesh?
Mesh.sampling = nil

--- The layout that a plan's features declare.
---@param plan rille.Plan
---@return rille.Layout
function Mesh.layout_of(plan)
  local layout = {}
  for _, feature in ipairs(plan.on) do
    layout = feature.layout and feature.layout(plan.values) or layout
  end
  return layout
end

--- A layout's degrees without the data axis, and their product. In sampling, context ranks count as
--- data ranks.
---@param layout rille.Layout
---@param is_sampling? boolean
---@return table<string, integer> degrees
---@return integer ranks
function Mesh.degrees_in(layout, is_sampling)
  local degrees, ranks = {}, 1
  layout = released.layout(layout)
  for _, axis in ipairs(Mesh.AXES) do
    local given = not (is_sampling and axis == "context") and layout[axis] or {}
    degrees[axis] = is_sampling and given.sampling or given.degree or 1
    ranks = ranks * degrees[axis]
  end
  return degrees, ranks
end

--- Tells whether a layout divides a model along an axis, or along any, to train or to sample.
---@param layout rille.Layout
---@param axis? string
---@return boolean
---@return string reason For a feature that is off.
function Mesh.uses(layout, axis)
  local is_used = false
  for _, is_sampling in ipairs({ false, true }) do
    local degrees, ranks = Mesh.degrees_in(layout, is_sampling)
    is_used = is_used or (degrees[axis] or ranks) > 1
  end
  return is_used, axis and ("--%s-parallel is 1"):format(axis) or "no axis has a degree above 1"
end

--- Lays some ranks out. It refuses a layout that does not divide them.
---@param layout rille.Layout
---@param size integer
---@param rank integer
---@param is_sampling? boolean
---@return rille.Mesh
function Mesh.new(layout, size, rank, is_sampling)
  layout = released.layout(layout)
  local degrees, needed = Mesh.degrees_in(layout, is_sampling)
  local self = setmetatable({ size = size, rank = rank, degrees = degrees, layout = layout,
    comms = {} }, Mesh)
  if size % needed ~= 0 then
    require("rille.errors").usage("%s %s needs %d ranks or a multiple of that, and --ranks is %d",
      is_sampling and "the rollout's layout" or "the layout", self, needed, size)
  end
  degrees.data = size // needed
  self.places = self:places_of(rank)
  return self
end

---@return string
function Mesh:__tostring()
  local parts = {}
  for _, axis in ipairs(Mesh.AXES) do
    parts[#parts + 1] = self.degrees[axis] > 1 and axis .. " " .. self.degrees[axis] or nil
  end
  return #parts > 0 and table.concat(parts, " x ") or "one rank"
end

--- Tells whether another layout gives the ranks the same shares of the weights.
---@param other rille.Mesh
---@return boolean
function Mesh:divides_like(other)
  local own, its = self.degrees, other.degrees
  return own.tensor == its.tensor and own.expert == its.expert and own.pipeline == its.pipeline
end

--- A rank's place along each axis.
---@param rank integer
---@return table<string, integer>
function Mesh:places_of(rank)
  local places = {}
  for _, axis in ipairs(Mesh.AXES) do
    places[axis], rank = rank % self.degrees[axis], rank // self.degrees[axis]
  end
  return places
end

--- The rank that differs from another only by the given places.
---@param rank integer
---@param changes table<string, integer>
---@return integer
function Mesh:moved(rank, changes)
  local places, stride = self:places_of(rank), 1
  for _, axis in ipairs(Mesh.AXES) do
    rank = rank + ((changes[axis] or places[axis]) - places[axis]) * stride
    stride = stride * self.degrees[axis]
  end
  return rank
end

--- Ranks that work on the same samples are a team, for which one of them speaks.
---@class rille.Teams
---@field count integer
---@field of table<integer, integer> Each rank's team, from 0.
---@field speakers table<integer, integer> Each team's rank.

--- The teams of training, or those of sampling, which the context axis does not join.
---@param is_sampling? boolean
---@return rille.Teams
function Mesh:teams(is_sampling)
  local teams, team_of = { count = 0, of = {}, speakers = {} }, {}
  local to_speaker = { tensor = 0, context = not is_sampling and 0 or nil,
    pipeline = self.degrees.pipeline - 1 }
  for rank = 0, self.size - 1 do
    local speaker = self:moved(rank, to_speaker)
    if not team_of[speaker] then
      team_of[speaker], teams.speakers[teams.count] = teams.count, speaker
      teams.count = teams.count + 1
    end
    teams.of[rank] = team_of[speaker]
  end
  return teams
end

--- On all ranks, makes the communicators, or makes them again after a failure has closed them.
function Mesh:connect()
  self:disconnect()
  for _, axis in ipairs(Mesh.AXES) do
    if self.degrees[axis] > 1 and axis ~= "data" then
      local comm = meeting.protect(meeting.comm.split, meeting.comm,
        self:moved(self.rank, { [axis] = 0 }))
      self.comms[axis] = require("rille.ranks.counted").under(comm, axis)
    end
  end
  self.comms.team = meeting.protect(meeting.comm.split, meeting.comm,
    self:moved(self.rank, { tensor = 0, pipeline = 0 }))
end

--- Leaves the communicators, so that the ranks that wait there for this one raise.
function Mesh:disconnect()
  for _, axis in ipairs({ "team", table.unpack(Mesh.AXES) }) do
    local _ <close> = self.comms[axis]
    self.comms[axis] = nil
  end
end

--- Tells whether this rank has a communicator along an axis just now.
---@param axis string
---@return boolean
function Mesh:is_connected(axis)
  return self.comms[axis] ~= nil
end

--- The ranks that differ from this one only along an axis whose degree is above 1. Ask for it at
--- each use, since it is another after a failure.
---@param axis "tensor"|"context"|"expert"|"pipeline"|"team" The last is a team of sampling.
---@return rille.Communicator
function Mesh:comm(axis)
  return self.comms[axis] or error(("the %s axis has no other rank to work with"):format(axis))
end

--- Refuses degrees that do not divide `--ranks`. With a hostfile, that is known only on the ranks.
---@param options table<string, any>
---@param layout? rille.Layout
function Mesh.check(options, layout)
  if options.ranks or not options.hostfile then
    Mesh.new(layout or options, options.ranks or 1, 0)
    Mesh.new(layout or options, options.ranks or 1, 0, true)
  end
end

--- Refuses a layout that does not divide a model, from its config alone.
---@param layout rille.Layout
---@param model? string
---@param offline? boolean
function Mesh.check_model(layout, model, offline)
  local options = layout --[[@as table<string, any>]] -- as it was first released
  model, offline = model or options.model, offline or options.offline
  for _, is_sampling in ipairs(model and Mesh.uses(layout) and { false, true } or {}) do
    local loading = require("rille.models.loading")
    local _, size = Mesh.degrees_in(layout, is_sampling)
    loading.sketch(loading.base_config_of(assert(model), offline),
      Mesh.new(layout, size, 0, is_sampling))
  end
end

local is_open = false

local function on_each(method)
  for _, mesh in ipairs({ Mesh.current, Mesh.sampling }) do
    method(mesh)
  end
  is_open = method == Mesh.connect
end

--- On all ranks, makes the meshes of a command.
---@param layout rille.Layout
function Mesh.open(layout)
  local comm = assert(meeting.comm, "a divided model needs --ranks")
  local sampling = Mesh.new(layout, comm.size, comm.rank, true)
  Mesh.current, Mesh.sampling = Mesh.new(layout, comm.size, comm.rank), nil
  Mesh.sampling = not Mesh.current:divides_like(sampling) and sampling or nil
  meeting.mesh = Mesh.current
  meeting.leave_others = function() on_each(Mesh.disconnect) end
  on_each(Mesh.connect)
end

--- On all ranks, makes the communicators again if a failure has closed any.
function Mesh.mend()
  for _, is_open_there in ipairs(meeting.is_broken and {} or meeting.gather("the mesh", is_open)) do
    if not is_open_there then
      on_each(Mesh.connect)
      return require("rille.host.comm").reconcile()
    end
  end
end

--- Has each axis say what this rank keeps of a network that has no memory yet.
---@param network rille.Network
---@param config rille.Config
function Mesh:divide(network, config)
  for _, weight in ipairs(require("rille.nn").parameters(network)) do
    require("rille.ranks.shares").of(weight)
  end
  for _, axis in ipairs(Mesh.AXES) do
    if self.degrees[axis] > 1 and axis ~= "data" then
      require("rille.parallel.axes." .. axis).divide(network, self, config)
    end
  end
end

return Mesh
