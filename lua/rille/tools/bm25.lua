local host_unicode = require("rille.host.unicode")
local unicode = require("rille.unicode")

--- Ranks documents by Okapi BM25, with Lucene's weight for a term: ln(1 + (N - n + ½) / (n + ½)).
---@class rille.tools.Bm25
---@field private postings table<string, integer[]> By term: a document's number << 32 | its count.
---@field private lengths integer[] In terms.
---@field private total integer Their sum.
local Bm25 = {}
Bm25.__index = Bm25

local K1, B = 1.2, 0.75

--- A character in lower case, or a space if it is in no word. Chinese and Japanese put no spaces
--- between words, so each of their characters is a term.
local function folded(character)
  local code = utf8.codepoint(character)
  if not host_unicode.category(code):find("^[LMN]") then
    return " "
  end
  local stands_alone = code >= 0x3040 and code <= 0x9FFF or code >= 0x20000
  return stands_alone and " " .. character .. " " or utf8.char(host_unicode.lower(code))
end

local function terms_of(text)
  text = unicode.nfc(unicode.repair(text)):gsub("[\xC2-\xF4][\x80-\xBF]*", folded)
  return text:lower():gmatch("[%w\x80-\xFF]+")
end

--- An index of no documents.
---@return rille.tools.Bm25
function Bm25.new()
  return setmetatable({ postings = {}, lengths = {}, total = 0 }, Bm25)
end

--- Adds the next document.
---@param text string
function Bm25:add(text)
  local number, length = #self.lengths + 1, 0
  for term in terms_of(text) do
    local list = self.postings[term] or {}
    if #list > 0 and list[#list] >> 32 == number then
      list[#list] = list[#list] + 1
    else
      self.postings[term], list[#list + 1] = list, number << 32 | 1
    end
    length = length + 1
  end
  self.lengths[number], self.total = length, self.total + length
end

--- The best documents that share a term with a query. Of equals, the earlier comes first.
---@param query string
---@param count integer
---@return integer[] numbers
---@return table<integer, number> scores By number.
function Bm25:best(query, count)
  local scores, best, size = {}, {}, #self.lengths
  for term in terms_of(query) do
    local list = self.postings[term] or {}
    local weight = math.log(1 + (size - #list + 0.5) / (#list + 0.5))
    for _, posting in ipairs(list) do
      local number, times = posting >> 32, posting & 0xFFFFFFFF
      local damping = K1 * (1 - B + B * self.lengths[number] * size / self.total)
      scores[number] = (scores[number] or 0) + weight * times * (K1 + 1) / (times + damping)
    end
  end
  local function precedes(a, b)
    return scores[a] > scores[b] or scores[a] == scores[b] and a < b
  end
  for number in pairs(scores) do -- the order is total, so that of `pairs` does not matter
    local at = #best
    while at > 0 and precedes(number, best[at]) do
      at = at - 1
    end
    table.insert(best, at + 1, number)
    best[count + 1] = nil
  end
  return best, scores
end

return Bm25
