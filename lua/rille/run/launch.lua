local Command = require("rille.run.command")
local Folder = require("rille.storage.folder")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local option_values = require("rille.options.values")
local ranks = require("rille.run.ranks")
local settings = require("rille.options.settings")
local terminal = require("rille.terminal")

--- A run's own options, and how they combine with those of a run that is being resumed.
---@class rille.run.launch
local M = {}

---@type rille.OptionGroup
M.options = {
  title = "Run",
  { name = "out", metavar = "FOLDER", help = "The run's folder; by default a fresh runs/NAME-N",
    known_as = { trl = "output_dir", verl = "trainer.default_local_dir" } },
  { name = "steps", type = "integer", default = 100, min = 0, live = true,
    help = "The step at which the run ends",
    known_as = { trl = "max_steps", verl = "trainer.total_training_steps",
      mindspeed = "megatron_training.train_iters" } },
  { name = "seed", type = "integer", default = 42, help = "Decides every random choice",
    known_as = { trl = "seed", verl = "data.seed", mindspeed = "megatron_training.seed" } },
  { name = "save_every", type = "integer", default = 0, min = 0, live = true,
    help = "Saves a checkpoint every N steps; 0 does not",
    known_as = { trl = "save_steps", verl = "trainer.save_freq",
      mindspeed = "megatron_training.save_interval" } },
  { name = "save_interval", type = "duration", default = "15m", min = 0, live = true,
    help = "Also saves once this long has passed since the last checkpoint; 0 does not" },
  { name = "keep", type = "integer", min = 1, live = true,
    help = "Keeps only the newest N checkpoints; by default, the newest 3 and all asked for",
    known_as = { trl = "save_total_limit", verl = "trainer.max_actor_ckpt_to_keep" } },
  { name = "max_time", type = "duration", above = 0, per_launch = true,
    help = "Saves and stops after this long, such as 90s, 30m, 2h or 01:30:00" },
  { name = "resume", type = "boolean", per_launch = true,
    help = "Continues the run in --out from its newest checkpoint, or starts it if there is none",
    known_as = { trl = "resume_from_checkpoint",
      verl = { "trainer.resume_mode", auto = true, disable = false } } },
  { name = "allow_changed_data", type = "boolean", per_launch = true,
    help = "Resumes even though the data has changed" },
  ranks.options[1], ranks.options[2], ranks.options[3],
  { name = "watch", type = "boolean", per_launch = true,
    help = "Reloads the file of a feature or of the reward when it is saved" },
  { name = "attach", type = "boolean", default = true, per_launch = true,
    help = "Lets its owner on this machine use rille attach" },
  { name = "attach_tcp", metavar = "ADDRESS:PORT", per_launch = true,
    help = "Also lets the holders of --attach-keys attach over tcp; port 0 takes a free one" },
  { name = "attach_keys", metavar = "FILE", per_launch = true,
    help = "The public keys that may attach over tcp, one a line" },
}

--- The stored options of the run that is to be resumed, if it has done anything.
local function stored_layer(command, out)
  local has_work, record = Folder.inspect(out)
  if has_work and record and record.pipeline ~= command.name then
    errors.usage("%s holds a run of %s, which %s cannot resume", out, record.pipeline, command.name)
  end
  return has_work and settings.recipe(out .. "/config.yaml").layer or nil
end

--- The options that differ from the stored run's, each of which is reported.
local function differences(command, stored)
  local before, changed = settings.resolve(command.plan.schema, { stored }), json.object()
  for _, option in ipairs(command.plan.schema.list) do
    local name, now = option.name, command.options[option.name]
    if not (option.per_launch or name == "out" or option_values.same(before[name], now)) then
      changed[name] = now == nil and json.null or now
      terminal.note(("%s differs from the stored run: %s then, %s now"):format(name,
        option_values.show(before[name]), option_values.show(now)))
    end
  end
  return changed
end

--- Reads and checks a run's options, and then claims its folder. On resuming, the stored options
--- come between the defaults and the recipe.
---@param spec rille.CommandSpec
---@return rille.Command command
---@return rille.Folder? folder On rank 0.
---@return table<string, any> changed_options
function M.prepare(spec)
  local command = Command.new(spec, M.options)
  local first, given = command:first_look()
  if first.out == "" or first.resume and not first.out and not first.help then
    errors.usage("%s needs the run's folder: --out FOLDER", first.resume and "--resume" or "--out")
  end
  -- A run's own config.yaml names its folder, but running it again must not aim there.
  local is_rerun = command.recipe and first.out and given.out and given.out.rank == 1
    and not first.resume
    and fs.absolute(command.recipe.path) == fs.absolute(first.out .. "/config.yaml")
    and fs.exists(first.out .. "/run.json")
  local stored = first.resume and not first.help and stored_layer(command, first.out)
  if stored then
    table.insert(command.layers, 1, stored)
  end
  ranks.prepare(command, first)
  if ranks.world().rank > 0 then
    return command, nil, {}
  end
  command:explain()
  local out = not is_rerun and command.options.out or nil
  local folder = Folder.claim(out, command.name, first.resume)
  command.options.out = folder.path
  return command, folder, stored and differences(command, stored) or {}
end

return M
