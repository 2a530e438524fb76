--- What both ends of an attach share.
---
--- A client sends `version, id, verb, ...`. It gets `id, kind, ...`: any `output, text` and
--- `note, text`, and then `done, ...`; or for a malformed request, `refused, text`. Without an id
--- come `note, text`, `ping` and `ended, reason`.
---@class rille.attach.protocol
local M = { version = "rille-attach-1" }

--- The tickets by which the step under way is interrupted, and nothing is. Tasks' count from 1.
M.STEP_TICKET, M.NO_TICKET = -1, -2

--- The longest string of a request.
M.MOST_BYTES = 16 << 20

--- What follows each verb, and what follows the `done` that answers it, if one does.
---@type table<string, { takes: string[], gives?: string[] }>
M.VERBS = {
  evaluate = { takes = { "code", "seconds", "folder" }, gives = { "ok", "text", "hides_views" } },
  complete = { takes = { "typed" }, gives = { "names" } },
  look = { takes = { "topic" }, gives = { "text", "activity", "seconds" } },
  interrupt = { takes = {}, gives = {} },
  leave = { takes = {}, gives = {} },
  watch = { takes = {} },
  cancel = { takes = {} },
}

--- What is wrong with a request, if anything.
---@param verb? string
---@param arguments string[]
---@return string?
function M.fault_of(verb, arguments)
  local takes, seconds = M.VERBS[verb] and M.VERBS[verb].takes, tonumber(arguments[2] or "") or 0
  if not takes then
    return "it has no verb that the job knows"
  elseif #arguments ~= #takes then
    return ("%s takes %s"):format(verb, takes[1] and table.concat(takes, ", ") or "nothing")
  elseif verb == "evaluate" and not (seconds > 0 and seconds < math.huge) then
    return "evaluate takes a finite number of seconds above 0"
  end
end

return M
