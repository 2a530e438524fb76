local category = require("rille.host.unicode").category
local unicode = require("rille.unicode")

--- Finds added tokens in text: leftmost first, then longest.
---@class rille.text.added_tokens
local M = {}

---@class rille.AddedToken
---@field id integer
---@field content string Normalised too, if `normalized`.
---@field special boolean
---@field normalized boolean Matched in normalised text, not in the text as given.
---@field lstrip boolean Swallows the white space before it.
---@field rstrip boolean Swallows the white space after it.
---@field single_word boolean Matched only where no letter or digit touches it.

---@class rille.AddedTokenFinder
---@field private by_content table<string, rille.AddedToken>
---@field private sizes table<integer, integer[]> By first byte, longest first.
---@field private first_bytes? string A pattern for a byte that starts a token.
local Finder = {}
Finder.__index = Finder

local WORD_CATEGORIES = " Lu Ll Lt Lm Lo Mn Mc Me Nd Nl Pc"
-- The joiners, and the enclosed letters that are symbols by category.
local WORD_RANGES = {
  { 0x200C, 0x200D },
  { 0x24B6, 0x24E9 },
  { 0x1F130, 0x1F149 },
  { 0x1F150, 0x1F169 },
  { 0x1F170, 0x1F189 },
}

--- Whether `\w` of a Unicode regular expression matches the character that starts at `at`.
---@param text string
---@param at? integer
---@return boolean
local function is_word_at(text, at)
  if not at or at > #text then
    return false
  end
  local character = utf8.codepoint(text, at)
  for _, range in ipairs(WORD_RANGES) do
    if character >= range[1] and character <= range[2] then
      return true
    end
  end
  return WORD_CATEGORIES:find(category(character), 1, true) ~= nil
end

--- Makes a finder.
---@param by_content table<string, rille.AddedToken> By the text to look for.
---@return rille.AddedTokenFinder
function M.finder(by_content)
  local size_sets, sizes, class = {}, {}, {}
  for content in pairs(by_content) do
    size_sets[content:byte()] = size_sets[content:byte()] or {}
    size_sets[content:byte()][#content] = true
  end
  for byte, set in pairs(size_sets) do
    sizes[byte] = {}
    for size in pairs(set) do
      table.insert(sizes[byte], size)
    end
    table.sort(sizes[byte], function(a, b)
      return a > b
    end)
    class[#class + 1] = string.char(byte):gsub("%p", "%%%0")
  end
  local first_bytes = class[1] and "[" .. table.concat(class) .. "]"
  return setmetatable({ by_content = by_content, sizes = sizes, first_bytes = first_bytes }, Finder)
end

---@private
---@param text string
---@param from integer
---@return rille.AddedToken? token
---@return integer start
---@return integer stop One past its end.
function Finder:find(text, from)
  local start = self.first_bytes and text:find(self.first_bytes, from)
  while start do
    for _, size in ipairs(self.sizes[text:byte(start)]) do
      local token = start + size <= #text + 1 and self.by_content[text:sub(start, start + size - 1)]
      if token then
        return token, start, start + size
      end
    end
    start = text:find(self.first_bytes, start + 1)
  end
  return nil, 0, 0
end

--- Goes through valid UTF-8 in order. Appends added tokens to `ids`, and hands what lies between
--- them to `encode`, with `place` if it begins the text and otherwise "later".
---@param text string
---@param ids integer[]
---@param encode fun(text: string, ids: integer[], place: string)
---@param place string
function Finder:split(text, ids, encode, place)
  local done = 1
  local token, start, stop = self:find(text, 1)
  while token do
    local is_inside_word = token.single_word
      and (is_word_at(text, utf8.offset(text, -1, start)) or is_word_at(text, stop))
    if not is_inside_word then
      if token.lstrip then
        start = unicode.skip_backwards(text, start, done, unicode.is_space)
      end
      if start > done then
        encode(text:sub(done, start - 1), ids, place)
      end
      ids[#ids + 1], place = token.id, "later"
      -- A token of white space may lie in what the one before it swallowed.
      done = token.rstrip and unicode.skip_forwards(text, math.max(stop, done), unicode.is_space)
        or stop
    end
    token, start, stop = self:find(text, stop)
  end
  if done <= #text then
    encode(text:sub(done), ids, place)
  end
end

return M
