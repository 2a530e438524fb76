-- For tests of what goes over sockets, without any.
local cleanup = require("rille.cleanup")
local M = {}

-- A socket that receives from its list `inbox`, and gives what is sent to its function `take`. If
-- that returns a cause, the send fails.
function M.socket()
  return {
    inbox = {},
    receive = function(self) return table.remove(self.inbox, 1) end,
    send = function(self, ...)
      local message = table.pack(...)
      for i = 1, message.n do
        message[i] = message[i] .. "" -- a real one takes only strings and numbers
      end
      local cause = self.take(message)
      return not cause or nil, cause
    end,
  }
end

-- Replaces a field until the result, a <close> variable, ends.
function M.replace(holder, key, value)
  local before = holder[key]
  holder[key] = value
  return cleanup(function() holder[key] = before end)
end

return M
