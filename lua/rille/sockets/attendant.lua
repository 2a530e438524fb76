local errors = require("rille.errors")
local sockets = require("rille.sockets")
local thread = require("rille.host.thread")

--- A thread with a Lua state of its own, which serves sockets however busy its process is, and the
--- link to it. Its module is called with the address of that link, and must end at "close".
---@class rille.sockets.Attendant
---@field link rille.Socket
---@field private thread? rille.Thread
local Attendant = {}
Attendant.__index = Attendant

local ANSWER_SECONDS, LOOK_SECONDS = 60, 0.125

--- Starts a module in a thread.
---@param module string
---@return rille.sockets.Attendant
function Attendant.start(module)
  local link, address = sockets.open("pair"), sockets.inproc_address()
  assert(link:connect(address))
  local started = thread.start(require("rille.home"), module, address)
  -- Made last, so finalised first: the thread's own finaliser waits for it to end.
  return setmetatable({ link = link, thread = started }, Attendant)
end

--- In the thread, its end of the link.
---@param arguments string[] What its module was called with.
---@return rille.Socket
function Attendant.link_of(arguments)
  local link = sockets.open("pair")
  assert(link:bind(arguments[1]))
  return link
end

--- In the thread, answers with the text that `action(...)` gives, or with what it raises.
---@param link rille.Socket
---@param action fun(...): string?
---@param ... any
function Attendant.reply(link, action, ...)
  local ok, result = pcall(action, ...)
  link:send(ok and "done" or "failed", tostring(result or ""))
end

--- Waits for the thread's next `reply`, and gives or raises it.
---@return string
function Attendant:answer()
  local answer
  for _ = 1, ANSWER_SECONDS / LOOK_SECONDS do
    local has_ended = self.thread:has_ended() -- as it does when it gets no memory
    answer = sockets.await(self.link, LOOK_SECONDS)
    if answer or has_ended then
      break
    end
  end
  answer = answer or { "failed", "the thread that serves the sockets did not start" }
  if answer[1] ~= "done" then
    errors.fail("%s", answer[2])
  end
  return answer[2]
end

--- Ends the thread. It may be called again.
---@param ... string Its last words.
function Attendant:stop(...)
  if self.thread then
    self.link:send("close", ...)
    self.thread:join()
    self.link:close()
    self.thread = nil
  end
end

Attendant.__gc = Attendant.stop

return Attendant
