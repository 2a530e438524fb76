--- What both ends of an attach share.
---
--- A client sends `version, id, verb, ...`:
--- `evaluate, code, seconds, folder`; `complete, typed`; `look, topic`; `watch`; `cancel`;
--- `interrupt`; `leave`.
--- It gets `id, kind, ...`: any `output, text` and `note, text`, and then `done, ...`. Without an
--- id come `note, text`, `ping` and `ended, reason`.
---@class rille.attach.protocol
local M = { version = "rille-attach-1" }

--- The tickets by which the step under way is interrupted, and nothing is. Tasks' count from 1.
M.STEP_TICKET, M.NO_TICKET = -1, -2

--- The longest string of a request.
M.MOST_BYTES = 16 << 20

return M
