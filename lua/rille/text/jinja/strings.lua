local host = require("rille.host.unicode")
local limits = require("rille.text.jinja.limits")
local unicode = require("rille.unicode")

--- Python's string operations, on valid UTF-8. Each pays for its work.
---@class rille.text.jinja.strings
local M = {}

--- Python counts four separator controls as white space, where Unicode does not.
---@param character integer
---@return boolean
function M.is_space(character)
  limits.spend(1)
  return (character >= 0x1C and character <= 0x1F) or unicode.is_space(character)
end

--- Joins strings.
---@param parts string[]
---@param separator? string
---@return string
function M.join(parts, separator)
  local size = #parts * #(separator or "")
  for _, part in ipairs(parts) do
    size = size + #part
  end
  limits.spend_bytes(size)
  return table.concat(parts, separator)
end

--- The characters of a string.
---@param text string
---@return string[]
function M.characters(text)
  limits.spend(#text)
  local characters = {}
  for character in text:gmatch(utf8.charpattern) do
    characters[#characters + 1] = character
  end
  return characters
end

--- The number of characters.
---@param text string
---@return integer
function M.length(text)
  limits.spend_bytes(#text)
  return assert(utf8.len(text))
end

--- The byte at which `part` is first found.
---@param text string
---@param part string
---@param from? integer
---@return integer?
function M.find(text, part, from)
  from = from or 1
  -- At worst, all of `part` is compared at every byte.
  local cost = 1 + #part // 256
  limits.spend_bytes(cost > 1 and cost * math.max(#text - from, 0) or 0)
  local at = text:find(part, from, true)
  limits.spend_bytes((at or #text + 1) - from + #part)
  return at
end

--- Takes characters off the ends.
---@param text string
---@param characters? string White space if absent.
---@param ends "left"|"right"|"both"
---@return string
function M.strip(text, characters, ends)
  local function is_listed(character)
    limits.spend(1)
    return M.find(characters or "", utf8.char(character)) ~= nil
  end
  local test = characters and is_listed or M.is_space
  local first = ends == "right" and 1 or unicode.skip_forwards(text, 1, test)
  local stop = ends == "left" and #text + 1 or unicode.skip_backwards(text, #text + 1, first, test)
  limits.spend_bytes(stop - first)
  return text:sub(first, stop - 1)
end

---@param text string
---@param most integer
---@return string[]
local function split_at_spaces(text, most)
  local function is_not_space(character)
    return not M.is_space(character)
  end
  local parts, at = {}, unicode.skip_forwards(text, 1, M.is_space)
  while at <= #text do
    local stop = #parts == most and #text + 1 or unicode.skip_forwards(text, at, is_not_space)
    parts[#parts + 1] = text:sub(at, stop - 1)
    at = unicode.skip_forwards(text, stop, M.is_space)
  end
  return parts
end

--- Cuts a string at a separator, or at runs of white space.
---@param text string
---@param separator? string
---@param most? integer The most cuts to make; no limit if negative.
---@return string[]
function M.split(text, separator, most)
  limits.spend_bytes(#text)
  if not separator then
    return split_at_spaces(text, most or -1)
  elseif separator == "" then
    limits.fail("cannot split at an empty separator")
  end
  local parts, from = {}, 1
  local at = M.find(text, separator)
  while at and #parts ~= most do
    limits.spend(2)
    parts[#parts + 1] = text:sub(from, at - 1)
    from = at + #separator
    at = M.find(text, separator, from)
  end
  parts[#parts + 1] = text:sub(from)
  return parts
end

--- Replaces `old` by `new`.
---@param text string
---@param old string
---@param new string
---@param most? integer
---@return string
function M.replace(text, old, new, most)
  if old ~= "" then
    return M.join(M.split(text, old, most), new)
  end
  local parts = M.characters(text)
  parts[#parts + 1] = ""
  for i = 1, most and most >= 0 and math.min(most, #parts) or #parts do
    parts[i] = M.join({ new, parts[i] })
  end
  return M.join(parts)
end

local LINE_BREAKS = {
  "\r\n", "\r", "\v", "\f", "\28", "\29", "\30", "\u{85}", "\u{2028}", "\u{2029}",
}

--- The lines of a string, without their ends.
---@param text string
---@return string[]
function M.lines(text)
  for _, line_break in ipairs(LINE_BREAKS) do
    text = M.replace(text, line_break, "\n")
  end
  local lines = M.split(text, "\n")
  if lines[#lines] == "" then
    lines[#lines] = nil
  end
  return lines
end

--- Sets the case of each character.
---@param text string
---@param is_upper fun(previous?: integer): boolean Whether the character after this one is upper.
---@return string
function M.recase(text, is_upper)
  limits.spend(#text)
  local parts, previous = {}, nil
  for _, character in utf8.codes(text) do
    if not is_upper(previous) then
      parts[#parts + 1] = utf8.char(host.lower(character))
    else
      parts[#parts + 1] = character == 0xDF and "SS" or utf8.char(host.upper(character))
    end
    previous = character
  end
  return table.concat(parts)
end

--- Upper case.
---@param text string
---@return string
function M.upper(text)
  return M.recase(text, function()
    return true
  end)
end

--- Lower case.
---@param text string
---@return string
function M.lower(text)
  return M.recase(text, function()
    return false
  end)
end

--- Upper case for the first character, and lower case for the rest.
---@param text string
---@return string
function M.capitalize(text)
  return M.recase(text, function(previous)
    return previous == nil
  end)
end

local ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

--- A string as Python's `repr` writes it.
---@param text string
---@return string
function M.quote(text)
  local mark = text:find("'") and not text:find('"') and '"' or "'"
  local parts = M.characters(text)
  for i, character in ipairs(parts) do
    local code = utf8.codepoint(character)
    if ESCAPES[character] or character == mark then
      parts[i] = ESCAPES[character] or ("\\" .. mark)
    elseif character ~= " " and host.category(code):find("^[CZ]") then
      local escape = code < 0x100 and "\\x%02x" or code < 0x10000 and "\\u%04x" or "\\U%08x"
      parts[i] = escape:format(code)
    end
  end
  return mark .. table.concat(parts) .. mark
end

return M
