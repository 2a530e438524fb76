local machine = require("rille.observe.machine")

--- Works out what a trainer will need, from its options and its models' configs alone.
---@class rille.planner
local M = {}

--- How a feature changes what a run needs. Each function also gets the options, last.
---@class rille.Costs
---@field work? fun(work: rille.Work, config: table) Changes its counts, before all else.
---@field layer? fun(kept: table<string, number>, place: integer, config: table) Changes what the
--- rank's layer `place` keeps. `kept.together` is how many such layers exist whole at once.
---@field memory? fun(parts: rille.Parts, work: rille.Work, config: table)
---@field traffic? fun(send: rille.Send, work: rille.Work, config: table) Once for a step.
---@field sweep? fun(send: rille.Send, sweep: rille.Sweep, config: table) For each kind of pass.
---@field changes_results? boolean It is offered as a choice, but never as the way to fit.
---@field is_last_resort? boolean It is offered only if the others are not enough.

--- Notes some calls, and the bytes that the rank sends in all of them.
---@alias rille.Send fun(account: string, calls: number, bytes: number)

---@class rille.Estimate
---@field work rille.Work
---@field parts rille.Parts
---@field traffic rille.Traffic[]

---@type rille.OptionGroup
M.options = {
  title = "Memory",
  { name = "memory", type = "size", per_launch = true,
    help = "What one rank may use, such as 16GiB; by default, what its device has" },
}

--- The prompts' length where nothing says.
M.USUAL_PROMPT = 256

--- What one rank needs under a plan of options.
---@param plan rille.Plan
---@param rank integer
---@param lengths { prompt_tokens: integer, new_tokens: integer }
---@param known rille.Outlines Filled as it goes.
---@return rille.Estimate
function M.estimate(plan, rank, lengths, known)
  local options, traffic = plan.values, {}
  local function consult(stage, ...)
    local arguments = { ... }
    arguments[#arguments + 1] = options
    for _, feature in ipairs(plan.on) do
      if feature.costs and feature.costs[stage] then
        feature.costs[stage](table.unpack(arguments))
      end
    end
  end
  local work_of = require("rille.planner.work")
  local work = work_of.new(plan, rank, lengths, known)
  work.is_spared = require("rille.memory_advice").is_memory_spared(plan)
  consult("work", work)
  work_of.count_sampling(work)
  local function send(account, calls, bytes)
    traffic[#traffic + 1] = bytes > 0 and { account = account, calls = calls, bytes = bytes } or nil
  end
  consult("traffic", send, work)
  for _, sweep in ipairs(work_of.sweeps(work)) do
    consult("sweep", send, sweep)
  end
  return { work = work, traffic = traffic,
    parts = require("rille.planner.memory").estimate(work, consult) }
end

--- The longest samples that the options allow.
---@param plan rille.Plan
---@return { prompt_tokens: integer, new_tokens: integer }
function M.longest(plan)
  local demand = plan.command.spec.demand(plan.values)
  return { prompt_tokens = demand.longest_prompt or M.USUAL_PROMPT,
    new_tokens = demand.longest_completion }
end

--- The bytes that one rank may use. Nil if its device is not here to be asked.
---@param options table<string, any>
---@param neighbours integer The ranks that share a host's memory.
---@return number?
function M.capacity(options, neighbours)
  if options.memory then
    return options.memory
  elseif options.device == "cpu" then
    local total = machine.memory()
    return total and total / neighbours
  end
  local is_here, facts = pcall(require("rille.device").facts, options.device)
  return is_here and facts.memory > 0 and facts.memory or nil
end

return M
