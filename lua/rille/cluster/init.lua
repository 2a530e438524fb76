local Remote = require("rille.cluster.remote")
local errors = require("rille.errors")
local fs = require("rille.fs")
local host_lists = require("rille.ranks.hosts")
local json = require("rille.json")
local output = require("rille.cluster.output")
local process = require("rille.process")
local tables = require("rille.tables")
local tasks = require("rille.cluster.tasks")

--- The hosts that a `rille cluster` command works on, and the way to them.
---@class rille.Cluster
---@field options table<string, any>
---@field hosts rille.Host[] With --user and --port filled in.
---@field listed rille.Host[] As the hostfile has them.
---@field hostfile string? Nil for a Slurm job's hosts.
---@field prefix string Where rille is installed on the hosts.
---@field program string Its path there.
---@field shell string[] The remote shell, with the arguments that all hosts share.
---@field environment table<string, string> For the remote shell.
local Cluster = {}
Cluster.__index = Cluster

--- Stands for the host that the command runs on, which needs no remote shell.
---@type rille.Host
Cluster.HERE = { name = require("rille.host.machine").identity(), slots = 1 }

--- A host that has let us in answers a question about itself within this many seconds.
local ANSWER_SECONDS = 60

---@type rille.OptionGroup
Cluster.list_options = {
  title = "Hosts",
  { name = "hostfile", short = "f", metavar = "FILE",
    help = "The hosts; by default ./hostfile, or else the Slurm job's" },
  { name = "json", type = "boolean", help = "Prints JSON in place of tables" },
  { name = "dry_run", type = "boolean",
    help = "Prints what would be run first; connects to nothing and writes nothing" },
}

local LOGIN_OPTIONS = {
  title = "Log-in",
  { name = "user", metavar = "NAME", help = "For hosts that have none in the hostfile" },
  { name = "port", type = "integer", min = 1, max = 65535, help = "Likewise, ssh's port" },
  { name = "password", metavar = "PW",
    help = "Logs in through sshpass. The variable SSHPASS does the same, and is safer" },
  { name = "ssh", default = "ssh", metavar = "COMMAND",
    help = "The remote shell, with any arguments, such as 'ssh -F FILE'" },
  { name = "connect_timeout", type = "duration", default = 15, min = 1, max = 3600,
    help = "The longest wait for a host's answer to a log-in" },
  { name = "fan_out", type = "integer", default = 128, min = 1,
    help = "The most hosts, or groups of them, that are worked on at once" },
  { name = "prefix", metavar = "FOLDER",
    help = "The hosts have rille as FOLDER/bin/rille; by default, where this one is" },
}

--- Anyone can list a process's arguments, so rille starts again with the password in SSHPASS.
local function hide_password(line)
  local kept, password, i = {}, nil, 1
  while line[i] and line[i] ~= "--" do
    if line[i] == "--password" and line[i + 1] then
      password, i = line[i + 1], i + 1
    elseif line[i]:find("^%-%-password=") then
      password = line[i]:match("=(.*)")
    else
      kept[#kept + 1] = line[i]
    end
    i = i + 1
  end
  if password and line.pipeline then
    local family, name = line.pipeline:match("^(%S+) (%S+)$")
    local again = line.recipe and { process.executable(), "run", line.recipe.path }
      or { process.executable(), family or line.pipeline, name }
    table.move(line, i, #line, #kept + 1, kept)
    process.exec(tables.append(again, kept),
      { environment = { SSHPASS = password } })
  end
end

--- Reads the command line of `rille cluster NAME`, with the options that all of them share.
---@param spec { name: string, summary: string, options: rille.OptionGroup[], check: function? }
---@return table<string, any> options
function Cluster.command(spec)
  hide_password(_G.arg or {})
  local groups = { table.unpack(spec.options) }
  groups[#groups + 1], groups[#groups + 2] = Cluster.list_options, LOGIN_OPTIONS
  return (require("rille").command({ name = "cluster " .. spec.name, summary = spec.summary,
    hooks = {}, options = groups, check = spec.check }))
end

local function is_ssh(program)
  return program:match("[^/]*$") == "ssh"
end

--- Nothing is said of host keys, which the user's configuration decides.
local function shell_of(options, has_password)
  local shell = has_password and { "sshpass", "-e" } or {}
  local first = #shell + 1
  for word in options.ssh:gmatch("%S+") do
    shell[#shell + 1] = word
  end
  if shell[first] == nil then
    errors.usage("--ssh needs a command")
  elseif options.ssh:find("[\"']") then
    errors.usage("--ssh is split at blanks, and takes no quotes; put such settings in a file, "
      .. "and give 'ssh -F FILE'")
  elseif is_ssh(shell[first]) then
    table.move({ "-T", "-o", has_password and "BatchMode=no" or "BatchMode=yes",
      "-o", "ConnectTimeout=" .. math.ceil(options.connect_timeout) }, 1, 5, #shell + 1, shell)
  end
  if has_password and not (options.dry_run or process.find("sshpass")) then
    errors.fail("a password needs the program sshpass; install it, or log in with a key")
  end
  return shell
end

--- Refuses a result that would be written over an input, or over the other result.
local function check_results(options, hostfile)
  local roles = {}
  for _, file in ipairs({ { "the hostfile", hostfile }, { "the template", options.user_template },
    { "--healthy", options.healthy }, { "--report", options.report } }) do
    local path = file[2] and fs.absolute(file[2])
    if path and roles[path] then
      errors.usage("%s and %s are both %s; name another file", roles[path], file[1], file[2])
    elseif path then
      roles[path] = file[1]
    end
  end
end

--- Reads the hosts. Nothing is contacted yet.
---@param options table<string, any> From `Cluster.command`.
---@param hosts? rille.Host[] In place of the hostfile's.
---@return rille.Cluster
function Cluster.open(options, hosts)
  if options.user and not host_lists.is_name(options.user) then
    errors.usage("--user: %q is no user name", options.user)
  elseif options.prefix and not options.prefix:find("^/.") then
    errors.usage("--prefix must be an absolute path below /, not %q", options.prefix)
  end
  local password = options.password or os.getenv("SSHPASS")
  password = password ~= "" and password or nil
  local self = { options = options, environment = { SSHPASS = password }, listed = hosts }
  self.shell, self.hosts = shell_of(options, password ~= nil), hosts or {}
  self.prefix = options.prefix or fs.parent(fs.parent(process.executable()))
  self.program = options.prefix and options.prefix .. "/bin/rille" or process.executable()
  if hosts == nil then
    self.listed, self.hostfile = host_lists.find(options.hostfile)
    for i, host in ipairs(self.listed) do
      self.hosts[i] = setmetatable({ user = host.user or options.user,
        port = host.port or options.port }, { __index = host })
    end
  end
  check_results(options, self.hostfile)
  return setmetatable(self, Cluster)
end

--- The words that come before a command for `host`.
---@param host rille.Host
---@return string[]
function Cluster:shell_to(host)
  if host == Cluster.HERE then
    return {}
  end
  local words = { table.unpack(self.shell) }
  for _, pair in ipairs({ { "-l", host.user }, { "-p", host.port },
    { "-o", host.proxy and "ProxyCommand=" .. host.proxy } }) do
    if pair[2] then
      words[#words + 1], words[#words + 2] = pair[1], tostring(pair[2])
    end
  end
  words[#words + 1] = host.name
  return words
end

--- A host as ssh reaches it through another. Nil for another remote shell, or with a password.
---@param relay rille.Host
---@param host rille.Host
---@return rille.Host?
function Cluster:by_way_of(relay, host)
  local words = self:shell_to(relay)
  local name = table.remove(words):gsub("%%", "%%%%")
  local proxy = ("%s -W '[%%h]:%%p' %s"):format(process.quote(words):gsub("%%", "%%%%"), name)
  return is_ssh(words[1]) and setmetatable({ proxy = proxy }, { __index = host }) or nil
end

--- In a task, starts a program on a host. It ends when this command does, however that happens.
---@param host rille.Host
---@param program (string|number)[]
---@param input? string
---@return rille.RemoteCommand
function Cluster:start(host, program, input)
  -- ssh's own limit ends at the host's first words; the rest of a log-in gets as long again.
  return Remote.start(self:shell_to(host), program, { input = input,
    environment = self.environment, login_seconds = 2 * self.options.connect_timeout })
end

--- In a task, runs a program on a host to its end.
---@param host rille.Host
---@param program (string|number)[]
---@param seconds? number
---@param input? string
---@return rille.RemoteResult
function Cluster:run(host, program, seconds, input)
  local command <close> = self:start(host, program, input)
  return command:finish(seconds)
end

--- The program that calls a function of a module of rille.cluster on a host, with one table. Its
--- last line of output is the result, as JSON.
---@param host rille.Host
---@param name string Such as "network.survey".
---@param request table
---@return string[]
function Cluster:agent(host, name, request)
  local code = ("rille.json.encode(require(%q).%s(rille.json.decode(...)))")
    :format(("rille.cluster." .. name):match("^(.*)%.(.-)$"))
  return { host == Cluster.HERE and process.executable() or self.program, "-e", code,
    json.encode(json.object(request)) }
end

--- What an `agent` gave, or nil and why not.
---@param result rille.RemoteResult
---@return any answer
---@return string? problem
function Cluster:answer_in(result)
  if result.code == 127 then
    return nil, ("%s does not start; run rille cluster bootstrap"):format(self.program)
  elseif result.status ~= "OK" then
    return nil, (assert(result.problem):gsub("^rille: %(command line%):1: ", ""))
  end
  local ok, answer = pcall(json.decode, result.stdout)
  return ok and answer or nil, not ok and "its answer is no JSON; run rille cluster bootstrap"
    or nil
end

--- In a task, asks an `agent`.
---@param host rille.Host
---@param name string
---@param request table Its `seconds`, if any, are what the work itself takes.
---@return any answer
---@return string? problem
function Cluster:ask(host, name, request)
  local seconds = ANSWER_SECONDS + (request.seconds or 0)
  return self:answer_in(self:run(host, self:agent(host, name, request), seconds))
end

--- Runs a task for each host, as `tasks.map` does.
---@generic R
---@param label string
---@param work fun(host: rille.Host, index: integer): R?
---@param show? fun(result: R, host: rille.Host)
---@return R[]
function Cluster:each(label, work, show)
  return tasks.map(self.hosts, self.options.fan_out, label, work, show)
end

--- Under --dry-run, prints how each host would get `program`, and ends the command.
---@param program (string|number)[]
function Cluster:end_if_dry(program)
  if self.options.dry_run then
    for _, host in ipairs(self.hosts) do
      local words = self:shell_to(host)
      words[#words + 1] = process.quote(program)
      output.plan(self.options, { host }, host == Cluster.HERE and program or words)
    end
    output.exit(true)
  end
end

return Cluster
