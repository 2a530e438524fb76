local Mesh = require("rille.parallel.mesh")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local meeting = require("rille.ranks.meeting")
local moves = require("rille.ranks.moves")
local tables = require("rille.tables")
local values = require("rille.comm.values")

--- Sampling from a divided model, whose ranks must make the same passes in the same order.
---@class rille.parallel.in_team
local M = {}

--- The last rank's answer, on all of a team. One that takes time is polled there alone.
local function agreed(comm, answer)
  local pending = type(answer) == "table" and answer.poll and answer
  local told = comm:broadcast_value({ is_pending = pending and true, ids = not pending and answer },
    comm.size - 1)
  if not told.is_pending then
    return told.ids or nil
  end
  return { close = pending and pending.close, poll = function()
    local has_come, later = false, nil
    if pending then
      has_come, later = meeting.apart(pending.poll)
    end
    if comm:broadcast_value(has_come or false, comm.size - 1) then
      return true, agreed(comm, later)
    end
    return false
  end }
end

--- Until the result, a `<close>` variable, ends, tools and environments answer on one rank of a
--- team only. They then act once, and no rank hears of an answer sooner than another.
---@param model rille.Model
---@return table
function M.share_turns(model)
  local comm, owner = model.mesh:comm("team"), "a sampling team"
  hooks.apply(owner, function(patcher)
    patcher:wrap("engine.turn", function(inner, sample, turn)
      if turn.model ~= model then
        return inner(sample, turn)
      end
      return agreed(comm, comm.rank == comm.size - 1 and meeting.apart(inner, sample, turn) or nil)
    end, { keeps_tensors = false })
  end)
  return require("rille.cleanup")(function() hooks.undo(owner) end)
end

--- The divided models, by the name of their first weight, which is the same on all ranks.
local models = setmetatable({}, { __mode = "v" })
local outcome

--- Lets one rank have all sample from a model.
---@param model rille.Model
function M.offer(model)
  models[moves.name_of(model:parameters()[1])] = model
end

function meeting.services.generate(text)
  local call, was_attached = values.decode(text), meeting.is_attached
  local model = models[call.model]
  Mesh.mend()
  M.is_serving, meeting.is_attached = true, false
  outcome = table.pack(pcall(model.generate, model, call.prompts, call.options))
  M.is_serving, meeting.is_attached = false, was_attached
  if not outcome[1] then
    meeting.leave_others()
  end
  Mesh.mend()
end

--- Samples for code that runs on this rank alone, with the help of those that wait for it.
---@param model rille.Model
---@param prompts rille.Prompt[]
---@param options rille.GenerateOptions
---@return rille.Group[]
function M.generate_for_one(model, prompts, options)
  local call = { model = moves.name_of(model:parameters()[1]), prompts = prompts,
    options = tables.merged(options) }
  call.options.seed = options.seed or require("rille.random").default:bits()
  if not models[call.model] then
    errors.fail("the other ranks do not know this model, so they cannot sample from it")
  end
  meeting.check_idle("sample from a divided model")
  meeting.ask("generate", values.encode(call))
  return outcome[1] and outcome[2] or error(outcome[2], 0)
end

return M
