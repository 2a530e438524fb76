local Tracked = require("rille.storage.tracked")
local meeting = require("rille.ranks.meeting")
local requests = require("rille.workers.requests")
local wire = require("rille.dock.wire")

--- What a checkpoint holds of the rounds that are drawn ahead.
---@class rille.workers.AheadState
---@field prompts table[] Of all those rounds, in order.
---@field rounds { serial: integer, step: integer, version: integer }[]
---@field serial integer That of the newest round.
---@field setting string What the rounds were begun under.

--- Generation that overlaps training. The prompts of the next few rounds are drawn early,
--- and the workers sample for them from the newest weights while the run trains. Which weights a
--- round gets never depends on timing, so a run repeats to the bit; and as checkpoints hold the
--- prompts and those weights, it resumes to the bit too.
---@class rille.workers.Ahead
---@field private hub rille.workers.Hub
---@field private state rille.workers.AheadState
---@field private lead integer How many rounds are drawn early.
---@field private under_way table<integer, rille.workers.Sampling> By serial.
---@field private due? { sampling: rille.workers.Sampling, bytes: string, version: integer }
local Ahead = {}
Ahead.__index = Ahead

--- Rounds of one step draw from streams that lie this many samples apart.
local ROUND_SAMPLES = 1 << 32

--- Nothing is drawn until the first round.
---@param hub rille.workers.Hub
---@param state rille.workers.AheadState
---@param lead? integer By default, the run's staleness.
---@return rille.workers.Ahead
function Ahead.new(hub, state, lead)
  lead = lead or require("rille.released").lead(hub.run.options)
  return setmetatable({ hub = hub, state = state, lead = lead, under_way = {} }, Ahead)
end

--- The heavy object that puts the older weights of those rounds into checkpoints.
---@private
---@return rille.HeavyObject
function Ahead:older_weights()
  local hub, run = self.hub, self.hub.run
  return {
    version = function() return 0 end,
    save = function(_, folder)
      hub:versions():save(folder, run.state.step - self.lead, run.state.step - 1)
    end,
    restore = function(_, folder)
      if hub.is_leading then
        hub:versions():restore(folder)
      end
    end,
  }
end

--- Withdraws the sampling of rounds that the state does not have: after a rewind or a live change.
---@private
function Ahead:drop_strays()
  local wanted = {}
  for _, round in ipairs(self.state.rounds) do
    wanted[round.serial] = true
  end
  for serial, sampling in pairs(self.under_way) do
    if not wanted[serial] then
      self.hub:cancel(sampling.order)
      self.under_way[serial] = nil
    end
  end
  if self.due then
    self.hub:cancel(self.due.sampling.order)
    self.due = nil
  end
end

--- Puts the older weights into checkpoints, and drops what a step will not need as it begins.
---@param patcher rille.Patcher
function Ahead:follow_run(patcher)
  local hub = self.hub
  if self.lead > 0 then
    hub.run:track("older_weights", self:older_weights())
  end
  patcher:wrap("run.step_begin", function(inner, step)
    self:drop_strays()
    if hub.is_leading then
      hub:versions():keep_from(step - 1 - self.lead)
    end
    return inner(step)
  end, { keeps_tensors = false })
end

--- Begins a round, from the present weights if its own are too old or gone.
---@private
function Ahead:begin(round, prompts)
  local hub, newest = self.hub, self.hub:version()
  local is_held = round.version == newest or round.version >= newest - self.lead
    and meeting.from_first("the weights of a round",
      { is_held = hub.is_leading and hub:versions():find(round.version) ~= nil }).is_held
  round.version = is_held and round.version or newest
  self.under_way[round.serial] = requests.begin_sampling(hub, prompts, { version = round.version,
    step = round.step, drawn = {}, skipped = (round.serial - round.step) * ROUND_SAMPLES })
end

local function bytes_of(prompts)
  return table.concat(wire.encode(prompts))
end

local function copies(prompts, first, count)
  return Tracked.copy(table.move(prompts, first, first + count - 1, 1, {}), "a prompt drawn ahead")
end

--- The prompts of the next round. Sampling for them and for the rounds after them is under way.
---@param draw fun(count: integer): table[] Gives new prompts.
---@param count integer
---@return table[]
function Ahead:prompts(draw, count)
  local state, run, changes = self.state, self.hub.run, 0
  for _, change in ipairs(run.changes.list) do
    changes = changes + (change.action ~= "resume" and 1 or 0)
  end
  local setting = ("%d changes, %d prompts"):format(changes, count)
  if state.setting ~= setting then -- a live change holds from the next step, as it always does
    state.rounds, state.setting = {}, setting
  end
  self:drop_strays()
  for place = 1, self.lead + 1 do
    local missing = place * count - #state.prompts
    for _, prompt in ipairs(missing > 0 and copies(draw(missing), 1, missing) or {}) do
      table.insert(state.prompts, prompt)
    end
    if not state.rounds[place] then
      local step = run.step + place - 1
      state.serial = math.max(state.serial + 1, step)
      state.rounds[place] = { serial = state.serial, step = step, version = self.hub:version() }
    end
    local round = state.rounds[place]
    local is_begun = self.under_way[round.serial]
    if not is_begun and (place == 1 or round.step <= run.options.steps) then
      self:begin(round, copies(state.prompts, (place - 1) * count + 1, count))
    elseif not is_begun and self.hub.is_leading and round.version == self.hub:version() then
      self.hub:weights_topic(round.version) -- for the checkpoint, in case --steps is raised
    end
  end
  local round, prompts = table.remove(state.rounds, 1), copies(state.prompts, 1, count)
  state.prompts = table.move(state.prompts, count + 1, #state.prompts, 1, {})
  self.due = { sampling = self.under_way[round.serial], bytes = bytes_of(prompts),
    version = round.version }
  self.under_way[round.serial] = nil
  return prompts
end

--- The groups for some prompts, and how many steps old the weights are that drew them.
---@param prompts table[]
---@return rille.Group[], integer
function Ahead:rollout(prompts)
  local hub, due = self.hub, self.due
  self.due = nil
  if due and due.bytes == bytes_of(prompts) then
    return requests.end_sampling(hub, due.sampling, {}), hub:version() - due.version
  elseif due then
    hub:cancel(due.sampling.order)
    hub.run:warn("a patch changes the prompts after rl.prompts has drawn them, so they are sampled "
      .. "anew and --staleness saves no time; patch data.rows or data.prompt instead")
  end
  return requests.sample(hub, prompts, hub.run.drawn or {}), 0
end

return Ahead
