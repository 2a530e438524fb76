local filters = require("rille.text.jinja.filters")
local globals = require("rille.text.jinja.globals")
local json = require("rille.json")
local limits = require("rille.text.jinja.limits")
local lookup = require("rille.text.jinja.lookup")
local operators = require("rille.text.jinja.operators")
local plural = require("rille.plural")
local signature = require("rille.text.jinja.signature")
local strings = require("rille.text.jinja.strings")
local tables = require("rille.tables")
local tests = require("rille.text.jinja.tests")
local values = require("rille.text.jinja.values")

--- Runs a parsed template.
---@class rille.text.jinja.evaluator
local M = {}

--- Variables by name. The scope around it is at index 1, which no name can reach.
---@alias rille.jinja.Scope table<string|integer, any>

---@type table<string, fun(node: rille.jinja.Node, scope: rille.jinja.Scope): any>
local EXPRESSIONS = {}

--- A statement appends text to `output`, and gives "break" or "continue" to leave a loop's body.
---@type table<string, fun(node: rille.jinja.Node, scope: rille.jinja.Scope, output: string[]): any>
local STATEMENTS = {}

---@param node rille.jinja.Node
---@param scope rille.jinja.Scope
---@return any
local function evaluate(node, scope)
  local outer_line = limits.line
  limits.line = node.line
  limits.enter()
  local value = EXPRESSIONS[node.kind](node, scope)
  limits.line = outer_line
  return limits.leave(value)
end

---@param statements rille.jinja.Node[]
---@param scope rille.jinja.Scope
---@param output string[]
---@return string? control
local function execute(statements, scope, output)
  limits.enter()
  for _, node in ipairs(statements) do
    limits.line = node.line
    limits.spend(1)
    local control = STATEMENTS[node.kind](node, scope, output)
    if control then
      return limits.leave(control)
    end
  end
  return limits.leave(nil)
end

---@param statements rille.jinja.Node[]
---@param scope rille.jinja.Scope
---@return string
local function capture(statements, scope)
  local output = {}
  execute(statements, scope, output)
  return strings.join(output)
end

---@param nodes rille.jinja.Node[]
---@param scope rille.jinja.Scope
---@param list any[] Gets their values appended.
---@return any[] list
local function evaluate_all(nodes, scope, list)
  for _, node in ipairs(nodes) do
    list[#list + 1] = evaluate(node, scope)
  end
  return list
end

---@param action rille.jinja.Function
---@param node rille.jinja.Node
---@param scope rille.jinja.Scope
---@param leading any[] Arguments before the node's own.
---@return any
local function call(action, node, scope, leading)
  local arguments = evaluate_all(node.arguments, scope, leading)
  local spread_items, spread_names = node.arguments["*"], node.arguments["**"]
  if spread_items then
    tables.append(arguments, values.items(evaluate(spread_items, scope)))
  end
  local named = node.arguments.named[1] and values.dict()
  for _, pair in ipairs(node.arguments.named) do
    named[pair[1]] = evaluate(pair[2], scope)
  end
  if spread_names then
    named = globals.dict({ named or values.dict() }, evaluate(spread_names, scope))
  end
  return action(arguments, named)
end

function EXPRESSIONS.constant(node)
  return node.value
end

function EXPRESSIONS.variable(node, scope)
  repeat
    if scope[node.name] ~= nil then
      return scope[node.name]
    end
    limits.spend(0.1)
    scope = scope[1]
  until not scope
  return globals[node.name] or values.undefined(node.name)
end

function EXPRESSIONS.list(node, scope)
  return values.make(node.kind, evaluate_all(node, scope, {}))
end

EXPRESSIONS.tuple = EXPRESSIONS.list

function EXPRESSIONS.dict(node, scope)
  local dict = values.dict()
  for i = 1, #node, 2 do
    values.put(dict, evaluate(node[i], scope), evaluate(node[i + 1], scope))
  end
  return dict
end

function EXPRESSIONS.attribute(node, scope)
  return lookup.attribute(evaluate(node.subject, scope), node.name)
end

function EXPRESSIONS.item(node, scope)
  return lookup.item(evaluate(node.subject, scope), evaluate(node.key, scope))
end

function EXPRESSIONS.slice(node, scope)
  local function bound(name)
    return not node[name] and json.null or evaluate(node[name], scope)
  end
  return lookup.slice(evaluate(node.subject, scope), bound("start"), bound("stop"), bound("step"))
end

function EXPRESSIONS.call(node, scope)
  local action = evaluate(node.subject, scope)
  if type(action) ~= "function" then
    values.check_defined(action)
    limits.fail("cannot call %s", values.kind(action))
  end
  return call(action, node, scope, {})
end

function EXPRESSIONS.filter(node, scope)
  local action = (node.kind == "filter" and filters or tests)[node.name]
    or limits.fail("the %s '%s' is not supported", node.kind, node.name)
  return call(action, node, scope, { evaluate(node.subject, scope) })
end

EXPRESSIONS.test = EXPRESSIONS.filter

function EXPRESSIONS.sign(node, scope)
  local value = evaluate(node.subject, scope)
  return operators["*"](operators["-"](value, 0), node.operator == "-" and -1 or 1)
end

function EXPRESSIONS.binary(node, scope)
  return operators[node.operator](evaluate(node.left, scope), evaluate(node.right, scope))
end

function EXPRESSIONS.comparison(node, scope)
  local left = evaluate(node.first, scope)
  for _, link in ipairs(node) do
    local right = evaluate(link.right, scope)
    if not operators[link.operator](left, right) then
      return false
    end
    left = right
  end
  return true
end

EXPRESSIONS["not"] = function(node, scope)
  return not values.is_true(evaluate(node.subject, scope))
end

EXPRESSIONS["and"] = function(node, scope)
  local left = evaluate(node.left, scope)
  if values.is_true(left) == (node.kind == "or") then
    return left
  end
  return evaluate(node.right, scope)
end

EXPRESSIONS["or"] = EXPRESSIONS["and"]

function EXPRESSIONS.choice(node, scope)
  if values.is_true(evaluate(node.condition, scope)) then
    return evaluate(node.value, scope)
  end
  return not node.otherwise and values.undefined("else") or evaluate(node.otherwise, scope)
end

function EXPRESSIONS.block(node, scope)
  return capture(node.body, { scope })
end

function STATEMENTS.output(node, scope, output)
  output[#output + 1] = values.text(evaluate(node.value, scope))
end

STATEMENTS["if"] = function(node, scope, output)
  for _, branch in ipairs(node) do
    if values.is_true(evaluate(branch.condition, scope)) then
      return execute(branch.body, scope, output)
    end
  end
  return execute(node.otherwise, scope, output)
end

---@param variables table
---@param target string|table
---@param value any
---@return table variables
local function assign(variables, target, value)
  if type(target) == "string" then
    variables[target] = value
    return variables
  end
  local items = values.items(value)
  if #items ~= #target then
    limits.fail("cannot unpack %s into %s", plural(#items, "value"), plural(#target, "name"))
  end
  for i, item in ipairs(items) do
    assign(variables, target[i], item)
  end
  return variables
end

function STATEMENTS.set(node, scope)
  local variables = node.namespace and evaluate(node.namespace, scope)
  if node.namespace and values.kind(variables) ~= "namespace" then
    limits.fail("only a namespace can have attributes set, not %s", values.kind(variables))
  end
  assign(variables or scope, node.target, evaluate(node.value, scope))
end

---@param items any[]
---@return table loop
---@return fun(i: integer) move_to
local function loop_over(items)
  local count = #items
  local loop = values.make("loop", { length = count, depth = 1, depth0 = 0 })
  function loop.cycle(choices)
    if #choices == 0 then
      limits.fail("cycle needs values")
    end
    return choices[loop.index0 % #choices + 1]
  end
  limits.spend(12)
  return loop, function(i)
    loop.index, loop.index0, loop.revindex, loop.revindex0 = i, i - 1, count - i + 1, count - i
    loop.first, loop.last = i == 1, i == count
    loop.previtem, loop.nextitem = items[i - 1], items[i + 1]
  end
end

STATEMENTS["for"] = function(node, scope, output)
  local items = {}
  for _, item in ipairs(values.items(evaluate(node.items, scope))) do
    local inner = node.condition and assign({ scope }, node.target, item)
    if not inner or values.is_true(evaluate(node.condition, inner)) then
      items[#items + 1] = item
    end
  end
  local loop, move_to = loop_over(items)
  local has_finished_a_pass = false
  for i, item in ipairs(items) do
    move_to(i)
    local control = execute(node.body, assign({ scope, loop = loop }, node.target, item), output)
    if control == "break" then
      break
    end
    has_finished_a_pass = has_finished_a_pass or not control
  end
  -- As in Jinja, `else` also runs if loop controls cut every pass short.
  return not has_finished_a_pass and execute(node.otherwise, { scope }, output)
end

STATEMENTS["break"] = function(node)
  return node.kind
end

STATEMENTS.continue = STATEMENTS["break"]

function STATEMENTS.macro(node, scope)
  limits.spend(4)
  scope[node.name] = function(arguments, named)
    local inner, line = { scope }, limits.line
    local bound = signature.bind(node.name, node.parameters, arguments, named)
    for i, name in ipairs(node.parameters) do
      if bound[i] ~= nil then
        inner[name] = bound[i]
      elseif node.defaults[i] then
        inner[name] = evaluate(node.defaults[i], inner)
      else
        inner[name] = values.undefined(name)
      end
    end
    local text = capture(node.body, inner)
    limits.line = line
    return text
  end
end

--- The text of a template.
---@param statements rille.jinja.Node[]
---@param variables table<string, any> Lua data.
---@return string
function M.render(statements, variables)
  local scope = {}
  for _, name in ipairs(json.keys(variables)) do
    scope[tostring(name)] = values.import(variables[name])
  end
  return capture(statements, scope)
end

return M
