local host = require("rille.host.unicode")

--- UTF-8 text.
---@class rille.unicode
local M = {}

-- The longest start of a character that is cut short, by the Unicode standard's table 3-7.
local CUT_SHORT = {
  "^\xE0[\xA0-\xBF]",
  "^\xED[\x80-\x9F]",
  "^[\xE1-\xEC\xEE\xEF][\x80-\xBF]",
  "^\xF0[\x90-\xBF][\x80-\xBF]?",
  "^\xF4[\x80-\x8F][\x80-\xBF]?",
  "^[\xF1-\xF3][\x80-\xBF][\x80-\xBF]?",
  "^.",
}

---@param text string
---@param at integer
---@return integer? last
local function end_of_fault(text, at)
  for _, pattern in ipairs(CUT_SHORT) do
    local _, last = text:find(pattern, at)
    if last then
      return last
    end
  end
end

--- Puts one U+FFFD in place of each stray byte or cut-off character, as Python and Rust do.
---@param text string
---@return string
function M.repair(text)
  local valid, fault = utf8.len(text)
  if valid then
    return text
  end
  local parts, from = {}, 1
  while fault do
    parts[#parts + 1] = text:sub(from, fault - 1)
    from = end_of_fault(text, fault) + 1
    fault = select(2, utf8.len(text, from))
  end
  parts[#parts + 1] = text:sub(from)
  return table.concat(parts, "\u{FFFD}")
end

--- Normalisation form C.
---@param text string
---@return string
function M.nfc(text)
  -- No character below U+0300, whose first byte is CC, changes or combines with another such.
  return text:find("[\xCC-\xFF]") and host.nfc(text) or text
end

--- Whether a code point has the White_Space property.
---@param character integer
---@return boolean
function M.is_space(character)
  return (character >= 9 and character <= 13)
    or character == 0x85
    or host.category(character):sub(1, 1) == "Z"
end

--- Moves forwards over the characters that pass a test.
---@param text string Valid UTF-8.
---@param at integer Where a character starts.
---@param test fun(character: integer): boolean?
---@return integer at The start of the first that fails, or one past the end.
function M.skip_forwards(text, at, test)
  while at <= #text and test(utf8.codepoint(text, at)) do
    at = utf8.offset(text, 2, at)
  end
  return at
end

--- Moves backwards over the characters that pass a test.
---@param text string Valid UTF-8.
---@param at integer Where a character starts, or one past the end.
---@param floor integer The lowest position to move to.
---@param test fun(character: integer): boolean?
---@return integer at The start of the last that passed.
function M.skip_backwards(text, at, floor, test)
  while at > floor and test(utf8.codepoint(text, utf8.offset(text, -1, at))) do
    at = utf8.offset(text, -1, at)
  end
  return at
end

return M
