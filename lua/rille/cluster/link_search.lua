local Evidence = require("rille.cluster.evidence")
local groups = require("rille.cluster.groups")
local median = require("rille.tables").median

--- The part of the search that finds bad links between hosts that work with others.
---@class rille.cluster.link_search
local M = {}

--- Between two sets up to this size every pair is tested; larger ones are halved first.
local LARGEST_PAIRED_SET = 8

--- Tests a pair with nothing beside it. A pair that only lags is then held against one that worked
--- earlier, in case all hosts have slowed down since.
---@param evidence rille.Evidence
---@param pair integer[]
---@return boolean was_tested
function M.test_alone(evidence, pair)
  local round = evidence:test({ pair }, { purpose = "a slow pair by itself", has_control = true })
  for _, history in ipairs(round and round[1].usual and evidence:links("sound") or {}) do
    local a, b = table.unpack(history[1].hosts)
    if a ~= pair[1] and a ~= pair[2] and b ~= pair[1] and b ~= pair[2] then
      local test = assert(round)[1]
      local control = evidence:test({ { a, b } },
        { purpose = "a sound pair, for comparison", is_unjudged = true, is_survey = true })[1]
      if control.busbw and test.busbw >= control.busbw * Evidence.LAGGING then
        evidence:accept(test)
      end
      break
    end
  end
  return round ~= nil
end

--- Tests again each pair that failed though both its hosts work with others.
---@param evidence rille.Evidence
function M.retest_pairs(evidence)
  repeat
    local round, is_busy, slow_pair = {}, {}, nil
    for _, history in ipairs(evidence:links("open")) do
      local last = history[#history]
      local a, b = table.unpack(last.hosts)
      if Evidence.is_slow(last) then
        slow_pair = slow_pair or last.hosts
      elseif not (is_busy[a] or is_busy[b]) then
        round[#round + 1], is_busy[a], is_busy[b] = last.hosts, true, true
      end
    end
    local has_tested = evidence:test(round, { purpose = "failed pairs again" })
      or slow_pair and M.test_alone(evidence, slow_pair)
  until not has_tested
end

--- Tests groups with alltoall, which uses every link; a ring would miss most. Gives the worst of
--- those that are bad. The threshold is for the collective and the sizes that were asked for.
local function worst_of(evidence, candidates, purpose)
  local settings, worst = evidence.settings, nil
  local round = evidence:test(candidates, { purpose = purpose, collective = "alltoall",
    has_no_threshold = settings.size ~= nil or settings.collective ~= "alltoall" })
  for i, test in ipairs(round or {}) do
    if Evidence.is_bad(test) and (not worst or (test.busbw or 0) < (round[worst].busbw or 0)) then
      worst = i
    end
  end
  return worst, round
end

--- Pairs each host of `left` with each of `right`, which is no larger.
local function pair_across(evidence, left, right)
  for shift = 0, #left - 1 do
    local round = {}
    for i, host in ipairs(right) do
      round[i] = { left[(i - 1 + shift) % #left + 1], host }
    end
    evidence:test_new(round, { purpose = "round robin between the halves" })
  end
end

local function search_between(evidence, left, right)
  if #left < #right then
    left, right = right, left
  end
  if #left <= LARGEST_PAIRED_SET then
    return pair_across(evidence, left, right)
  end
  local lefts, rights = { groups.halves(left) }, { groups.halves(right) }
  for _ = 1, 2 do
    local worst = worst_of(evidence, { groups.join(lefts[1], rights[1]),
      groups.join(lefts[2], rights[2]) }, "parts of both halves")
    if worst then
      return search_between(evidence, lefts[worst], rights[worst])
    end
    rights[1], rights[2] = rights[2], rights[1]
  end
end

local function search_within(evidence, hosts)
  local halves = { groups.halves(hosts) }
  if #hosts <= 4 then
    for round = 1, groups.round_robin_length(#hosts) do
      evidence:test_new(groups.round_robin(hosts, round), { purpose = "round robin" })
    end
    return
  end
  local worst = worst_of(evidence, halves, "halves")
  if worst then
    search_within(evidence, halves[worst])
  end
  if #evidence:links("open") == 0 then
    search_between(evidence, halves[1], halves[2])
  end
end

local function earlier_sweep(evidence, hosts)
  local key = table.concat(hosts, " ")
  for _, test in ipairs(evidence:tests()) do
    if #test.hosts == #hosts and test.collective == "alltoall"
      and table.concat(test.hosts, " ") == key then
      return test
    end
  end
end

--- Tells whether three or more of `hosts` were SLOW together, which a test with no threshold hides.
local function has_slow_part(evidence, hosts)
  local is_member = groups.set(hosts)
  for _, test in ipairs(evidence:tests()) do
    if test.status == "SLOW" and #test.hosts > 2
      and groups.count_in(is_member, test.hosts) == #test.hosts then
      return true
    end
  end
  return false
end

--- Tests `hosts` together, and if that fails or is far behind their pairs, looks for the link.
--- Tells whether there was a round left for it.
---@param evidence rille.Evidence
---@param hosts integer[]
---@return boolean
function M.sweep(evidence, hosts)
  if #hosts <= 2 then
    return true
  end
  local whole = earlier_sweep(evidence, hosts)
    or (select(2, worst_of(evidence, { hosts }, "all sound hosts together")) or {})[1]
  if whole == nil then
    return false
  end
  local figures = {}
  for _, history in ipairs(evidence:links("sound")) do
    figures[#figures + 1] = history[1].busbw
  end
  local least = (median(figures) or 0) * Evidence.FAR_BEHIND
  if Evidence.is_bad(whole) or whole.busbw < least or has_slow_part(evidence, hosts) then
    search_within(evidence, hosts)
  end
  return true
end

return M
