local json = require("rille.json")
local terminal = require("rille.terminal")

--- Values as text for people: tables laid out to fit, and long ones cut short.
---@class rille.repl.show
local M = {}

local WIDTH, MAX_DEPTH, MAX_VALUES = 100, 4, 1000
local TOP_ENTRIES, INNER_ENTRIES, INNER_CHARACTERS = 200, 20, 400

local function quote(text)
  local escaped = terminal.plain((text:sub(1, 8 * INNER_CHARACTERS):gsub('[\\"]', "\\%0")))
  return '"' .. terminal.shorten(escaped, INNER_CHARACTERS) .. '"'
end

local function has_own_text(value)
  local metatable = debug.getmetatable(value)
  return metatable ~= nil and rawget(metatable, "__tostring") ~= nil
end

--- The text of anything but a string or a plain table.
local function atom(value)
  if math.type(value) == "float" then
    return value ~= value and "nan" or value - value == 0 and json.encode(value) or tostring(value)
  elseif type(value) == "function" then
    local info = debug.getinfo(value, "S")
    return info.what == "C" and "function" or ("function (%s:%d)"):format(
      info.source:match("[^/@=]*$"), info.linedefined)
  end
  return tostring(select(2, pcall(tostring, value)))
end

--- On one line if the parts fit, else a line each, or several if all are short items of a list.
local function lay_out(parts, indent, is_list)
  local line = "{ " .. table.concat(parts, ", ") .. " }"
  if #indent + #line <= WIDTH - 20 and not line:find("\n") then
    return #parts > 0 and line or "{}"
  end
  local lines, shares_lines = {}, is_list
  for _, part in ipairs(parts) do
    shares_lines = shares_lines and #part <= 24
  end
  for _, part in ipairs(parts) do
    local last = lines[#lines]
    if shares_lines and last and #last + #part + 2 <= WIDTH then
      lines[#lines] = ("%s %s,"):format(last, part)
    else
      lines[#lines + 1] = ("%s  %s,"):format(indent, part)
    end
  end
  return ("{\n%s\n%s}"):format(table.concat(lines, "\n"), indent)
end

local inner_text

local function key_text(key, state)
  return type(key) == "string" and key:find("^[%a_][%w_]*$") and key
    or "[" .. inner_text(key, MAX_DEPTH, state) .. "]"
end

--- A table's keys: those of its list part, and then the others.
local function keys_of(value)
  local keys, length = {}, 0
  while rawget(value, length + 1) ~= nil do
    length = length + 1
    keys[length] = length
  end
  for _, key in ipairs(json.keys(value)) do
    if not (math.type(key) == "integer" and key >= 1 and key <= length) then
      keys[#keys + 1] = key
    end
  end
  return keys, length
end

local function table_text(value, depth, state)
  if state.open[value] then
    return "<cycle>"
  elseif depth >= MAX_DEPTH or state.count >= MAX_VALUES then
    return next(value) == nil and "{}" or "{...}"
  end
  state.open[value] = true
  local keys, length = keys_of(value)
  local parts, shown = {}, math.min(#keys, depth == 0 and TOP_ENTRIES or INNER_ENTRIES)
  for i = 1, shown do
    parts[i] = (i > length and key_text(keys[i], state) .. " = " or "")
      .. inner_text(value[keys[i]], depth + 1, state)
  end
  parts[shown + 1] = shown < #keys and ("... %d more"):format(#keys - shown) or nil
  state.open[value] = nil
  return lay_out(parts, ("  "):rep(depth), length == #keys)
end

function inner_text(value, depth, state)
  state.count = state.count + 1
  if type(value) == "string" then
    return quote(value)
  elseif type(value) == "table" and not has_own_text(value) then
    return table_text(value, depth, state)
  end
  return terminal.shorten(terminal.plain(atom(value):match("[^\n]*")), WIDTH)
end

--- A value in full. A string is itself, with control characters made visible.
---@param value any
---@return string
function M.value(value)
  if type(value) == "table" and not has_own_text(value) then
    return table_text(value, 0, { open = {}, count = 0 })
  end
  return terminal.plain_lines(type(value) == "string" and value or atom(value))
end

--- A value in one short line.
---@param value any
---@return string
function M.brief(value)
  local text = inner_text(value, MAX_DEPTH - 1, { open = {}, count = 0 })
  return terminal.shorten(text:gsub("\n *", " "), WIDTH - 30)
end

--- Values as `print` writes them.
---@param separator string
---@param ... any
---@return string
function M.joined(separator, ...)
  local texts = table.pack(...)
  for i = 1, texts.n do
    texts[i] = tostring(texts[i])
  end
  return table.concat(texts, separator)
end

--- A call's results, with a line end if there are any.
---@param ... any
---@return string
function M.results(...)
  local texts = table.pack(...)
  for i = 1, texts.n do
    texts[i] = M.value(texts[i])
  end
  return texts.n > 0 and table.concat(texts, "\t") .. "\n" or ""
end

return M
