local Parts = require("rille.planner.parts")
local Schema = require("rille.options.schema")
local settings = require("rille.options.settings")

--- Which further flags would make a run fit. It knows the features only by their `costs`.
---@class rille.planner.advice
local M = {}

---@alias rille.PartsOf fun(plan: rille.Plan): rille.Parts

---@class rille.Remedy
---@field flag string
---@field key string The option that it sets.
---@field costs rille.Costs

--- Options that cost only time when they are lowered, and the least that is worth trying.
local BUDGETS = { { "micro_batch_tokens", 128 }, { "cache_mb", 128 } }

---@return rille.Remedy[]
local function remedies_for(plan)
  local list = {}
  for _, feature in ipairs(plan.known) do
    local switch = plan.schema.by_name[feature.key]
    if feature.costs and switch.feature == feature and not switch.is_hidden then
      local flag = Schema.flag((plan.why_off[feature.name] and "" or "no_") .. feature.key)
      local is_wanted = plan.values[feature.key] and not plan.why_off[feature.name]
      list[#list + 1] = not is_wanted and { flag = flag, key = feature.key, costs = feature.costs }
        or nil
    end
  end
  for _, budget in ipairs(BUDGETS) do
    local value = math.floor(plan.values[budget[1]] or 0) // 2
    while value >= budget[2] do
      list[#list + 1] = { flag = ("%s %d"):format(Schema.flag(budget[1]), value), key = budget[1],
        costs = {} }
      value = value // 2
    end
  end
  return list
end

local function flags_of(remedies)
  local flags = {}
  for i, remedy in ipairs(remedies) do
    flags[i] = remedy.flag
  end
  return table.concat(flags, " ")
end

--- The parts with further flags; nil if they do not go together.
local function parts_with(plan, remedies, measure)
  local words, layers = {}, { table.unpack(plan.command.layers) }
  for word in flags_of(remedies):gmatch("%S+") do
    words[#words + 1] = word
  end
  layers[#layers + 1] = settings.flags(words)
  local other = setmetatable({ warnings = {} }, { __index = plan }) -- the same schema
  local is_allowed = pcall(function()
    other:choose(layers)
    other:validate()
  end)
  return is_allowed and measure(other) or nil
end

--- Counts every phase, since a remedy for one does not lower the peak while another is as full.
local function excess(parts, capacity)
  local sum = 0
  for _, phase in ipairs(Parts.PHASES) do
    sum = sum + math.max(0, parts and parts:total(phase) - capacity or math.huge)
  end
  return sum
end

local function without(remedies, key)
  local others = {}
  for _, remedy in ipairs(remedies) do
    others[#others + 1] = remedy.key ~= key and remedy or nil
  end
  return others
end

--- Each flag that lowers the peak by a twentieth or more, with the peak, the lowest first.
---@param plan rille.Plan
---@param measure rille.PartsOf
---@return { flag: string, peak: number, changes_results: boolean? }[]
function M.singly(plan, measure)
  local list, peak, is_listed = {}, measure(plan):peak(), {}
  for _, remedy in ipairs(remedies_for(plan)) do
    local parts = not is_listed[remedy.key] and parts_with(plan, { remedy }, measure)
    if parts and parts:peak() <= 0.95 * peak then
      list[#list + 1], is_listed[remedy.key] = { flag = remedy.flag, peak = parts:peak(),
        changes_results = remedy.costs.changes_results }, true
    end
  end
  table.sort(list, function(a, b)
    return a.peak < b.peak or a.peak == b.peak and a.flag < b.flag
  end)
  return list
end

--- Adds whichever remedy helps most, until the run fits or none helps.
local function add_best(chosen, offered, excess_with)
  local least = excess_with(chosen)
  while least > 0 do
    local best
    for _, remedy in ipairs(offered) do
      local tried = without(chosen, remedy.key)
      tried[#tried + 1] = remedy
      local over = excess_with(tried)
      if over < least then
        best, least = tried, over
      end
    end
    if not best then
      break
    end
    chosen = best
  end
  return chosen
end

--- A few flags that change no result and make the run fit, or else come nearest to it.
---@param plan rille.Plan
---@param capacity number
---@param measure rille.PartsOf
---@return string flags
---@return number peak With them.
function M.to_fit(plan, capacity, measure)
  local function excess_with(remedies)
    return excess(parts_with(plan, remedies, measure), capacity)
  end
  local usual, all = {}, {}
  for _, remedy in ipairs(remedies_for(plan)) do
    all[#all + 1] = not remedy.costs.changes_results and remedy or nil
    usual[#usual + 1] = not (remedy.costs.changes_results or remedy.costs.is_last_resort) and remedy
      or nil
  end
  local chosen = add_best(add_best({}, usual, excess_with), all, excess_with)
  for _, remedy in ipairs(chosen) do
    local fewer = without(chosen, remedy.key)
    chosen = excess_with(fewer) <= excess_with(chosen) and fewer or chosen
  end
  return flags_of(chosen), (parts_with(plan, chosen, measure) or measure(plan)):peak()
end

--- `to_fit` in words.
---@param plan rille.Plan
---@param capacity number
---@param measure rille.PartsOf
---@return string
function M.sentence(plan, capacity, measure)
  local flags, peak = M.to_fit(plan, capacity, measure)
  local size = require("rille.observe.machine").size(peak)
  if peak <= capacity then
    return ("It would fit, in %s, with %s"):format(size, flags)
  end
  return ("No flags make it fit as it is%s"):format(
    flags ~= "" and (": the least is %s, with %s"):format(size, flags) or "")
end

return M
