local expression_parser = require("rille.text.jinja.expression_parser")
local lexer = require("rille.text.jinja.lexer")
local limits = require("rille.text.jinja.limits")

--- Parses a template's statements.
---@class rille.text.jinja.parser
local M = {}

--- By name, what parses the rest of a tag and its body, up to the last `%}`.
---@type table<string, fun(parser: rille.jinja.Parser, node: rille.jinja.Node)>
local TAGS = {}

--- Parses statements up to one of the named tags, or to the end if none is named.
---@param parser rille.jinja.Parser
---@param ... string
---@return rille.jinja.Node[] statements
---@return string? closing The name of the tag that ended them.
local function parse_statements(parser, ...)
  local statements, opened_on = {}, limits.line
  while parser:peek().kind ~= "end" do
    local node
    if parser:peek().kind == "text" then
      local text = parser:take()
      node = parser:node("output", { value = parser:node("constant", { value = text }) })
    elseif parser:take() == "{{" then
      node = parser:node("output", { value = parser:expressions() })
      parser:expect("}}")
    else
      local closing = parser:accept(...)
      if closing then
        return statements, closing
      end
      node = parser:node(parser:name(), {})
      if not TAGS[node.kind] then
        limits.fail("the tag '%s' is not supported here", node.kind)
      end
      limits.enter()
      TAGS[node.kind](parser, node)
      limits.leave(nil)
      parser:expect("%}")
    end
    statements[#statements + 1] = node
  end
  if ... then
    limits.line = opened_on
    limits.fail("this block has no '%s'", (...))
  end
  return statements
end

---@param parser rille.jinja.Parser
---@param ... string
---@return rille.jinja.Node[] statements
---@return string? closing
local function parse_body(parser, ...)
  parser:expect("%}")
  return parse_statements(parser, ...)
end

--- A body whose text is a value. Loop controls cannot leave it.
---@param parser rille.jinja.Parser
---@param closing string
---@return rille.jinja.Node[]
local function parse_captured_body(parser, closing)
  local was_in_loop = parser.is_in_loop
  parser.is_in_loop = false
  local body = parse_body(parser, closing)
  parser.is_in_loop = was_in_loop
  return body
end

--- What is assigned to: a name, or a list of targets to unpack into.
---@param parser rille.jinja.Parser
---@return string|table
local function parse_target(parser)
  limits.enter()
  local targets = {}
  repeat
    if parser:accept("(") then
      targets[#targets + 1] = parse_target(parser)
      parser:expect(")")
    else
      targets[#targets + 1] = parser:name()
    end
  until not parser:accept(",")
  return limits.leave(#targets == 1 and targets[1] or targets)
end

TAGS["if"] = function(parser, node)
  local closing = "elif"
  while closing == "elif" do
    local branch = { condition = parser:logic() }
    branch.body, closing = parse_body(parser, "endif", "elif", "else") --[[@as string]]
    node[#node + 1] = branch
  end
  node.otherwise = closing == "else" and parse_body(parser, "endif") or {}
end

TAGS["for"] = function(parser, node)
  node.target = parse_target(parser)
  parser:expect("in")
  node.items = parser:logic()
  node.condition = parser:accept("if") and parser:expression()
  local was_in_loop = parser.is_in_loop
  parser.is_in_loop = true
  local body, closing = parse_body(parser, "endfor", "else")
  parser.is_in_loop = was_in_loop
  node.body, node.otherwise = body, closing == "else" and parse_body(parser, "endfor") or {}
end

TAGS["break"] = function(parser, node)
  if not parser.is_in_loop then
    limits.fail("'%s' is not directly inside a loop", node.kind)
  end
end

TAGS.continue = TAGS["break"]

function TAGS.set(parser, node)
  if parser:sees(".", 1) then
    node.namespace = parser:primary()
    parser:expect(".")
  end
  node.target = node.namespace and parser:name() or parse_target(parser)
  if parser:accept("=") then
    node.value = parser:expressions()
  else
    local block = parser:node("block", {})
    node.value = parser:filters(block)
    block.body = parse_captured_body(parser, "endset")
  end
end

function TAGS.filter(parser, node)
  local block = parser:node("block", {})
  node.kind, node.value = "output", parser:filters(parser:filter(block))
  block.body = parse_captured_body(parser, "endfilter")
end

-- This marks the assistant's text for transformers' loss masks, and changes no byte.
function TAGS.generation(parser, node)
  local body = parse_captured_body(parser, "endgeneration")
  node.kind, node.value = "output", parser:node("block", { body = body })
end

function TAGS.macro(parser, node)
  node.name, node.parameters, node.defaults = parser:name(), {}, {}
  parser:expect("(")
  parser:each_item(")", function()
    local position = #node.parameters + 1
    node.parameters[position] = parser:name()
    node.defaults[position] = parser:accept("=") and parser:expression()
  end)
  node.body = parse_captured_body(parser, "endmacro")
end

--- The statements of a template.
---@param source string Valid UTF-8.
---@return rille.jinja.Node[]
function M.parse(source)
  return (parse_statements(expression_parser.new(lexer.tokenize(source))))
end

return M
