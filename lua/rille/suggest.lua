--- Edits that turn `a` into `b`; swapping two neighbours counts as one.
local function distance(a, b)
  local before, above = {}, {}
  for j = 0, #b do
    above[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local change = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + change)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], before[j - 2] + 1)
      end
    end
    before, above = above, row
  end
  return above[#b]
end

local function folded(word)
  return (word:lower():gsub("^%-+", ""):gsub("-", "_"))
end

--- Gives "; did you mean NAME?" for the name nearest to a misspelt word, or "" if none is near.
---@param word string
---@param names string[] The first of equally near names wins.
---@return string
return function(word, names)
  word = folded(word:sub(1, 80))
  local limit = math.min(3, (#word + 3) // 4)
  local best, least = nil, math.huge
  for _, name in ipairs(names) do
    local other = folded(name)
    local edits = distance(word, other)
    if edits > limit then -- a part of a name, or a name with more to it, comes after any typo
      local overlaps = other:find(word, 1, true) or word:find(other, 1, true)
      edits = overlaps and math.min(#word, #other) >= 4 and edits or math.huge
    end
    if edits < least then
      best, least = name, edits
    end
  end
  return best and ("; did you mean %s?"):format(best) or ""
end
