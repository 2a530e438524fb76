--- UTF-8 text.
---@class rille.text.unicode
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

return M
