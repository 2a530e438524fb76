--- Finds the tool calls in a reply: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`.
local errors = require("rille.errors")
local json = require("rille.json")

local OPEN, CLOSE = "<tool_call>", "</tool_call>"

---@class rille.ToolCall
---@field name string
---@field arguments table

---@param text string
---@param most integer
---@return rille.ToolCall[] calls The first `most` that are well formed.
return function(text, most)
  local calls, first = {}, text:find(OPEN, 1, true)
  while first and #calls < most do
    local last = text:find(CLOSE, first, true)
    if not last then
      break
    end
    local ok, call = errors.try(json.decode, text:sub(first + #OPEN, last - 1))
    if ok and json.is_object(call) and type(call.name) == "string"
      and json.is_object(call.arguments) then
      calls[#calls + 1] = { name = call.name, arguments = call.arguments }
    end
    first = text:find(OPEN, last, true)
  end
  return calls
end
