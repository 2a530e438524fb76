local Task = require("rille.tools.task")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local json = require("rille.json")
local terminal = require("rille.terminal")
local tools = require("rille.tools")
local unicode = require("rille.unicode")

--- A command's tools: their schemas, and running the calls of one reply.
---@class rille.tools.Toolbox
---@field schemas table[] As OpenAI's API and chat templates take them.
---@field private by_name table<string, rille.Tool>
---@field private config table<string, any>
---@field private has_warned table<any, boolean> By tool.
local Toolbox = {}
Toolbox.__index = Toolbox

local function schema_of(tool)
  local parameters = next(tool.parameters or {}) and tool.parameters or { type = "object" }
  if next(parameters.properties or {}) == nil then
    parameters.properties = json.object() -- or it would be written as []
  end
  local schema, inner = json.object({ type = "function" }), json.object({ name = tool.name })
  inner.description = tool.description
  inner.parameters, schema["function"] = parameters, inner
  return schema
end

--- Holds some tools.
---@param list rille.Tool[]
---@param config table<string, any>
---@return rille.tools.Toolbox
function Toolbox.new(list, config)
  local self = setmetatable({ schemas = {}, by_name = {}, has_warned = {} }, Toolbox)
  self.config = config
  for i, tool in ipairs(list) do
    self.schemas[i], self.by_name[tool.name] = schema_of(tool), tool
  end
  return self
end

--- Cuts a text that has more than `most` characters, and marks the cut.
---@param text string Valid UTF-8.
---@param most integer
---@param side "left"|"right"|"middle" The end that is kept, or the middle that is not.
---@return string
function Toolbox.truncate(text, most, side)
  local function first(count)
    return text:sub(1, utf8.offset(text, count + 1) - 1)
  end
  local function last(count)
    return count > 0 and text:sub((utf8.offset(text, -count))) or ""
  end
  if utf8.len(text) <= most then
    return text
  end
  return side == "left" and first(most) .. "...(truncated)"
    or side == "right" and "(truncated)..." .. last(most)
    or first(most // 2) .. "...(truncated)..." .. last(most // 2)
end

---@private
function Toolbox:call(call, context)
  local tool = self.by_name[call.name]
    or errors.fail("there is no such tool, only %s", table.concat(json.keys(self.by_name), ", "))
  for _, name in ipairs((tool.parameters or {}).required or {}) do
    if call.arguments[name] == nil then
      errors.fail("the argument %s is missing", name)
    end
  end
  local result = tool.call(call.arguments, context)
  return type(result) == "string" and result
    or result == nil and "" or json.encode(result, { spaced = true })
end

--- Acts on a failed call as `--on-tool-error` says. Gives the result that stands for it, if any.
---@private
---@param problem rille.Explained
function Toolbox:failed(call, problem, sample, where)
  local mode, tool = self.config.on_tool_error, self.by_name[call.name] or "unknown"
  local message = terminal.shorten(terminal.plain(("%s: a call of %s failed: %s")
    :format(where, terminal.shorten(call.name, 60), problem.message)), 600)
  if mode == "fail" then
    errors.fail("%s", message)
  elseif not self.has_warned[tool] then
    self.has_warned[tool] = true
    terminal.warn(message .. " (later ones show only in tool_errors; see --on-tool-error)")
  end
  local cause = problem.cause:gsub("^[^\n]-:%d+: ", "", 1) -- a path would tie samples to a machine
  sample.tool_error = unicode.repair(call.name .. ": " .. cause)
  return mode == "reply" and "Error: " .. cause or nil
end

--- Runs calls side by side, and waits for all. Gives nil if a failure ends the sample.
---@param calls rille.ToolCall[]
---@param shared rille.ToolContext
---@param where string
---@return table[]? messages A result for each call, in their order.
function Toolbox:run(calls, shared, where)
  local tasks, messages, config = {}, {}, self.config
  local _ <close> = cleanup(function()
    for _, task in ipairs(tasks) do
      task:close()
    end
  end)
  for i, call in ipairs(calls) do
    local context = { sample = shared.sample, row = shared.row, env = shared.env,
      random = shared.random:fork(i) }
    tasks[i] = Task.new(function() return self:call(call, context) end)
  end
  tools.wait(function()
    local are_done = true
    for _, task in ipairs(tasks) do
      are_done = task:poll() and are_done
    end
    return are_done
  end)
  for i, task in ipairs(tasks) do
    local text = task.result or self:failed(calls[i], task.problem, shared.sample, where)
    if not text then
      return nil
    end
    text = Toolbox.truncate(unicode.repair(text), config.max_result_chars, config.result_truncation)
    messages[i] = { role = "tool", name = calls[i].name, content = text }
  end
  return messages
end

return Toolbox
