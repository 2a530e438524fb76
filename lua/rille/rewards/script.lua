local errors = require("rille.errors")
local explain = require("rille.run.explain")
local fs = require("rille.fs")
local json = require("rille.json")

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
---@param format string
function Script:refuse(group, format, ...)
  local line = debug.getinfo(self.action, "S").linedefined
  errors.fail("%s:%d: %s (while scoring %s)", self.path, line, format:format(...), group.where)
end

---@private
---@param group rille.rewards.Group
---@param label string
---@param value any
---@return number?
function Script:checked_number(group, label, value)
  if value == nil or value == json.null then
    return nil
  elseif type(value) == "boolean" then
    return value and 1 or 0
  elseif type(value) == "string" then
    self:refuse(group, "%s is the string %s, not a number", label, json.encode(value:sub(1, 60)))
  elseif type(value) ~= "number" then
    self:refuse(group, "%s is a %s, not a number", label, type(value))
  elseif value - value ~= 0 then
    self:refuse(group, "%s is %s; give nil for a sample that cannot be scored", label,
      value ~= value and "NaN" or "infinite")
  end
  return value
end

---@private
---@param group rille.rewards.Group
---@param given any
---@return table<string, number> parts
---@return number? sum
function Script:checked_parts(group, given)
  if type(given) ~= "table" then
    self:refuse(group, "the reward's second result is a %s, not a table of parts", type(given))
  end
  local parts, sum = {}, nil
  for _, name in ipairs(json.keys(given)) do
    if type(name) ~= "string" then
      self:refuse(group, "the reward is a list; name its parts, as in { correct = 1 }")
    end
    parts[name] = self:checked_number(group, ('the part "%s"'):format(name), given[name])
    sum = parts[name] and (sum or 0) + parts[name] or sum
  end
  return parts, sum
end

--- Sets a sample's reward from a number, a number and parts, or parts that add up to it.
---@private
---@param group rille.rewards.Group
---@param sample rille.rewards.Sample
function Script:assign(group, sample, value, given_parts)
  local parts
  if type(value) == "table" and value ~= json.null and given_parts == nil then
    parts, value = self:checked_parts(group, value)
    value, parts.reward = parts.reward or value, nil
  elseif given_parts ~= nil and not (value == nil and type(given_parts) == "string") then
    parts = self:checked_parts(group, given_parts)
  end
  sample.reward, sample.reward_parts = self:checked_number(group, "the reward", value), parts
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
        .. "group; there are %d groups, and this one has %d samples", #groups, #group.samples)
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
