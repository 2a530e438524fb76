local json = require("rille.json")
local limits = require("rille.text.jinja.limits")

--- Parses Jinja's expressions from tokens.
---@class rille.text.jinja.expression_parser
local M = {}

--- A piece of syntax. Its other fields depend on its kind: see the evaluator.
---@class rille.jinja.Node
---@field kind string
---@field line integer
---@field [any] any

---@class rille.jinja.Parser
---@field tokens rille.jinja.Token[]
---@field at integer
---@field is_in_loop? boolean
local Parser = {}
Parser.__index = Parser

local CONSTANTS = { ["true"] = true, ["false"] = false, none = json.null }
CONSTANTS.True, CONSTANTS.False, CONSTANTS.None = true, false, json.null

-- Left-associative operators, loosest first.
local ARITHMETIC = { { "+", "-" }, { "~" }, { "*", "/", "//", "%" }, { "**" } }
local COMPARISONS = { "==", "!=", "<", "<=", ">", ">=", "in" }

--- Makes a parser.
---@param tokens rille.jinja.Token[]
---@return rille.jinja.Parser
function M.new(tokens)
  return setmetatable({ tokens = tokens, at = 1 }, Parser)
end

--- The token in hand, or one further on.
---@param ahead? integer
---@return rille.jinja.Token
function Parser:peek(ahead)
  return self.tokens[math.min(self.at + (ahead or 0), #self.tokens)]
end

--- Moves past the token in hand, and gives its value.
---@return any
function Parser:take()
  local token = self:peek()
  self.at, limits.line = self.at + 1, token.line
  return token.value
end

--- Whether the token in hand, or one further on, is this symbol or word.
---@param word string
---@param ahead? integer
---@return boolean
function Parser:sees(word, ahead)
  local token = self:peek(ahead)
  return token.value == word and (token.kind == "symbol" or token.kind == "name")
end

--- Takes the token in hand if it is one of these symbols or words.
---@param ... string
---@return string?
function Parser:accept(...)
  for i = 1, select("#", ...) do
    if self:sees((select(i, ...))) then
      return self:take()
    end
  end
end

--- Fails at the token in hand.
---@param wanted string
function Parser:refuse(wanted)
  local found = self:peek().kind == "end" and "the %s" or "'%s'"
  limits.fail("expected %s, but found " .. found, wanted, (tostring(self:take()):match("[^\n]*")))
end

--- Takes a symbol or word that must come next.
---@param word string
function Parser:expect(word)
  if not self:accept(word) then
    self:refuse("'" .. word .. "'")
  end
end

--- Takes a name that must come next.
---@return string
function Parser:name()
  if self:peek().kind ~= "name" then
    self:refuse("a name")
  end
  return self:take()
end

--- Makes `fields` a node, on the line of the last token taken.
---@param kind string
---@param fields table
---@return rille.jinja.Node
function Parser:node(kind, fields)
  fields.kind, fields.line = kind, limits.line
  return fields
end

--- Calls `parse_item` for each of the items, apart by commas, before a closing bracket.
---@param closing string
---@param parse_item fun()
function Parser:each_item(closing, parse_item)
  while not self:accept(closing) do
    parse_item()
    if not self:sees(closing) then
      self:expect(",")
    end
  end
end

--- What follows an opening parenthesis: nodes by position, `named` { name, node } pairs, and
--- those that `*` and `**` spread.
---@return table
function Parser:arguments()
  local arguments = { named = {} }
  self:each_item(")", function()
    if self:sees("=", 1) then
      local name = self:name()
      self:take()
      table.insert(arguments.named, { name, self:expression() })
    elseif self:sees("*") or self:sees("**") then
      local stars = self:take()
      if arguments[stars] then
        limits.fail("a call can have only one '%s'", stars)
      end
      arguments[stars] = self:expression()
    elseif arguments.named[1] or arguments["*"] or arguments["**"] then
      self:refuse("a named argument")
    else
      arguments[#arguments + 1] = self:expression()
    end
  end)
  return arguments
end

---@param opening string
---@return rille.jinja.Node
function Parser:bracketed(opening)
  local node = self:node(opening == "{" and "dict" or opening == "[" and "list" or "tuple", {})
  if opening == "(" then
    node = self:sees(")") and node or self:expressions()
    self:expect(")")
    return node
  end
  self:each_item(opening == "{" and "}" or "]", function()
    node[#node + 1] = self:expression()
    if opening == "{" then
      self:expect(":")
      node[#node + 1] = self:expression()
    end
  end)
  return node
end

---@return rille.jinja.Node
function Parser:primary()
  local token = self:peek()
  if token.kind == "string" then
    local parts = {}
    while self:peek().kind == "string" do
      parts[#parts + 1] = self:take()
    end
    return self:node("constant", { value = table.concat(parts) })
  elseif token.kind == "number" then
    return self:node("constant", { value = self:take() })
  elseif token.kind == "name" then
    local constant = CONSTANTS[self:take()]
    return constant == nil and self:node("variable", { name = token.value })
      or self:node("constant", { value = constant })
  elseif not (self:sees("(") or self:sees("[") or self:sees("{")) then
    self:refuse("an expression")
  end
  return self:bracketed(self:take())
end

--- What follows an opening square bracket.
---@param subject rille.jinja.Node
---@return rille.jinja.Node
function Parser:subscript(subject)
  local function bound()
    return not (self:sees(":") or self:sees("]")) and self:expression() or nil
  end
  local node = self:node("item", { subject = subject })
  node.key = not self:sees(":") and self:expression() or nil
  if self:accept(":") then
    node = self:node("slice", { subject = subject, start = node.key, stop = bound() })
    node.step = self:accept(":") and bound()
  end
  self:expect("]")
  return node
end

---@param node rille.jinja.Node
---@return rille.jinja.Node
function Parser:postfixes(node)
  while true do
    if self:accept("(") then
      node = self:node("call", { subject = node, arguments = self:arguments() })
    elseif self:accept("[") then
      node = self:subscript(node)
    elseif not self:accept(".") then
      return node
    elseif self:peek().kind == "number" then
      node = self:node("item", { subject = node, key = self:primary() })
    else
      node = self:node("attribute", { subject = node, name = self:name() })
    end
  end
end

---@param subject rille.jinja.Node
---@return rille.jinja.Node
function Parser:filter(subject)
  local node = self:node("filter", { subject = subject, name = self:name() })
  node.arguments = self:accept("(") and self:arguments() or { named = {} }
  return node
end

--- What follows `is`. One argument needs no parentheses.
---@param subject rille.jinja.Node
---@return rille.jinja.Node
function Parser:test(subject)
  local is_negated = self:accept("not")
  local node = self:node("test", { subject = subject, name = self:name() })
  local kind = self:peek().kind
  local starts_value = kind == "string" or kind == "number" or self:sees("[") or self:sees("{")
    or (kind == "name" and not (self:sees("else") or self:sees("or") or self:sees("and")))
  node.arguments = self:accept("(") and self:arguments()
    or { named = {}, starts_value and self:postfixes(self:primary()) or nil }
  return is_negated and self:node("not", { subject = node }) or node
end

---@return rille.jinja.Node
function Parser:signed()
  limits.enter()
  local sign = self:accept("-", "+")
  local node = sign and self:node("sign", { operator = sign, subject = self:signed() })
  return limits.leave(node or self:postfixes(self:primary()))
end

--- Applies any filters and tests that follow.
---@param node rille.jinja.Node
---@return rille.jinja.Node
function Parser:filters(node)
  while self:sees("|") or self:sees("is") do
    node = self:take() == "|" and self:filter(node) or self:test(node)
  end
  return node
end

---@param level integer
---@return rille.jinja.Node
function Parser:arithmetic(level)
  if level > #ARITHMETIC then
    return self:filters(self:signed())
  end
  local node = self:arithmetic(level + 1)
  local operator = self:accept(table.unpack(ARITHMETIC[level]))
  while operator do
    node = self:node("binary", { operator = operator, left = node })
    node.right = self:arithmetic(level + 1)
    operator = self:accept(table.unpack(ARITHMETIC[level]))
  end
  return node
end

---@return rille.jinja.Node
function Parser:comparison()
  local first = self:arithmetic(1)
  local node = self:node("comparison", { first = first })
  while true do
    local is_negated = self:sees("in", 1) and self:accept("not")
    local operator = self:accept(table.unpack(COMPARISONS))
    if not operator then
      return #node > 0 and node or first
    end
    node[#node + 1] = { operator = is_negated and "not in" or operator, right = self:arithmetic(1) }
  end
end

---@return rille.jinja.Node
function Parser:negation()
  limits.enter()
  local node = self:accept("not") and self:node("not", { subject = self:negation() })
  return limits.leave(node or self:comparison())
end

--- An expression with no inline `if`.
---@param operator? "or"|"and" The loosest operator to take; "or" if absent.
---@return rille.jinja.Node
function Parser:logic(operator)
  operator = operator or "or"
  local node
  repeat
    local operand = operator == "or" and self:logic("and") or self:negation()
    node = node and self:node(operator, { left = node, right = operand }) or operand
  until not self:accept(operator)
  return node
end

--- An expression.
---@return rille.jinja.Node
function Parser:expression()
  limits.enter()
  local node = self:logic()
  while self:accept("if") do
    node = self:node("choice", { value = node, condition = self:logic() })
    node.otherwise = self:accept("else") and self:expression()
  end
  return limits.leave(node)
end

--- An expression, or a tuple of several without parentheses.
---@return rille.jinja.Node
function Parser:expressions()
  local first = self:expression()
  if not self:sees(",") then
    return first
  end
  local tuple = self:node("tuple", { first })
  while self:accept(",") and not (self:sees(")") or self:sees("%}") or self:sees("}}")) do
    tuple[#tuple + 1] = self:expression()
  end
  return tuple
end

return M
