local json = require("rille.json")
local meeting = require("rille.ranks.meeting")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- What rank 0 tells the other ranks to do.
---@class rille.Order
---@field kind "start"|"step"|"finish"|"evaluate"|"wait"|"leave"
---@field step? integer
---@field changes? string[] The live changes that they have not heard of, as JSON.
---@field states? table<string, any> Those of rank 0's light objects.
---@field metrics? table<string, any> Those of the last step.
---@field seconds_left? number Until `--max-time`.
---@field checkpoint? string Holds rank 0's heavy objects, if those changed outside a step.
---@field reason? string
---@field rank? integer
---@field code? string
---@field limit? number

--- What a rank says at the end of a step.
---@class rille.Report
---@field requests table[] The live changes that it asked for.
---@field verdicts { save: boolean?, stop: boolean? }
---@field warnings string[]
---@field signal? string

--- The other ranks, as rank 0 sees them. It alone decides what happens between steps, and before
--- each step it hands them its live changes and light objects. With one rank this does nothing.
---@class rille.Crew
---@field is_leading boolean This process is rank 0.
---@field signal? string One that another rank has received.
---@field private run rille.Run
---@field private told integer How many live changes they have heard of.
---@field private is_said table<string, boolean> The warnings that have been printed.
---@field private versions? table<string, integer> Of the heavy objects, when all last agreed.
---@field private evaluator? function
---@field private has_begun? boolean They have left their set-up, and take orders.
local Crew = {}
Crew.__index = Crew

--- The crew of a run.
---@param run rille.Run
---@return rille.Crew
function Crew.new(run)
  return setmetatable({ run = run, told = 0, is_said = {}, is_leading = run.comm.rank == 0 }, Crew)
end

--- On every rank, takes up rank 0's live changes, so that a resumed run is set up alike on all.
function Crew:share_changes()
  local changes = self.run.changes
  changes.list = meeting.from_first("the stored live changes", changes.list)
  self.told = #changes.list
end

--- Gives an order.
---@param order rille.Order
function Crew:order(order)
  if self.has_begun then
    meeting.recover()
  end
  meeting.from_first("rank 0's next order", order)
  self.has_begun = true
end

--- Has the others call `run.start`.
function Crew:start()
  self.versions = self.run.state.tracked:versions()
  self:order({ kind = "start" })
end

--- Has the others take the step that follows a snapshot, from the same state.
---@param snapshot rille.Snapshot
function Crew:step(snapshot)
  if not meeting.comm then
    return
  end
  local run = self.run
  local order = { kind = "step", step = snapshot.step + 1, changes = {}, states = snapshot.states,
    metrics = run.last_metrics, seconds_left = run.driver:seconds_left() }
  if run.state.tracked:changed_since(self.versions) then
    order.checkpoint = run.state:save(snapshot, true)
  end
  for line = self.told + 1, #run.changes.list do
    table.insert(order.changes, json.encode(run.changes.list[line]))
  end
  self:order(order)
  self.told, self.versions = #run.changes.list, snapshot.versions
end

--- On every rank, waits for the end of a step. Rank 0 takes in what the others asked for in it.
function Crew:end_step()
  if not meeting.comm then
    return
  end
  local run, is_known = self.run, {}
  ---@type rille.Report[]
  local reports = meeting.gather("the end of step " .. run.step, { signal = system.pending_signal(),
    requests = run.driver.requests, verdicts = run.driver.verdicts,
    warnings = terminal.warnings })
  for place, report in ipairs(self.is_leading and reports or {}) do
    for _, request in ipairs(report.requests) do
      local key = json.encode(request)
      if place > 1 and not is_known[key] then
        table.insert(run.driver.requests, request)
      end
      is_known[key] = true
    end
    for verdict in pairs(report.verdicts) do
      run.driver.verdicts[verdict] = true
    end
    for _, warning in ipairs(report.warnings) do
      if place > 1 and not self.is_said[warning] then
        terminal.warn(("rank %d: %s"):format(place - 1, warning))
      end
      self.is_said[warning] = true
    end
    self.signal = self.signal or report.signal
  end
  self.versions, terminal.warnings = run.state.tracked:versions(), {}
end

--- Keeps the others from timing out while the run is paused.
function Crew:keep_waiting()
  self:order({ kind = "wait" })
end

--- On every rank, carries out an order to evaluate, and gives the answer of the rank that it names.
---@param order rille.Order
---@return { ok: boolean, text: string, output: string }
function Crew:answer(order)
  self.evaluator = self.evaluator or require("rille.attach.rank_session")(self.run)
  local own = order.rank == self.run.comm.rank and self.evaluator(order.code, order.limit) or {}
  return meeting.gather("the answer of attached code", own)[order.rank + 1]
end

--- Runs code on one rank, between steps.
---@param rank integer
---@param code string
---@param limit number In seconds.
---@return boolean ok, string text, string output
function Crew:evaluate(rank, code, limit)
  local order = { kind = "evaluate", rank = rank, code = code, limit = limit }
  self:order(order)
  local answer = self:answer(order)
  return answer.ok, answer.text, answer.output
end

--- Lets the others end.
function Crew:dismiss()
  if self.is_leading and self.has_begun then
    pcall(self.order, self, { kind = "leave" }) -- they may be dead
    meeting.comm, meeting.is_over = nil, true
  end
end

return Crew
