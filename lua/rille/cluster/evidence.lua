local tables = require("rille.tables")

--- The tests of a search for faults, and what follows from them. Hosts are their places in the
--- hostfile, from 1.
---@class rille.Evidence
---@field count integer
---@field settings rille.SearchSettings
---@field rounds rille.Round[]
---@field cleared table<integer, true> Those that have worked with another host.
---@field cleared_count integer
---@field unusable table<integer, rille.Outcome> Those that failed with no other host involved.
---@field named table<integer, integer> The round after which a host first stood accused.
---@field launcher integer? The host that runs the search, if it is known to be among them.
---@field pairs rille.GroupTest[][] For each pair that was tested, its tests in order.
---@field private by_partner table<integer, table<integer, rille.GroupTest[]>>
---@field private failed_groups table<integer, integer> How many larger groups each failed in.
---@field private usual table<string, number> The usual bandwidth of a collective and size.
---@field private rounds_left integer
local Evidence = {}
Evidence.__index = Evidence

---@alias rille.Status "OK"|"ERROR"|"SLOW"|"TIMEOUT"|"MIXED"

---@class rille.Outcome
---@field status rille.Status
---@field busbw? number GB/s.
---@field seconds? number
---@field detail? string
---@field is_here? boolean Of a log-in: the host is the one that runs the search.
---@field is_cut_off? boolean Of a failed log-in: it works by way of another host.

---@class rille.GroupTest: rille.Outcome
---@field hosts integer[]
---@field collective string
---@field is_alone boolean No other test ran beside it, and a threshold or a control judged it.
---@field usual? number With no threshold to fail: the bandwidth that it fell far short of.

---@class rille.Round
---@field purpose string
---@field [integer] rille.GroupTest

---@class rille.RoundPlan
---@field purpose string
---@field collective? string In place of the search's.
---@field is_survey? boolean It was asked for, so it does not count against the limit of rounds.
---@field largest_clearing? integer A group up to this size clears its hosts. By default, pairs.
---@field has_no_threshold? boolean
---@field has_control? boolean A sound pair is tested next, if this lags.
---@field is_unjudged? boolean Its speed is neither held to the threshold nor compared.

--- Below this share of the median of equal groups, a group lags.
Evidence.LAGGING = 0.5
--- The same beside groups of other sizes, whose bandwidth differs by nature.
Evidence.FAR_BEHIND = 0.25

--- One status for many: OK, the one kind of failure, or MIXED.
---@param outcomes rille.Outcome[]
---@return rille.Status
function Evidence.combine(outcomes)
  local combined = "OK"
  for _, outcome in ipairs(outcomes) do
    if outcome.status ~= "OK" and outcome.status ~= combined then
      combined = combined == "OK" and outcome.status or "MIXED"
    end
  end
  return combined
end

--- Tells whether a test failed or lagged.
---@param test rille.GroupTest
---@return boolean
function Evidence.is_bad(test)
  return test.status ~= "OK" or test.usual ~= nil
end

--- Tells whether a test's only fault was its speed, which the tests beside it can spoil.
---@param test rille.GroupTest
---@return boolean
function Evidence.is_slow(test)
  return test.status == "SLOW" or test.usual ~= nil
end

---@param count integer
---@param settings rille.SearchSettings
---@return rille.Evidence
function Evidence.new(count, settings)
  local self = { count = count, settings = settings, rounds = {}, cleared = {}, cleared_count = 0,
    unusable = {}, named = {}, pairs = {}, by_partner = {}, failed_groups = {}, usual = {},
    rounds_left = settings.max_rounds or math.huge }
  local here = {}
  for host = 1, count do
    self.by_partner[host], self.failed_groups[host] = {}, 0
    here[#here + 1] = settings.logins and settings.logins[host].is_here and host or nil
  end
  self.launcher = #here == 1 and here[1] or nil
  return setmetatable(self, Evidence)
end

local function kind_of(test)
  return test.collective .. #test.hosts
end

--- The first round with several groups of a kind sets what is usual: later ones hold suspects.
---@private
function Evidence:compare(round)
  local figures, best = {}, 0
  for _, test in ipairs(round) do
    if test.busbw then
      figures[kind_of(test)] = figures[kind_of(test)] or {}
      table.insert(figures[kind_of(test)], test.busbw)
      best = math.max(best, test.busbw)
    end
  end
  for _, test in ipairs(round) do
    local kind = kind_of(test)
    if test.busbw and not self.usual[kind] and #figures[kind] > 1 then
      self.usual[kind] = tables.median(figures[kind])
    end
    local usual, share = self.usual[kind], Evidence.LAGGING
    if usual == nil then
      usual, share = best, Evidence.FAR_BEHIND
    end
    test.usual = test.status == "OK" and test.busbw < usual * share and usual or nil
  end
end

--- Takes a test as proof that its hosts work.
---@param test rille.GroupTest
function Evidence:accept(test)
  test.usual = nil
  for _, host in ipairs(test.hosts) do
    self.cleared_count = self.cleared_count + (self.cleared[host] and 0 or 1)
    self.cleared[host] = true
  end
end

---@private
function Evidence:record(test, plan)
  local a, b = test.hosts[1], test.hosts[2]
  if #test.hosts == 2 then
    if not self.by_partner[a][b] then
      self.pairs[#self.pairs + 1] = {}
      self.by_partner[a][b], self.by_partner[b][a] =
        self.pairs[#self.pairs], self.pairs[#self.pairs]
    end
    table.insert(self.by_partner[a][b], test)
  end
  if b == nil or #test.hosts > (plan.largest_clearing or 2) then
    return
  elseif not Evidence.is_bad(test) then
    self:accept(test)
  elseif #test.hosts > 2 then
    for _, host in ipairs(test.hosts) do
      self.failed_groups[host] = self.failed_groups[host] + 1
    end
  end
end

--- Tests disjoint groups at once. Gives nil if there are none, or no rounds are left.
---@param groups integer[][]
---@param plan rille.RoundPlan
---@return rille.Round?
function Evidence:test(groups, plan)
  if #groups == 0 or self.rounds_left <= 0 and not plan.is_survey then
    return nil
  end
  self.rounds_left = self.rounds_left - (plan.is_survey and 0 or 1)
  local round, collective = { purpose = plan.purpose }, plan.collective or self.settings.collective
  local threshold = not (plan.has_no_threshold or plan.is_unjudged) and self.settings.threshold
  for _, group in ipairs(groups) do
    table.sort(group)
  end
  for i, outcome in ipairs(self.settings.probe(groups, collective, #self.rounds + 1)) do
    local is_below = threshold and outcome.status == "OK" and outcome.busbw < threshold
    round[i] = { hosts = groups[i], collective = collective,
      is_alone = #groups == 1 and (is_below or plan.has_control or false),
      status = is_below and "SLOW" or outcome.status, busbw = outcome.busbw,
      seconds = outcome.seconds, detail = outcome.detail }
  end
  if not (threshold or plan.is_unjudged) then
    self:compare(round)
  end
  for _, test in ipairs(round) do
    self:record(test, plan)
  end
  self.rounds[#self.rounds + 1] = round
  if self.settings.on_round then
    self.settings.on_round(round, #self.rounds)
  end
  return round
end

--- Tests those of some disjoint pairs that have not been tested yet.
---@param candidates integer[][]
---@param plan rille.RoundPlan
function Evidence:test_new(candidates, plan)
  local fresh = {}
  for _, pair in ipairs(candidates) do
    fresh[#fresh + 1] = not self:has_paired(pair[1], pair[2]) and pair or nil
  end
  self:test(fresh, plan)
end

--- Every test so far, in order.
---@return rille.GroupTest[]
function Evidence:tests()
  local tests = {}
  for _, round in ipairs(self.rounds) do
    tables.append(tests, round)
  end
  return tests
end

--- Tells whether two hosts have been tested as a pair.
---@param a integer
---@param b integer
---@return boolean
function Evidence:has_paired(a, b)
  return self.by_partner[a][b] ~= nil
end

--- The hosts that are neither cleared nor unusable.
---@return integer[]
function Evidence:suspects()
  local suspects = {}
  for host = 1, self.count do
    suspects[#suspects + 1] = not (self.cleared[host] or self.unusable[host]) and host or nil
  end
  return suspects
end

--- A suspect's last test with each cleared host that it has met, all of which were bad.
---@param suspect integer
---@return rille.GroupTest[] tests In the order of those hosts.
---@return boolean is_accused There is one, and the suspect has failed in other company too.
function Evidence:against(suspect)
  local witnesses, tests, companies = {}, {}, self.failed_groups[suspect]
  for partner in pairs(self.by_partner[suspect]) do
    witnesses[#witnesses + 1], companies = self.cleared[partner] and partner, companies + 1
  end
  table.sort(witnesses)
  for i, witness in ipairs(witnesses) do
    local history = self.by_partner[suspect][witness]
    tests[i] = history[#history]
  end
  return tests, #tests >= 1 and companies >= 2
end

--- What a pair's tests say of the link between its hosts, if both work with others: "sound",
--- "bad", "flaky", or "open" until it has been tested again, and if it was slow, alone.
---@param history rille.GroupTest[]
---@return "sound"|"bad"|"flaky"|"open"|nil
function Evidence:link_state(history)
  local last = history[#history]
  if not (self.cleared[last.hosts[1]] and self.cleared[last.hosts[2]]) then
    return nil
  elseif not Evidence.is_bad(last) then
    return Evidence.combine(history) == "OK" and "sound" or "flaky"
  end
  local is_repeated = #history > 1 and Evidence.is_bad(history[#history - 1])
  return is_repeated and (last.is_alone or not Evidence.is_slow(last)) and "bad" or "open"
end

--- The pairs whose link is in a state.
---@param state string
---@return rille.GroupTest[][] histories
function Evidence:links(state)
  local found = {}
  for _, history in ipairs(self.pairs) do
    found[#found + 1] = self:link_state(history) == state and history or nil
  end
  return found
end

return Evidence
