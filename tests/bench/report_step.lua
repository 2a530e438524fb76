-- Prints each step's metrics with the process's peak memory, and leaves before the final save.
return rille.feature({
  name = "report-step",
  patch = function(hooks)
    hooks:replace("run.metrics", function(metrics)
      metrics.peak_memory = require("rille.host.system").peak_memory()
      print(rille.json.encode(metrics))
      if metrics.step == hooks.run.options.steps then
        io.stdout:flush()
        os.exit(0)
      end
    end)
  end,
})
