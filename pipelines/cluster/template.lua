-- Lists, shows, exports and runs benchmark templates
local Cluster = require("rille.cluster")
local job = require("rille.cluster.job")
local output = require("rille.cluster.output")
local tasks = require("rille.cluster.tasks")
local templates = require("rille.cluster.templates")
local terminal = require("rille.terminal")

local options = Cluster.command({
  name = "template",
  summary = "Lists, shows, exports and runs benchmark templates. By default it shows one.",
  options = { {
    { name = "list", short = "l", type = "boolean", help = "Lists the built-in templates" },
    { name = "template", short = "t", metavar = "NAME", help = "A built-in template" },
    { name = "user_template", short = "u", metavar = "FILE", help = "Your own copy of one" },
    { name = "output", short = "o", type = "boolean",
      help = "Writes the built-in template into this folder, unless the file exists" },
    { name = "fire", type = "boolean", help = "Runs the template on the hosts" },
  }, job.options },
  check = function(given)
    local has_file = given.template or given.user_template
    if given.list == (has_file ~= nil) or given.template and given.user_template then
      return "give one of -l, -t NAME and -u FILE"
    elseif given.output and (given.fire or not given.template) or given.list and given.fire then
      return "-o goes with -t NAME, and --fire with -t NAME or -u FILE; give one of the two"
    end
    for _, option in ipairs(given.fire and {} or job.options) do
      if given[option.name] and (option.type ~= "list" or given[option.name][1]) then
        return ("--%s is for --fire"):format(option.name)
      end
    end
    return job.check(given)
  end,
})

local function list()
  for _, template in ipairs(templates.all) do
    if options.json then
      output.json_row({ { "name" }, { "description" } }, template)
    else
      print(("%s\n    # %s"):format(template.name, template.description))
    end
  end
end

local function export(text)
  local path = options.template .. (options.template:find(".", 1, true) and "" or ".lua")
  if require("rille.host.fs").stat(path, true) then
    rille.errors.fail("%s exists already; move it away, or run it with -u", path)
  elseif not options.dry_run then
    rille.fs.make_folder(rille.fs.parent(path))
    rille.fs.write(path, text)
  end
  print(options.json and rille.json.encode({ path = path }) or path)
end

local function fire(benchmark)
  local cluster, pieces = Cluster.open(options), {}
  if options.dry_run then
    return job.plan(cluster, cluster.hosts, benchmark)
  end
  local program = tasks.map({ benchmark }, 1, "running", function()
    return job.launch(cluster, cluster.hosts, benchmark, options.timeout, function(text)
      if text ~= "" and options.json then
        pieces[#pieces + 1] = text
      elseif text ~= "" then
        terminal.status("")
        io.stdout:write(terminal.plain_lines((text:gsub("\r\n", "\n")))):flush()
      end
    end)
  end)[1]
  local status = program.timed_out and "TIMEOUT" or program.code == 0 and "OK" or "ERROR"
  if options.json then
    local text = table.concat(pieces)
    print(rille.json.encode({ status = status, code = program.code, output = text,
      results = job.read(text).rows }))
  elseif status ~= "OK" then
    terminal.note(("%s: mpirun ended with %d"):format(status, program.code))
  end
  output.exit(status == "OK")
end

if options.list then
  return list()
end
local name = options.template or options.user_template
local text = options.template and templates.text(templates.find(name)) or rille.fs.read(name)
local benchmark = templates.load(text, name)
if options.fire then
  fire(benchmark)
elseif options.output then
  export(text)
else
  io.write(options.json and rille.json.encode(benchmark) .. "\n" or terminal.plain_lines(text))
end
