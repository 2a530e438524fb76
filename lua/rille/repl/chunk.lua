local interrupt = require("rille.host.interrupt")

--- Compiles what is typed: an expression or statements, whose locals are to outlive it.
---@class rille.repl.chunk
local M = {}

local NAME = "=repl"

--- Lua's reserved words, as a set.
---@type table<string, boolean>
M.keywords = {}
for word in ([[and break do else elseif end false for function goto if in local nil not or repeat
  return then true until while]]):gmatch("%a+") do
  M.keywords[word] = true
end

--- Tells whether more lines could complete `code`.
---@param code string
---@return boolean
function M.is_incomplete(code)
  local _, as_expression = load("return " .. code, NAME, "t")
  local _, as_statements = load(code, NAME, "t")
  return as_expression ~= nil and as_statements ~= nil
    and (as_expression:find("<eof>$") or as_statements:find("<eof>$")) ~= nil
end

--- Statements that show `__keep` every word of `code` as a closure sees it. Lua's own compiler then
--- tells which of them are locals.
local function keeping(code)
  local calls, is_seen = {}, { _ENV = true }
  for word in code:gmatch("%f[%w_][%a_][%w_]*") do
    if not (M.keywords[word] or is_seen[word]) then
      is_seen[word] = true
      calls[#calls + 1] = ("__keep(%q, function() return %s end)"):format(word, word)
    end
  end
  return " ;" .. table.concat(calls, " ") .. " "
end

--- Puts the statements at the end of `code`, or else before the `return` that ends it.
local function load_keeping(code, environment)
  local statements = keeping(code)
  local chunk = load(code .. "\n" .. statements, NAME, "t", environment)
  local places = {}
  for place in code:gmatch("()%f[%w_]return%f[^%w_]") do
    places[#places + 1] = place
  end
  while not chunk and #places > 0 do -- from the end, since each try compiles all before it
    local place = table.remove(places)
    local before = code:sub(1, place - 1)
    if load(before, NAME, "t") and not load(before .. "!") then -- at the top, and in no comment
      return load(before .. statements .. code:sub(place), NAME, "t", environment)
    end
    interrupt.check()
  end
  return chunk
end

--- Compiles `code`. At its end it calls `environment.__keep(name, closure)` for its words.
---@param code string
---@param environment table
---@return function?, string?
function M.compile(code, environment)
  local expression = load("return " .. code, NAME, "t", environment)
  if expression then
    return expression
  end
  local chunk, problem = load(code, NAME, "t", environment)
  return chunk and code:find("local") and load_keeping(code, environment) or chunk, problem
end

return M
