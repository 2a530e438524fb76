-- Lists the features: on, or off and why
local listing = require("rille.options.listing")

local _, command = rille.command({
  name = "features",
  summary = "Lists the features: on, or off and why. It takes their flags, as a pipeline does.",
  hooks = rille.json.keys(rille.hooks.families),
})
print(listing.features(command.plan))
