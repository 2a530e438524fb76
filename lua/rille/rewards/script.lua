local assign = require("rille.rewards.assign")
local errors = require("rille.errors")
local explain = require("rille.explain")
local fs = require("rille.fs")
local json = require("rille.json")
local plural = require("rille.plural")

--- A reward that a user wrote: loads its file, calls it and checks what it gives.
---@class rille.rewards.Script
---@field source string The text that it came from.
---@field private path string
---@field private action function
---@field private is_batch boolean
local Script = {}
Script.__index = Script

--- Words an error as "path:line: cause", with the innermost line of the script that is running.
---@param path string
---@param problem any
---@return string
local function locate(path, problem)
  local is_worded = type(problem) ~= "table" or getmetatable(problem) ~= nil
  local message = is_worded and tostring(problem) or select(2, pcall(json.encode, problem))
  for level = 2, 200 do
    local frame = debug.getinfo(level, "Sl")
    if frame and frame.source == "@" .. path then
      -- Lua shortens a long path in the position that it puts first.
      local prefix = frame.short_src .. ":"
      local has_position = message:sub(1, #prefix) == prefix
      return has_position and ("%s:%s"):format(path, message:sub(#prefix + 1))
        or ("%s:%d: %s"):format(path, frame.currentline, message)
    end
  end
  return ("%s: %s"):format(path, message)
end

--- Calls a function of the script. An error in it becomes one message.
---@param path string
---@param activity string
---@param action function
---@return any, any
local function call(path, activity, action, ...)
  local ok, first, second = xpcall(action, function(problem)
    local message = locate(path, problem)
    errors.observe(message)
    return message
  end, ...)
  if not ok then
    errors.fail("%s (%s)", first, activity)
  end
  return first, second
end

--- Runs a reward file, which returns `function(sample)` or `{ batch = function(groups) }`.
---@param path string
---@param source? string In place of what the file holds now.
---@return rille.rewards.Script
function Script.load(path, source)
  local ok, chunk = pcall(function()
    source = source or fs.read(path)
    return explain.compile(source, path)
  end)
  if not ok then
    errors.fail("cannot load the reward %s: %s", path, chunk)
  end
  local result = call(path, "while loading the reward", chunk)
  local is_batch = type(result) == "table"
  local action = is_batch and result.batch or result
  if type(action) ~= "function" then
    errors.fail("%s must end with `return function(sample) ... end` or "
      .. "`return { batch = function(groups) ... end }`", path)
  end
  return setmetatable({ path = path, source = source, action = action, is_batch = is_batch },
    Script)
end

--- Fails over something that the script gave.
---@private
---@param group rille.rewards.Group
---@param problem string
function Script:refuse(group, problem)
  local line = debug.getinfo(self.action, "S").linedefined
  errors.fail("%s:%d: %s (while scoring %s)", self.path, line, problem, group.where)
end

---@private
---@param group rille.rewards.Group
---@param sample rille.rewards.Sample
function Script:assign(group, sample, value, parts)
  local problem = assign(sample, value, parts)
  if problem then
    self:refuse(group, problem)
  end
end

--- Tells whether `value` is a table with no keys but 1 to `count`. It may have gaps.
---@param value any
---@param count integer
---@return boolean
local function is_list_within(value, count)
  if type(value) ~= "table" then
    return false
  end
  for key in pairs(value) do
    if math.type(key) ~= "integer" or key < 1 or key > count then
      return false
    end
  end
  return true
end

---@private
---@param groups rille.rewards.Group[]
function Script:score_batch(groups)
  local activity = ("while scoring the batch that starts with %s"):format(groups[1].where)
  local results = call(self.path, activity, self.action, groups)
  local is_assigned = results == nil or results == groups
  for number, group in ipairs(groups) do
    local list = is_list_within(results, #groups) and results[number] --[[@as table]]
    if not is_assigned and not is_list_within(list, #group.samples) then
      self:refuse(group, "batch must set each sample.reward, or return a list of rewards for each "
        .. ("group; it was given %s, and this one has %s"):format(plural(#groups, "group"),
          plural(#group.samples, "sample")))
    end
    for index, sample in ipairs(group.samples) do
      if is_assigned then
        self:assign(group, sample, sample.reward, sample.reward_parts)
      else
        self:assign(group, sample, list[index])
      end
    end
  end
end

--- Sets the reward of every sample.
---@param groups rille.rewards.Group[]
function Script:score(groups)
  if self.is_batch then
    return groups[1] and self:score_batch(groups)
  end
  for _, group in ipairs(groups) do
    local activity = ("while scoring %s"):format(group.where)
    for _, sample in ipairs(group.samples) do
      self:assign(group, sample, call(self.path, activity, self.action, sample))
    end
  end
end

return Script
