local evaluator = require("rille.text.jinja.evaluator")
local limits = require("rille.text.jinja.limits")
local parser = require("rille.text.jinja.parser")

--- The part of Jinja that chat templates use, set up as transformers sets it up.
---@class rille.text.jinja
local M = {}

--- Parses a template, and gives the function that renders it.
---@param source string
---@param origin string Names the template in failures, which also give the line.
---@return fun(variables: table<string, any>): string render
function M.compile(source, origin)
  limits.begin(origin)
  if #source > limits.MAX_SOURCE_BYTES then
    limits.fail("the template is longer than %d bytes", limits.MAX_SOURCE_BYTES)
  end
  local _, fault = utf8.len(source)
  if fault then
    limits.line = 1 + select(2, source:sub(1, fault):gsub("\n", ""))
    limits.fail("the template is not valid UTF-8")
  end
  local statements = parser.parse(source)
  return function(variables)
    limits.begin(origin)
    local text = evaluator.render(statements, variables)
    if #text > limits.MAX_OUTPUT_BYTES then
      limits.fail("the template writes more than %d bytes", limits.MAX_OUTPUT_BYTES)
    end
    return text
  end
end

return M
