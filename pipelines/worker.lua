-- Joins a live run as one of its separate workers
local options = rille.command({
  name = "worker",
  summary = "Joins a live run as one of its separate workers, until the run ends or Ctrl-C. "
    .. "--ranks divides its model by tensor parallelism.",
  hooks = {},
  on_ranks = true,
  options = { {
    { name = "run", positional = true, required = true,
      help = "The run's folder, or tcp://ADDRESS:PORT" },
    { name = "role", default = "rollout", choices = require("rille.workers.hub").ROLES,
      help = "What it does for the run" },
    { name = "device", metavar = "NAME", help = "Where its model runs; by default, as the run's" },
    { name = "threads", type = "integer", min = 1, max = 1024,
      help = "By default, as many as the processors that this process may use" },
    { name = "quiet", type = "boolean", help = "Keeps its coming and going out of the messages" },
  }, {
    title = "Over tcp",
    { name = "key", metavar = "FILE", help = "Your secret key, from rille attach --new-key" },
    { name = "job_key", metavar = "KEY",
      help = "The public key that the run printed, unless its folder is given" },
  } },
})

require("rille.workers.worker").main(options, { device = options.device, threads = options.threads,
  tensor_parallel = (options.ranks or 1) > 1 and options.ranks or nil })
