local limits = require("rille.text.jinja.limits")
local lpeg = require("lpeg")
local strings = require("rille.text.jinja.strings")
local unicode = require("rille.unicode")

--- Cuts a template into tokens, and applies white space control with Jinja's `trim_blocks` and
--- `lstrip_blocks` on, as transformers has them.
---@class rille.text.jinja.lexer
local M = {}

---@class rille.jinja.Token
---@field kind "text"|"name"|"string"|"number"|"symbol"|"end" Tag delimiters are symbols.
---@field value any
---@field line integer

local C, Cc, Cp, Cs, P, R, S = lpeg.C, lpeg.Cc, lpeg.Cp, lpeg.Cs, lpeg.P, lpeg.R, lpeg.S

---@param digits string
---@param base integer
---@return string
local function escaped_character(digits, base)
  local code = tonumber(digits, base)
  if code > 0x10FFFF or (code >= 0xD800 and code <= 0xDFFF) then
    limits.fail("a string escapes U+%X, which is not a character", code)
  end
  return utf8.char(code)
end

local hex, octal = R("09", "af", "AF"), R("07")
local hex4 = hex * hex * hex * hex
local ESCAPES = { a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v" }
local coded = ("x" * C(hex * hex) + "u" * C(hex4) + "U" * C(hex4 * hex4)) * Cc(16)
  + C(octal * octal ^ -2) * Cc(8)
local escape = "\\" * coded / escaped_character
  + "\\" * C(S("abfnrtv")) / ESCAPES
  + P("\\\n") / ""
  + "\\" * C(S("\\'\"")) / "%1"

local function quoted(mark)
  return mark * Cs((escape + (1 - P(mark))) ^ 0) * mark
end

---@param text string
---@return number?
local function number_of(text)
  local number = tonumber((text:gsub("_", "")))
  if math.type(number) == "float" and not text:find("[.eE]") then
    limits.fail("the integer %.30s is beyond 64 bits", text)
  end
  return number
end

local digits = R("09") * (P("_") ^ -1 * R("09")) ^ 0
-- After a dot, digits are an index: `rows.0.1` holds no fraction.
local number = lpeg.B(".") * digits
  + digits * ("." * digits) ^ -1 * (S("eE") * S("+-") ^ -1 * digits) ^ -1
local letter = R("az", "AZ") + "_"
local symbol = P("**") + "//" + S("=!<>") * "=" + S("+-*/%~[](){}<>=.:|,")
local space = S(" \t\n\v\f") ^ 0
local TOKEN = (
  Cc("number") * (number / number_of)
  + Cc("name") * C(letter * (letter + R("09")) ^ 0)
  + Cc("string") * (quoted("'") + quoted('"'))
  + Cc("symbol") * C(symbol)
) * Cp()
local TAG_ENDS = {
  ["{%"] = C(S("+-") ^ -1) * C("%}") * Cp(),
  ["{{"] = C(P("-") ^ -1) * C("}}") * Cp(),
}
local MAX_NAME_BYTES = 256 -- so that a step pays for looking one up
local BRACE_DEPTHS = { ["{"] = 1, ["}"] = -1 }

---@class rille.jinja.Lexer
---@field source string
---@field at integer
---@field tokens rille.jinja.Token[]
local Lexer = {}
Lexer.__index = Lexer

---@param to integer
function Lexer:advance(to)
  limits.line = limits.line + select(2, self.source:sub(self.at, to - 1):gsub("\n", ""))
  self.at = to
end

---@param kind string
---@param value any
function Lexer:emit(kind, value)
  self.tokens[#self.tokens + 1] = { kind = kind, value = value, line = limits.line }
end

--- Emits the text up to a tag, less the white space that the tag takes away.
---@param stop integer
---@param sign string What follows the tag's opening: "-", "+" or nothing.
---@param is_block boolean
function Lexer:read_text(stop, sign, is_block)
  local text = self.source:sub(self.at, stop - 1)
  if sign == "-" then
    text = strings.strip(text, nil, "right")
  elseif sign == "" and is_block then
    local kept = #strings.strip(text, nil, "right")
    local line_end = text:match("^.*()\n", kept + 1)
    local is_line_start = self.at == 1 or self.source:sub(self.at - 1, self.at - 1) == "\n"
    text = text:sub(1, line_end or (kept == 0 and is_line_start and 0) or -1)
  end
  if text ~= "" then
    self:emit("text", text)
  end
  self:advance(stop)
end

--- Moves past the end of a tag, and the white space that it takes away.
---@param stop integer
---@param sign string
---@param is_block boolean
function Lexer:close_tag(stop, sign, is_block)
  if sign == "-" then
    stop = unicode.skip_forwards(self.source, stop, strings.is_space)
  elseif sign == "" and is_block then
    stop = self.source:match("^\n?()", stop)
  end
  self:advance(stop)
end

---@param opening string
function Lexer:read_tag(opening)
  self:emit("symbol", opening)
  local open_braces = 0
  while true do
    self:advance(space:match(self.source, self.at))
    local sign, closing, stop = TAG_ENDS[opening]:match(self.source, self.at)
    if stop and (open_braces == 0 or closing ~= "}}") then
      self:emit("symbol", closing)
      return self:close_tag(stop, sign, opening == "{%")
    end
    local kind, value, next_at = TOKEN:match(self.source, self.at)
    if not kind then
      local found = self.source:match(utf8.charpattern, self.at)
      if found == "'" or found == '"' or not found then
        limits.fail("a %s is never closed", found and "string" or "tag")
      end
      limits.fail("unexpected %s", strings.quote(found))
    elseif kind == "name" and #value > MAX_NAME_BYTES then
      limits.fail("a name is longer than %d bytes", MAX_NAME_BYTES)
    end
    open_braces = open_braces + (kind == "symbol" and BRACE_DEPTHS[value] or 0)
    self:emit(kind, value)
    self:advance(next_at)
  end
end

function Lexer:read_comment()
  local closing = self.source:find("#}", self.at, true) or limits.fail("a comment is never closed")
  local sign = closing > self.at and self.source:match("^[+-]?", closing - 1) or ""
  self:close_tag(closing + 2, sign, true)
end

--- Reads a raw block, if one starts here.
---@return boolean
function Lexer:read_raw()
  local sign, stop = self.source:match("^%s*raw%s*(%-?)%%}()", self.at)
  if not stop then
    return false
  end
  self:close_tag(stop, sign, false)
  local start, before, after, last =
    self.source:match("(){%%([+-]?)%s*endraw%s*([+-]?)%%}()", self.at)
  self:read_text(start or limits.fail("raw is never closed"), before, true)
  self:close_tag(last, after, true)
  return true
end

--- The tokens of a template, the last of kind "end".
---@param source string Valid UTF-8.
---@return rille.jinja.Token[]
function M.tokenize(source)
  source = source:gsub("^\u{FEFF}", ""):gsub("\r\n?", "\n"):gsub("\n$", "")
  local lexer = setmetatable({ source = source, at = 1, tokens = {} }, Lexer)
  local start, opening, sign, stop = source:match("()({[{%%#])([+-]?)()")
  while start do
    lexer:read_text(start, sign, opening ~= "{{")
    lexer:advance(stop)
    if opening == "{#" then
      lexer:read_comment()
    elseif opening == "{{" or not lexer:read_raw() then
      lexer:read_tag(opening)
    end
    start, opening, sign, stop = source:match("()({[{%%#])([+-]?)()", lexer.at)
  end
  lexer:read_text(#source + 1, "", false)
  lexer:emit("end", "end of the template")
  return lexer.tokens
end

return M
