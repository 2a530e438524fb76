-- Runs a command on every host
local Cluster = require("rille.cluster")
local output = require("rille.cluster.output")
local terminal = require("rille.terminal")

local options = Cluster.command({
  name = "exec",
  summary = "Runs a command, given after --, on every host. One word is a line for the shell, "
    .. "as in 'cd /data && ls'; several are a program and its arguments, which no shell reads.",
  options = { {
    { name = "command", type = "list", positional = true, required = true, help = "What to run" },
    { name = "timeout", type = "duration", above = 0, help = "Ends a command that runs longer" },
  } },
})

local JSON_KEYS = { { "host" }, { "status" }, { "code" }, { "stdout" }, { "stderr" },
  { "truncated" }, { "problem" } }

local cluster = Cluster.open(options)
local program = #options.command == 1 and { "sh", "-c", options.command[1] } or options.command
cluster:end_if_dry(program)

local function show(result, host)
  result.host = host.name
  if options.json then
    return output.json_row(JSON_KEYS, result)
  end
  print(("== %s: %s%s%s"):format(host.name, result.status, result.status == "OK" and ""
    or ", " .. (result.code and "exit " .. result.code or result.problem),
    result.truncated and " (only the first 16 MiB of its output)" or ""))
  for _, stream in ipairs({ "stdout", "stderr" }) do
    local text = terminal.plain_lines((result[stream]:gsub("\r\n", "\n")))
    io[stream]:write(text, (text == "" or text:sub(-1) == "\n") and "" or "\n"):flush()
    result[stream] = nil
  end
end

local tally, counts = output.tally(cluster:each("running", function(host)
  return cluster:run(host, program, options.timeout)
end, show), "status")
terminal.note(tally)
output.exit(counts.OK == #cluster.hosts)
