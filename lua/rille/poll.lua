local device = require("rille.device")
local hooks = require("rille.hooks")
local interrupt = require("rille.host.interrupt")

--- A safe point for long work, to be called every few tens of milliseconds. It lets others look at
--- the run, and raises to give up a step that was interrupted. So does the REPL's Ctrl-C, with or
--- without a run.
return function()
  interrupt.check()
  if hooks.run and not device.is_recording then -- or what others compute would be recorded
    hooks.run.driver:poll()
  end
end
