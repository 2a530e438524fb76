local Evidence = require("rille.cluster.evidence")
local json = require("rille.json")
local output = require("rille.cluster.output")
local plural = require("rille.plural")

--- A search's rounds and findings, with hosts by name, for the terminal, JSON and the report.
---@class rille.cluster.verdict
local M = {}

---@alias rille.Namer fun(places: integer[]): string[]

---@type rille.Column[]
M.COLUMNS = { { "hosts", "Hosts" }, { "status", "Status" }, { "busbw", "busbw GB/s", "%.3g" },
  { "seconds", "Seconds", "%.1f" }, { "detail", "" } }

--- A round's heading and rows.
---@param round rille.Round
---@param number integer
---@param names rille.Namer
---@return table
function M.round(round, number, names)
  local rows = {}
  for i, test in ipairs(round) do
    rows[i] = { hosts = names(test.hosts), status = test.status, busbw = test.busbw,
      seconds = test.seconds, lags = test.usual ~= nil,
      detail = test.usual and ("well below the usual %.3g"):format(test.usual) or test.detail }
  end
  return { round = number, purpose = round.purpose, status = Evidence.combine(round),
    collective = round[1].collective, groups = rows }
end

--- The title of what `round` gives.
---@param round table
---@return string
function M.title(round)
  return ("Round %d: %s (%s): %s"):format(round.round, round.purpose, round.collective,
    round.status)
end

local function symptom(found)
  local last = found.tests[#found.tests]
  if found.is_slow then
    return ("slow, at %.3g GB/s"):format(last.busbw)
      .. (last.usual and (" where %.3g is usual"):format(last.usual) or "")
  end
  return last and last.detail or ""
end

local function reason(found, names)
  if (found.tests[1] or {}).is_cut_off then
    return nil
  elseif found.kind == "host" then
    local partners = {}
    for _, test in ipairs(found.tests) do
      for _, host in ipairs(test.hosts or {}) do
        partners[#partners + 1] = host ~= found.hosts[1] and host or nil
      end
    end
    return #partners > 0 and ("with %s, which work with others")
      :format(output.names(names(partners)))
  elseif found.kind == "undetermined" then
    return #found.tests == 0 and "--max-rounds ran out before they were tested together"
      or "the tests do not show which of them is at fault"
  end
  return ({ link = "each works with other hosts", flaky = "they passed when tested again",
    switch = "the hosts of each side work together" })[found.kind]
end

local function finding(found, names)
  local words = { symptom(found), reason(found, names) or nil }
  return { kind = found.kind, hosts = names(found.hosts), status = found.status,
    slow = found.is_slow, round = found.round, far_side = found.far_side and names(found.far_side),
    detail = table.concat(words, "; ", words[1] == "" and 2 or 1) }
end

--- What is at fault, in a few words.
---@param found table One of a summary's findings.
---@return string
function M.culprit(found)
  local hosts = output.names(found.hosts)
  if found.far_side then
    return ("switch or uplink between %s and %s"):format(hosts, output.names(found.far_side))
  end
  return found.kind .. (found.kind == "link" and (" %s - %s"):format(table.unpack(found.hosts))
    or (found.kind == "host" and " " or ": ") .. hosts)
end

--- The whole result as plain data.
---@param verdict rille.Verdict
---@param names rille.Namer
---@return { status: string, findings: table[], healthy: string[], rounds: table[] }
function M.summary(verdict, names)
  local findings, rounds = json.array(), json.array()
  for i, found in ipairs(verdict.findings) do
    findings[i] = finding(found, names)
  end
  for i, round in ipairs(verdict.rounds) do
    rounds[i] = M.round(round, i, names)
  end
  local summary = json.object()
  summary.status, summary.findings = verdict.status, findings
  summary.healthy, summary.rounds = json.array(names(verdict.healthy)), rounds
  return summary
end

--- The findings as a table.
---@param summary table
---@return rille.Column[] columns
---@return table[] rows
function M.findings_table(summary)
  local rows = {}
  for i, found in ipairs(summary.findings) do
    rows[i] = { culprit = M.culprit(found), detail = found.detail,
      status = found.status ~= "OK" and found.status or found.slow and "lags" or nil }
  end
  return { { "culprit", "Finding" }, { "status", "Status" }, { "detail", "" } }, rows
end

--- The tests of pairs, for a heat map.
---@param summary table
---@return rille.MapCell[]
function M.pair_cells(summary)
  local cells = {}
  for _, round in ipairs(summary.rounds) do
    for _, group in ipairs(round.groups) do
      for way = 1, #group.hosts == 2 and 2 or 0 do
        cells[#cells + 1] = { from = group.hosts[way], to = group.hosts[3 - way],
          value = group.busbw, status = group.status }
      end
    end
  end
  return cells
end

--- The result in one line.
---@param summary table
---@param host_count integer
---@return string
function M.headline(summary, host_count)
  local count = #summary.findings
  return ("%s, %s: %d of %d hosts are healthy"):format(summary.status,
    count == 0 and "nothing found" or plural(count, "finding"),
    #summary.healthy, host_count)
end

return M
