-- Adds the lines of Lua to the C's LCOV file, and prints the share of lines that ran, by folder.
-- usage: rille tests/coverage/report.lua LCOV_FILE MARKS SCRIPT...
local fs = require("rille.fs")
local process = require("rille.process")

local trace_path, marks_folder = ...
local scripts = { select(3, ...) }

-- The lines that have an instruction, but for two that fire no hook: the one that sets up `...`,
-- and the return that the compiler adds after a function's own.
local function lines_with_code(script)
  local listing = process.run({ "luac5.4", "-l", "-p", script })
  assert(listing.code == 0, listing.stderr)
  local lines, previous = {}, ""
  for line, instruction in listing.stdout:gmatch("\n\t%d+\t%[(%d+)%]\t(%w+)") do
    if instruction ~= "VARARGPREP" and not (instruction .. previous):find("^RETURN%d?RETURN") then
      lines[tonumber(line)] = true
    end
    previous = instruction
  end
  return lines
end

local function record_of(script)
  local marks, has_code = fs.read(marks_folder .. "/" .. script), lines_with_code(script)
  local record = { "SF:" .. fs.absolute(script) }
  for line = 1, #marks - 1 do
    if has_code[line] then
      record[#record + 1] = ("DA:%d,%d"):format(line, marks:byte(line + 1))
    end
  end
  return table.concat(record, "\n") .. "\nend_of_record\n"
end

local records = { fs.read(trace_path) }
for _, script in ipairs(scripts) do
  records[#records + 1] = record_of(script)
end
local trace = table.concat(records)
fs.write(trace_path, trace)

local totals, names = {}, {}
local function count(name, has_run)
  if totals[name] == nil then
    totals[name], names[#names + 1] = { run = 0, all = 0 }, name
  end
  totals[name].run, totals[name].all = totals[name].run + (has_run and 1 or 0), totals[name].all + 1
end

local root = fs.absolute(".")
for path, record in trace:gmatch("SF:([^\n]*)(.-)end_of_record") do
  path = path:sub(#root + 2)
  local folder = path:match("^lua/rille/[^/]+/") or path:match("^[^/]+/[^/]+/") or path:match(".*/")
  for runs in record:gmatch("\nDA:%d+,([^\n,]+)") do
    count(folder, runs ~= "0")
    count(path:find("%.lua$") and "|all Lua" or "|all C and CUDA", runs ~= "0")
  end
end
table.sort(names)
for _, name in ipairs(names) do
  local total = totals[name]
  print(("%-24s %5.1f%%  %5d of %5d lines"):format(
    (name:gsub("^|", "")), 100 * total.run / total.all, total.run, total.all))
end
