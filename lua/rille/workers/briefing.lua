local Schema = require("rille.options.schema")
local fs = require("rille.fs")
local is_shipped = require("rille.run.feature").is_shipped
local json = require("rille.json")
local settings = require("rille.options.settings")
local sources = require("rille.workers.sources")
local tables = require("rille.tables")

--- What a run tells its workers: once how it was started, and with each order how it stands.
---@class rille.workers.briefing
local M = {}

---@class rille.workers.Briefing
---@field version string Of rille.
---@field roles table<string, boolean> Those that are separate.
---@field pipeline string
---@field script? rille.workers.Source If that is no command of rille.
---@field options table<string, any>
---@field features rille.workers.Source[] The users' own that are on.
---@field reward? { name: string, files: rille.workers.Source[] }
---@field origin table
---@field folder string
---@field working_folder string
---@field timeout number

---@class rille.workers.Context
---@field step integer
---@field rounds? integer
---@field changes integer How many live changes hold. `changes_since` gives them.
---@field states table<string, any> Of the light tracked objects.
---@field sampling rille.GenerateOptions As a wrapper may have set them for this call.

--- Options of the launch that hold for its workers too, as do those of their features.
local OF_ALL_PROCESSES = { offline = true, blocking_launches = true }

---@param feature? rille.Feature
local function stays_with_run(feature)
  return feature ~= nil and feature.on_workers == false
end

--- The options and features that a command began with, before any live change.
---@param command rille.Command
---@return { options: table<string, any>, features: rille.Feature[] }
function M.launch_of(command)
  local plan, launch = command.plan, { options = {}, features = {} }
  for name, given in pairs(plan.given) do
    local option = plan.schema.by_name[name]
    local feature = option.feature
    local is_idle = feature and plan.why_off[feature.name] and feature.key ~= name
    local is_ours_alone = option.per_launch and not (feature or OF_ALL_PROCESSES[name])
    if not (is_ours_alone or is_idle or stays_with_run(feature)) then
      launch.options[name] = given.value
    end
  end
  for _, feature in ipairs(plan.on) do
    launch.features[#launch.features + 1] = (feature.is_named or not is_shipped(feature.path))
      and not stays_with_run(feature) and feature or nil
  end
  launch.options.out, launch.options.feature = nil, nil
  return launch
end

--- What a worker needs in order to start.
---@param run rille.Run Its model and reward are loaded.
---@param launch table From `launch_of`.
---@param workers rille.workers.Settings
---@return rille.workers.Briefing
function M.of(run, launch, workers)
  local pipeline, reward = run.command.pipeline, run.reward
  local is_script = not fs.exists(require("rille.run.pipelines").path(pipeline))
  local briefing = {
    version = require("rille").version, roles = workers.roles, pipeline = pipeline, features = {},
    script = is_script and sources.offer(run.folder, pipeline, fs.read(pipeline)) or nil,
    options = launch.options, origin = run.origin:state(), timeout = workers.timeout,
    folder = fs.absolute(run.folder), working_folder = fs.absolute("."),
    reward = reward and { name = reward.name, files = {} },
  }
  for i, feature in ipairs(launch.features) do
    briefing.features[i] = sources.offer(run.folder, feature.path, feature.source)
  end
  for i, file in ipairs(reward and reward.files or {}) do
    briefing.reward.files[i] = sources.offer(run.folder, file.path, file.script.source)
  end
  return briefing
end

--- The layer of settings with which a worker opens its own run.
---@param briefing rille.workers.Briefing
---@param own table<string, any> Further values.
---@return rille.Layer
function M.layer(briefing, own)
  own.feature = {}
  for i, source in ipairs(briefing.features) do
    own.feature[i] = select(2, sources.find(briefing.folder, source))
  end
  return function(schema)
    local values = {}
    for _, given in ipairs({ briefing.options, own }) do
      for name, value in pairs(given) do
        if schema.by_name[name] then -- a first look knows no feature's
          values[name] = value
        end
      end
    end
    return settings.table(values)(schema)
  end
end

--- A change for workers. One that is not for them keeps its line, since an undoing names lines.
local function told_change(run, change)
  local option = change.name and run.command.plan.schema.by_name[Schema.key(change.name)]
  if change.action ~= "undo" and not change.is_reward and stays_with_run(option and option.feature)
  then
    return { step = change.step, action = "resume", options = {} }
  end
  local told = tables.merged(change)
  told.source = change.source and sources.offer(run.folder, change.path, change.source)
  return told
end

--- On rank 0, puts the live changes after the first `told` into the briefing's topic, as a column
--- of their own. So each travels once, and a worker that joins late finds them all.
---@param run rille.Run
---@param topic rille.dock.Topic
---@param told integer
function M.tell_changes(run, topic, told)
  local changes, column = {}, "changes after " .. told
  for line = told + 1, #run.changes.list do
    changes[line - told] = told_change(run, run.changes.list[line])
  end
  if changes[1] then
    topic:extend({ columns = { column } })
    topic:put({ [column] = { changes } }, { 1 })
  end
end

--- On a worker, the live changes of a context that come after the first `heard`.
---@param topic rille.dock.Topic
---@param context rille.workers.Context
---@param heard integer
---@return table[] changes With a `rille.workers.Source` in place of each text.
function M.changes_since(topic, context, heard)
  local changes = {}
  while heard + #changes < context.changes do
    local column = "changes after " .. heard + #changes
    local batch = topic:get_rows(nil, { column }, { 1 }, 0)
    require("rille.tables").append(changes, batch.data[column][1])
  end
  return changes
end

--- How a run stands now.
---@param run rille.Run
---@return rille.workers.Context
function M.context(run)
  local context = { step = run.step, rounds = run.rounds, changes = #run.changes.list,
    states = {}, sampling = require("rille.engine.options").from(run.options) }
  for name, object in pairs(run.state.tracked.light) do
    context.states[name] = object:state()
  end
  local all = context.states.features
  context.states.features = {}
  for _, feature in ipairs(run.command.plan.on) do
    context.states.features[feature.name] = not stays_with_run(feature) and all[feature.name] or nil
  end
  return context
end

--- On a worker, adds live changes to its run's list.
---@param run rille.Run
---@param changes table[] From `changes_since`.
---@param folder string The real run's.
function M.note_changes(run, changes, folder)
  for _, told in ipairs(changes) do
    local offered = told.source --[[@as any]]
    told.source = offered and sources.find(folder, offered)
    table.insert(run.changes.list, told)
  end
end

--- On a worker, takes the run's light objects. Its random draws follow from the task alone.
---@param run rille.Run
---@param context rille.workers.Context
---@param ... integer|string Name the task.
function M.take_states(run, context, ...)
  local light = run.state.tracked.light
  for _, name in ipairs(json.keys(context.states)) do
    if light[name] then
      light[name]:load_state(context.states[name], run.options)
    end
  end
  for _, stream in ipairs({ run.random, require("rille.random").default }) do
    stream:load_state(stream:fork(...):state())
  end
  math.randomseed(run.random:bits())
end

return M
