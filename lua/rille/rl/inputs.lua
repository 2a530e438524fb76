local tables = require("rille.tables")

--- What a script that scores samples takes: all of `rille.inputs`, and a reward.
return tables.merged(require("rille.inputs"), {
  reward = require("rille.rewards").for_command,
  reward_options = require("rille.rewards.options").group,
})
