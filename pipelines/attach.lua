-- Opens a REPL inside a running job, to look at it and change it
local errors = require("rille.errors")

local arguments = { ... }
for i, word in ipairs(arguments) do
  arguments[i] = word == "-e" and "--eval" or word
end

local options = rille.command({
  name = "attach",
  summary = "Opens a REPL inside a running job, to look at it and change it.",
  hooks = {},
  arguments = arguments,
  options = { {
    { name = "run", positional = true, help = "The run's folder, or tcp://ADDRESS:PORT" },
    { name = "eval", type = "list", metavar = "CODE",
      help = "Runs this in place of the REPL; -e for short" },
    { name = "watch", type = "boolean",
      help = "In place of the REPL, reloads a feature or the reward when its file is saved" },
    { name = "timeout", type = "duration", default = require("rille.attach.task").DEFAULT_SECONDS,
      above = 0, help = "Stops code that holds the job for longer" },
  }, {
    title = "Over tcp",
    { name = "key", metavar = "FILE", help = "Your secret key" },
    { name = "job_key", metavar = "KEY",
      help = "The public key that the job printed, unless its folder is given" },
    { name = "new_key", metavar = "FILE",
      help = "Only writes a secret key, and FILE.pub for a job's --attach-keys" },
  } },
})

if (options.run == nil) == (options.new_key == nil) then
  errors.usage("give either the run's folder or --new-key FILE; see rille attach --help")
elseif options.new_key then
  print(require("rille.sockets.keys").create(options.new_key))
else
  error(errors.new(require("rille.attach.client").main(options), ""))
end
