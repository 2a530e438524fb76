--- Says which option to lower, and which features would help, when a device runs out of memory.
---@class rille.memory_advice
local M = {}

local ADVICE = {
  weights = "a trained weight takes 16 bytes with its gradient and moments, so train an adapter "
    .. "(--lora, with a low --lora-rank) or a smaller --model",
  sampling = "lower --cache-mb, --max-batch or --prefill-tokens",
  passes = "lower --micro-batch-tokens",
}

local activity

--- Names the work under way, until the result is closed.
---@param name "weights"|"sampling"|"passes"
---@return table
function M.during(name)
  local outer = activity
  activity = name
  return require("rille.cleanup")(function() activity = outer end)
end

--- The plan of the run under way, if there is one.
---@return rille.Plan?
local function current_plan()
  local run = require("rille.hooks").run
  return run and run.command and run.command.plan
end

--- Tells whether the run has a feature on that gives up speed for memory.
---@param plan? rille.Plan By default, that of the run under way.
---@return boolean
function M.is_memory_spared(plan)
  for _, feature in ipairs((plan or current_plan() or {}).on or {}) do
    if feature.saves_memory then
      return true
    end
  end
  return false
end

local function has(list, value)
  return require("rille.tables").contains(list or {}, value)
end

--- The flags of the features that save memory in the work under way, and that the run could add.
---@return string[]
local function helpful_flags()
  local plan, flags = current_plan(), {}
  for _, feature in ipairs(plan and plan.known or {}) do
    ---@cast plan -nil
    local fits = has(feature.saves_memory, activity) and plan.why_off[feature.name]
      and plan:offers(feature)
    for _, other in ipairs(plan.on) do
      fits = fits and not (has(feature.conflicts, other.name) or has(other.conflicts, feature.name))
    end
    for _, name in ipairs(feature.requires or {}) do
      fits = fits and not plan.why_off[name]
    end
    flags[#flags + 1] = fits and "--" .. feature.name or nil
  end
  return flags
end

--- Adds the advice to an error's message, if that is about memory. Call before the stack unwinds.
---@param message string
---@return string
function M.add_to(message)
  if not (activity and message:find(" is out of memory: .* MiB in use$")) then
    return message
  end
  local flags = table.concat(helpful_flags(), ", ")
  return ("%s; %s%s"):format(message, ADVICE[activity],
    flags ~= "" and "; or trade time for memory with " .. flags or "")
end

return M
