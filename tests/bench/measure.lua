-- What the benchmark's parts share: the machine's limits, timing, processes and tables.
local device = require("rille.host.device")
local json = require("rille.json")
local now = require("rille.host.system").now
local ops = require("rille.tensor.ops")
local support = require("tests.support")
local M = {}

M.MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

function M.median(values)
  local sorted = table.move(values, 1, #values, 1, {})
  table.sort(sorted)
  return (sorted[(#sorted + 1) // 2] + sorted[#sorted // 2 + 1]) / 2
end

function M.seconds(action, ...)
  local started = now()
  action(...)
  return now() - started
end

-- The median of `action`'s results over some calls.
function M.typical(calls, action)
  local results = {}
  for i = 1, calls do
    results[i] = action(i)
  end
  return M.median(results)
end

-- Floating-point operations a second, with all threads multiplying and adding in registers.
function M.peak(calls)
  return M.typical(calls or 50, function()
    local started = now()
    return device.exercise(5000000) / (now() - started)
  end)
end

-- Bytes a second, with all threads reading far more memory than any cache holds. A matrix-vector
-- product reads several streams at once, which some processors serve faster than one.
function M.bandwidth()
  local _ <close> = rille.scope()
  local memory, x = rille.ones(1 << 17, 1 << 10, { packed = true }), rille.ones(1, 1 << 10)
  local one = M.typical(9, function() return M.seconds(ops.sum_squares, memory) end)
  local several = M.typical(9, function() return M.seconds(ops.linear, x, memory) end)
  return 4 * memory:numel() / math.min(one, several)
end

-- Calls `action`, and measures the peak before and after it. Gives the mean of the two first.
function M.between_peaks(label, action, ...)
  rille.device.empty_cache()
  io.stderr:write(label, " ...\n")
  local before = M.peak()
  local result = action(...)
  local after = M.peak()
  if math.abs(after / before - 1) > 0.1 then
    print(("The peak moved from %.0f to %.0f GFLOP/s during %s."):format(before / 1e9, after / 1e9,
      label))
  end
  return (before + after) / 2, result
end

-- Runs a program, and gives the JSON lines that it prints.
function M.json_lines(words)
  local quoted, messages = {}, support.temp_path()
  for i, word in ipairs(words) do
    quoted[i] = support.quote(word)
  end
  local pipe = assert(io.popen(table.concat(quoted, " ") .. " 2>" .. messages))
  local records = {}
  for line in pipe:lines() do
    records[#records + 1] = json.decode(line, words[2])
  end
  if not pipe:close() then
    rille.errors.fail("%s failed:\n%s", words[2], support.read(messages):sub(-2000))
  end
  return records
end

function M.percent(share)
  return ("%.0f%%"):format(100 * share)
end

function M.times(ratio)
  return ratio and ("%.2f×"):format(ratio)
end

-- Prints a Markdown table. A cell that is false or nil shows as a dash.
function M.print_table(title, head, rows)
  print(("\n### %s\n\n| %s |\n|%s"):format(title, table.concat(head, " | "), ("---|"):rep(#head)))
  for _, row in ipairs(rows) do
    local cells = {}
    for i = 1, #head do
      cells[i] = row[i] or "-"
    end
    print("| " .. table.concat(cells, " | ") .. " |")
  end
  io.stdout:flush()
end

return M
