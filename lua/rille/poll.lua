local hooks = require("rille.hooks")

--- A safe point for long work, to be called every few tens of milliseconds. It lets others look at
--- the run, and raises to give up a step that was interrupted. Without a run it does nothing.
return function()
  if hooks.run then
    require("rille.run").poll()
  end
end
