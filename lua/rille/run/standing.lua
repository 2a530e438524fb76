local tables = require("rille.tables")

--- What some live changes come to, without what later ones have made moot. Its size follows from
--- the options and files that they name, however many they are. It is never changed in place.
---@class rille.Standing
---@field layers table<string, any>[] Values of options, the oldest first.
---@field features { newest: rille.Change, before?: rille.Change }[] That gave each its text.
---@field rewards table<string, rille.Change> The newest reload of each of the reward's files.
---@field reward? rille.Change The newest of those.
local Standing = {}
Standing.__index = Standing

--- That of no change.
---@return rille.Standing
function Standing.new()
  return setmetatable({ layers = {}, features = {}, rewards = {} }, Standing)
end

--- Merges each layer that decides nothing any more into the next. It is not dropped, since a plan
--- asks how all options stood when one of them got its value.
local function compacted(layers)
  local is_set_later, decides, kept, carried = {}, {}, {}, nil
  for i = #layers, 1, -1 do
    for name in pairs(layers[i]) do
      decides[i], is_set_later[name] = decides[i] or not is_set_later[name], true
    end
  end
  for i, layer in ipairs(layers) do
    carried = carried and tables.merged(carried, layer) or layer
    if decides[i] then
      kept[#kept + 1], carried = carried, nil
    end
  end
  return kept
end

local function with_text(features, change)
  local list, place = tables.append({}, features), #features + 1 ---@type table[], integer
  for i, each in ipairs(features) do
    place = each.newest.name == change.name and i or place
  end
  list[place] = { newest = change, before = list[place] and list[place].newest }
  return list
end

--- How things stand after one more change.
---@param change rille.Change Neither "undo" nor "resume".
---@param options table<string, any> Those of its values that are in force.
---@return rille.Standing
function Standing:after(change, options)
  local next_one = setmetatable(tables.merged(self), Standing)
  next_one.layers = compacted(tables.append(tables.append({}, self.layers), { options }))
  if change.is_reward then
    next_one.reward = change
    next_one.rewards = tables.merged(self.rewards, { [change.path] = change })
  elseif change.source then
    next_one.features = with_text(self.features, change)
  end
  return next_one
end

return Standing
