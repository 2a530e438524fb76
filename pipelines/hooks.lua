-- Lists the hooks, with their documentation and patches
local listing = require("rille.options.listing")

local options = rille.command({
  name = "hooks",
  summary = "Lists the hooks, with their documentation and patches. It takes the features' flags.",
  hooks = rille.json.keys(rille.hooks.families),
  options = { { { name = "part", positional = true, help = "Only hooks whose names hold this" } } },
})
print(listing.hooks(options.part))
