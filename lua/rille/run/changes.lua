local Journal = require("rille.storage.journal")
local Schema = require("rille.options.schema")
local Standing = require("rille.run.standing")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local feature_files = require("rille.run.feature")
local fs = require("rille.fs")
local hooks = require("rille.hooks")
local json = require("rille.json")
local option_values = require("rille.options.values")
local plural = require("rille.plural")
local settings = require("rille.options.settings")
local terminal = require("rille.terminal")

--- A line of changes.jsonl.
---@class rille.Change
---@field step integer The first step that it bears on.
---@field action "enable"|"disable"|"reload"|"set"|"undo"|"resume"
---@field name string? The feature or option.
---@field options table<string, any>? The values that it sets. Those of "resume" came as flags.
---@field path string?
---@field source string? The text of the feature or reward.
---@field is_reward boolean? It reloads `run.reward`.
---@field undoes integer? The line of the change that raised.
---@field error string? What it raised.

--- A run's live changes. What is in force always follows from the command line and this list
--- alone, so applying a change, undoing one and resuming are the same operation.
---@class rille.Changes
---@field list rille.Change[]
---@field private command rille.Command
---@field private path string
---@field private journal rille.Journal?
---@field private written integer How many of the list are in the file.
---@field private features table<rille.Change, rille.Feature> The texts in force, loaded.
---@field private texts table<string, string> Lets changes with the same text share it.
---@field private enforced { count: integer, last?: rille.Change, standing: rille.Standing }
local Changes = {}
Changes.__index = Changes

--- Reads the changes that a run made up to `step`. Later ones are dropped with their steps.
---@param command rille.Command
---@param folder string
---@param step integer? Nil starts with none.
---@return rille.Changes
function Changes.read(command, folder, step)
  local path, list, dropped = folder .. "/changes.jsonl", {}, 0
  for line in (step and fs.exists(path) and fs.read(path) or ""):gmatch("([^\n]*)\n") do
    local place = ("%s:%d"):format(path, #list + dropped + 1)
    local change = json.decode(line, place)
    if not json.is_object(change) or math.type(change.step) ~= "integer" or not change.action then
      errors.fail("%s: a change needs a step and an action", place)
    elseif change.step <= step then
      list[#list + 1] = change
    else
      dropped = dropped + 1
    end
  end
  if dropped > 0 then
    terminal.note(("dropped %s that came after the checkpoint")
      :format(plural(dropped, "live change")))
  end
  return setmetatable({ command = command, path = path, list = list, written = 0, features = {},
    texts = {}, enforced = { count = 0, standing = Standing.new() } }, Changes)
end

--- Writes a change for people.
---@param change rille.Change
---@return string
function Changes.describe(change)
  if change.action == "set" then
    return ("set %s to %s"):format(change.name, option_values.show(change.options[change.name]))
  end
  return ("%s %s"):format(change.action, change.name)
end

--- The line numbers of the changes in force, newest first, and the settings left of each. A flag
--- that was changed on resuming beats the live changes before it.
---@return integer[] lines
---@return table<integer, table<string, any>> options
function Changes:in_force()
  local lines, options, is_void = {}, {}, {}
  for line = #self.list, 1, -1 do
    local change = self.list[line]
    if change.action == "undo" then
      is_void[change.undoes] = true
    elseif change.action == "resume" then
      for name in pairs(change.options) do
        is_void[name] = true
      end
    elseif not is_void[line] and not is_void[Schema.key(change.name)] then
      lines[#lines + 1], options[line] = line, {}
      for name, value in pairs(change.options or {}) do
        if not is_void[name] then
          options[line][name] = value
        end
      end
    end
  end
  return lines, options
end

--- What the list comes to. Only a change that takes others back has them all looked at again.
---@private
---@return rille.Standing
function Changes:standing()
  local list, enforced = self.list, self.enforced
  local standing = list[enforced.count] == enforced.last and enforced.standing or nil
  for line = enforced.count + 1, #list do
    local change = list[line]
    standing = standing and change.action ~= "undo" and change.action ~= "resume"
      and standing:after(change, change.options or {}) or nil
  end
  if not standing then
    local lines, options = self:in_force()
    standing = Standing.new()
    for i = #lines, 1, -1 do
      standing = standing:after(list[lines[i]], options[lines[i]])
    end
  end
  return standing
end

--- Notes that the list is in force, and lets go of what only its past needed. A feature's last
--- text but one stays loaded, so that undoing a reload brings back the very same code.
---@private
---@param standing rille.Standing
function Changes:settle(standing)
  local list, texts, features = self.list, self.texts, {}
  for line = self.enforced.count + 1, #list do
    local source = list[line].source
    if source then
      texts[source] = texts[source] or source
      list[line].source = texts[source]
    end
  end
  for _, each in ipairs(standing.features) do
    for _, change in ipairs({ each.newest, each.before }) do
      features[change] = self.features[change]
    end
  end
  self.features = features
  self.enforced = { count = #list, last = list[#list], standing = standing }
end

--- Makes the command what the list says, whole or not at all.
---@param wanted? string A feature that must come out on.
function Changes:enforce(wanted)
  local known, layers, standing = self.command.known, {}, self:standing()
  for _, each in ipairs(standing.features) do
    local change = each.newest
    local feature = self.features[change] or feature_files.load(change.path, change.source)
    self.features[change], feature.is_named = feature, true
    known = feature_files.with(known, feature)
  end
  for i, values in ipairs(standing.layers) do
    layers[i] = settings.table(values)
  end
  self.command:change(known, layers, wanted)
  self:enforce_reward(standing)
  self:settle(standing)
end

--- Gives each file of the run's reward, once it has one, the newest text in force.
---@param standing? rille.Standing
function Changes:enforce_reward(standing)
  local files = hooks.run and hooks.run.reward and hooks.run.reward.files or {}
  standing = standing or self:standing()
  for _, file in ipairs(files) do
    file:use(#files == 1 and standing.reward or standing.rewards[file.path])
  end
end

--- Adds a change and puts it in force, or raises and changes nothing.
---@param change rille.Change
function Changes:add(change)
  self.list[#self.list + 1] = change
  local _ <close> = cleanup(function(problem)
    if problem ~= nil then
      self.list[#self.list] = nil
    end
  end)
  self:enforce(change.action == "enable" and change.name or nil)
end

--- Brings changes.jsonl up to date with the list, on disk.
function Changes:write()
  local lines = {}
  for i = self.written + 1, #self.list do
    lines[#lines + 1] = json.encode(self.list[i])
  end
  if self.journal == nil and (#lines > 0 or fs.exists(self.path)) then
    fs.write(self.path, table.concat(lines, "\n") .. (#lines > 0 and "\n" or ""))
    self.journal = Journal.open(self.path, fs.size(self.path))
  elseif #lines > 0 then
    self.journal:append(lines)
    fs.sync(self.path)
  end
  self.written = #self.list
end

local function recordable(source, path)
  return utf8.len(source) and source
    or errors.fail("%s is not in UTF-8, so its text cannot be recorded", path)
end

--- The change that reloads the run's reward, if `name` stands for that.
local function reward_reload(name, step)
  local reward = hooks.run and hooks.run.reward
  local files = reward and reward.files or {}
  for _, file in ipairs(files) do
    local path = file.path
    if name == "reward" and #files == 1 or fs.absolute(name) == fs.absolute(path) then
      return { step = step, action = "reload", name = "reward", is_reward = true, path = path,
        source = recordable(fs.read(path), path) }
    end
  end
  if reward and name == "reward" then
    errors.usage(#files > 1 and "the reward %s has several files; name the one to reload"
      or "the reward %s is built in, so it has no file to reload", reward.name)
  end
end

local function find(known, name)
  for _, feature in ipairs(known) do
    if feature.name == name then
      return feature
    end
  end
end

--- A feature by name, also one whose file was written after the start.
---@private
function Changes:find_feature(name)
  name = feature_files.normal_name(name)
  local known, names = self.command.plan.known, {}
  local feature = find(known, name) or find(feature_files.discover(), name)
  for i, other in ipairs(known) do
    names[i] = other.name
  end
  return feature
    or errors.usage("there is no feature %s%s", name, require("rille.suggest")(name, names))
end

---@private
function Changes:setting(name, value, step)
  local schema = self.command.plan.schema
  name = Schema.key((name:gsub("^%-%-", "")))
  local given = settings.table({ [name] = value == nil and json.null or value })(schema)[1]
  local option = schema.by_name[name]
  if option.feature and option.feature.key == name then
    return self:request(given.value and "enable" or "disable", name, nil, step)
  elseif not option.live then
    errors.usage("the option %s cannot change in mid-run", name)
  end
  local options = { [name] = given.value == nil and json.null or given.value }
  return { step = step, action = "set", name = name, options = options }
end

--- Turns a request into a change, reading the feature's file now.
---@param action "enable"|"disable"|"reload"|"set"
---@param name string A feature, its file, or an option.
---@param value any The option's value, or for "enable" a table of options.
---@param step integer
---@return rille.Change
function Changes:request(action, name, value, step)
  if type(name) ~= "string" then
    errors.usage("%s needs a name in quotes, not a %s value", action, type(name))
  elseif action == "set" then
    return self:setting(name, value, step)
  elseif value ~= nil and type(value) ~= "table" then
    errors.usage("enable takes a feature's options as a table, not as a %s", type(value))
  end
  local of_reward = action == "reload" and reward_reload(name, step)
  if of_reward then
    return of_reward
  end
  local known = not name:find("%.lua$") and self:find_feature(name) or nil
  local feature = action == "disable" and known or feature_files.load(known and known.path or name)
  local plan = self.command.plan
  if known and not known.problem and known.name ~= feature.name then
    errors.usage("%s now declares %s, not %s", feature.path, feature.name, known.name)
  elseif action ~= "enable" and not find(plan.on, feature.name) then
    errors.usage("the feature %s is not on", feature.name)
  elseif action == "disable" then
    return { step = step, action = action, name = feature.name,
      options = { [feature.key] = false } }
  end
  local change = { step = step, action = action, name = feature.name, path = feature.path,
    source = recordable(feature.source, feature.path),
    options = action == "enable" and { [feature.key] = true } or nil }
  for _, key in ipairs(json.keys(value or {})) do
    local option = plan.schema.by_name[key]
    if option and not option.live then
      errors.usage("the option %s cannot change in mid-run", key)
    end
    change.options[key] = value[key]
  end
  self.features[change] = feature
  return change
end

--- The line of the change to blame for a failure in `step`: the newest that brought in the file
--- that raised, or else the newest that has not yet been through a step.
---@param failure rille.Explained
---@param step integer
---@return integer?
function Changes:blame(failure, step)
  local untried = nil
  for _, line in ipairs((self:in_force())) do
    local change = self.list[line]
    local option = self.command.plan.schema.by_name[Schema.key(change.name)]
    if failure.file and option and option.feature and option.feature.path == failure.file
      or change.is_reward and failure.message:find(change.path .. ":", 1, true) then
      return line
    end
    untried = untried or change.step >= step and line or nil
  end
  return untried
end

--- Tells the user which changes a resumed run has kept.
function Changes:announce()
  local lines, seen = self:in_force(), {}
  for _, line in ipairs(lines) do
    local change = self.list[line]
    if not seen[change.name] then
      local is_stale = change.source
        and not (fs.exists(change.path) and fs.read(change.path) == change.source)
      terminal.note(("keeping the live change at step %d: %s%s"):format(change.step,
        Changes.describe(change), is_stale and (", as %s was then"):format(change.path) or ""))
    end
    seen[change.name] = true
  end
end

return Changes
