local errors = require("rille.errors")
local host_lists = require("rille.ranks.hosts")
local json = require("rille.json")
local process = require("rille.process")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- What the cluster commands print: tables for people, or a JSON line a row.
---@class rille.cluster.output
local M = {}

--- A key of the rows, the heading, and for a figure its format.
---@alias rille.Column { [1]: string, [2]: string, [3]: string? }

--- How each status or verdict is shown.
---@type table<string, "good"|"doubtful"|"bad">
M.TONES = { OK = "good", PASS = "good", WARN = "doubtful", SLOW = "doubtful", FAIL = "bad",
  ERROR = "bad", TIMEOUT = "bad", MIXED = "bad", lags = "doubtful" }
local COLOURS = { good = 32, doubtful = 33, bad = 31 }
local has_colour = system.is_terminal(1) and terminal.is_live and not os.getenv("NO_COLOR")

local MOST_NAMES = 8

--- Names some hosts, shortened if they are many.
---@param names string[]
---@return string
function M.names(names)
  if #names <= MOST_NAMES then
    return table.concat(names, " ")
  end
  return ("%s %s ... %s (%d hosts)"):format(names[1], names[2], names[#names], #names)
end

--- The text of a row in a column.
---@param row table
---@param column rille.Column
---@return string
function M.cell(row, column)
  local value = row[column[1]]
  if value == nil then
    return column[3] and "-" or ""
  elseif column[3] == "%.3g" and value >= 1000 then
    return ("%.0f"):format(value)
  end
  return terminal.plain(type(value) == "table" and M.names(value)
    or (column[3] or "%s"):format(value))
end

--- Prints rows under their headings, figures to the right.
---@param columns rille.Column[]
---@param rows table[]
function M.table(columns, rows)
  local lines = {}
  for c, column in ipairs(columns) do
    local cells, width = { [0] = column[2] }, #column[2]
    for r, row in ipairs(rows) do
      cells[r] = M.cell(row, column)
      width = math.max(width, utf8.len(cells[r]))
    end
    for r = 0, #rows do
      local text, colour = cells[r], has_colour and COLOURS[M.TONES[cells[r]]]
      local gap = (" "):rep(width - utf8.len(text))
      text = colour and ("\27[%dm%s\27[0m"):format(colour, text) or text
      lines[r] = (c > 1 and lines[r] .. "  " or "") .. (column[3] and gap .. text or text .. gap)
    end
  end
  for r = 0, #rows do
    print(lines[r]:match("^(.*%S)") or "")
  end
  io.stdout:flush()
end

--- Prints a row as a line of JSON that has the columns' keys, in their order.
---@param columns rille.Column[]
---@param row table
function M.json_row(columns, row)
  local object = json.object()
  for _, column in ipairs(columns) do
    object[column[1]] = row[column[1]] == nil and json.null or row[column[1]]
  end
  print(json.encode(object))
  io.stdout:flush()
end

--- Prints rows as --json says.
---@param options { json: boolean }
---@param columns rille.Column[]
---@param rows table[]
function M.rows(options, columns, rows)
  if not options.json then
    return M.table(columns, rows)
  end
  for _, row in ipairs(rows) do
    M.json_row(columns, row)
  end
end

--- Prints a command that --dry-run holds back.
---@param options { json: boolean }
---@param hosts rille.Host[]
---@param arguments (string|number)[]
---@param facts? table Further fields of the JSON.
function M.plan(options, hosts, arguments, facts)
  if options.json then
    local line = json.object(facts)
    line.hosts, line.command = host_lists.names(hosts), arguments
    print(json.encode(line))
  else
    local heading = #hosts > 1 and ("# %s\n"):format(M.names(host_lists.names(hosts))) or ""
    print(heading .. terminal.plain(process.quote(arguments)))
  end
end

--- Counts the rows by `key`, as in "3 PASS, 1 FAIL".
---@param rows table[]
---@param key string
---@return string text
---@return table<string, integer> counts
function M.tally(rows, key)
  local counts, words = {}, {}
  for _, row in ipairs(rows) do
    counts[row[key]] = (counts[row[key]] or 0) + 1
  end
  for _, word in ipairs({ "OK", "PASS", "SKIP", "WARN", "SLOW", "FAIL", "ERROR", "TIMEOUT" }) do
    words[#words + 1] = counts[word] and counts[word] .. " " .. word
  end
  return table.concat(words, ", "), counts
end

--- Ends the command: with 0 if all is well, or else with 1. What was found is printed already.
---@param is_well boolean
function M.exit(is_well)
  error(errors.new(is_well and 0 or 1, ""))
end

return M
