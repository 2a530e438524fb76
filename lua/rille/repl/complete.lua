local chunk = require("rille.repl.chunk")
local members = require("rille.repl.members")
local system = require("rille.host.system")

--- Completion of names. It follows fields, but calls nothing.
---@class rille.repl.complete
local M = {}

local MAX_LISTED = 200

--- The value of `a.b[1].c`, or nil.
local function follow(environment, path)
  local action = not path:find("^[%d.%[]") and load("return " .. path, "=path", "t", environment)
  if action then
    local ok, value = pcall(action)
    return ok and value or nil
  end
end

local function names_at(session, before)
  local path, separator = before:match("([%w_.%[%]]*[%w_%]])([.:])$")
  if path then
    local value, names = follow(session.environment, path:match("^.*%.%.(.*)$") or path), {}
    for name, member in pairs(members(value)) do
      names[#names + 1] = (separator == "." or type(member) == "function") and name or nil
    end
    return names
  end
  local names = before:find("[^.][.:]$") and {} or session:names()
  for keyword in pairs(#names > 0 and chunk.keywords or {}) do
    names[#names + 1] = keyword
  end
  return names
end

--- The names that the last word of `typed` could become, sorted.
---@param session rille.repl.Session
---@param typed string
---@return string[]
function M.candidates(session, typed)
  local before, word = typed:sub(-200):match("^(.-)([%w_]*)$")
  local found, is_seen = {}, {}
  for _, name in ipairs(names_at(session, before)) do
    if type(name) == "string" and name:find("^[%a_][%w_]*$") and name:sub(1, #word) == word
      and (word ~= "" or name:sub(1, 1) ~= "_") and not is_seen[name] then
      found[#found + 1], is_seen[name] = name, true
    end
  end
  table.sort(found)
  return found
end

local function columns(names)
  local width, lines = 0, {}
  for _, name in ipairs(names) do
    width = math.max(width, #name + 2)
  end
  local per_line = math.max(system.terminal_width() // width, 1)
  for i = 1, math.min(#names, MAX_LISTED) do
    local row = (i - 1) // per_line + 1
    lines[row] = (lines[row] or "") .. names[i] .. (" "):rep(width - #names[i])
  end
  lines[#lines + 1] = #names > MAX_LISTED and ("... %d more"):format(#names - MAX_LISTED) or nil
  return table.concat(lines, "\n")
end

--- What Tab does: inserts what all the candidates share, or else lists them.
---@param typed string
---@param names string[] Sorted.
---@return string insertion, string listing
function M.choose(typed, names)
  local first, last, typed_length = names[1] or "", names[#names] or "", #typed:match("[%w_]*$")
  local shared = typed_length
  while shared < #first and first:byte(shared + 1) == last:byte(shared + 1) do
    shared = shared + 1
  end
  local insertion = first:sub(typed_length + 1, shared)
  return insertion, insertion == "" and #names > 1 and columns(names) or ""
end

return M
