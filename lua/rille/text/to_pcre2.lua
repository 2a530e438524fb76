--- Turns a pattern of Oniguruma's, in which tokenizer.json is written, into one of PCRE2's. That
--- has a callout wherever matching may come back to try another way, so that the host can count.

--- Turns one escape.
---@param pattern string
---@param at integer Where its backslash is.
---@return string? escape Nil if the two give it different meanings.
---@return integer taken How many bytes it has after its letter.
local function translate_escape(pattern, at)
  local letter = pattern:sub(at + 1, at + 1)
  if letter == "s" or letter == "S" then -- PCRE2's own \s also matches U+180E
    return letter == "s" and [[\p{White_Space}]] or [[\P{White_Space}]], 0
  elseif letter == "p" or letter == "P" then
    local name = pattern:match("^{(%a+)}", at + 2) or ""
    -- A bare script name would match the script's extensions too.
    local property = name:find("^%u%l?$") and name or "sc:" .. name
    return name ~= "" and ("\\%s{%s}"):format(letter, property) or nil, #name + 2
  end
  return letter:find("^[dDfnrt%p ]") and "\\" .. letter or nil, 0
end

-- Syntax that PCRE2 would accept, but read in another way than Oniguruma does.
local DIFFERS_IN_CLASS = { "^%[", "^&&" }
local DIFFERS_OUTSIDE = {
  "^{[%d,]+}%+", "^{%d+}%?", "^{,", "^%(%?[^:=!<>i]", "^%(%?i[^:]", "^%(%*",
}
--- A repeat that falls short reaches no callout, so it must not be able to go far.
local LONG_COUNT = "^{%d%d%d%d+"

local CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc "
  .. "Cf Cs Co Cn"

--- PCRE2 cannot take a property from a class of categories, but it can leave out all the others.
local function without_subtraction(before, kept, taken)
  local others = CATEGORIES:gsub("(%u)(%l) ?", function(major, minor)
    return kept:find("{" .. major .. minor .. "?}") and "" or ("\\p{%s%s}"):format(major, minor)
  end)
  return before ~= "\\" and kept:gsub("\\p{%u%l?}", "") == ""
    and ("%s[^%s%s]"):format(before, taken, others)
end

--- Tells whether a repeat, a group or an alternative ends at `at`, outside any class or escape.
---@param pattern string
---@param at integer
---@param previous? string The part before.
---@return boolean
local function ends_choice(pattern, at, previous)
  local is_end = pattern:find("^[*+})|]", at) or pattern:find("^%?", at) and previous ~= "("
  return is_end and not (pattern:find("^[*+?]", at + 1) or pattern:find("^{%d+,?%d*}", at + 1))
    or false
end

---@param pattern string
---@return string? translated
---@return string? problem The part of it that has no translation.
return function(pattern)
  pattern = pattern:gsub("(.?)%[([\\p{}%a]+)&&%[^(\\p{%a+})%]%]", without_subtraction)
  local parts, at, is_in_class = {}, 1, false
  while at <= #pattern do
    local part = not is_in_class and pattern:match("^%[%^?%]?", at) or pattern:sub(at, at)
    local taken, problem = #part, not is_in_class and pattern:match(LONG_COUNT, at) or nil
    if part == "\\" then
      local escape, more = translate_escape(pattern, at)
      problem = not escape and pattern:sub(at, at + 1) or nil
      part, taken = escape or "", 2 + more
    end
    for _, syntax in ipairs(is_in_class and DIFFERS_IN_CLASS or DIFFERS_OUTSIDE) do
      problem = problem or pattern:match(syntax, at)
    end
    if problem then
      return nil, problem
    elseif not is_in_class and ends_choice(pattern, at, parts[#parts]) then
      part = part .. "(?C)"
    end
    is_in_class = part:sub(1, 1) == "[" or (is_in_class and part ~= "]")
    parts[#parts + 1], at = part, at + taken
  end
  return table.concat(parts)
end
