local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.tokenizer")
local json = require("rille.json")
local unicode = require("rille.text.unicode")

--- Reads a tokenizer.json, and refuses by name whatever in it rille would not carry out.
---@class rille.text.tokenizer_file
local M = {}

---@class rille.TokenizerFile
---@field path string
---@field bpe rille.host.Bpe With its split patterns added.
---@field size integer The highest id + 1.
---@field added rille.AddedToken[]
---@field added_ids table<string, integer> By content.
---@field is_nfc boolean
---@field before integer[] The ids that the post-processor puts before a text.
---@field after integer[]
---@field package is_byte_level? boolean
local File = {}
File.__index = File

local GPT2_PATTERN = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

---@param format string
---@param ... any
function File:fail(format, ...)
  errors.fail("%s: %s", self.path, format:format(...))
end

--- A field, which must be of a kind: "list", "object", "integer" or a Lua type.
---@param object any
---@param name string
---@param kind string
---@param default? any Stands for an absent or null field, which is otherwise an error.
---@return any
function File:field(object, name, kind, default)
  local value = json.null
  if json.is_object(object) and object[name] ~= nil then
    value = object[name]
  end
  if value == json.null then
    return default == nil and self:fail('"%s" is missing', name) or default
  end
  ---@type string
  local actual = math.type(value) or type(value)
  if actual == "table" then
    actual = json.is_array(value) and "list" or "object"
  end
  if actual ~= kind then
    self:fail('"%s" is of type %s, not %s', name, actual, kind)
  end
  return value
end

--- Calls the reader of each step of a stage, which is null, one step, or a Sequence of them.
---@param stage any
---@param stage_name string
---@param list_name string The field of a Sequence that holds its steps.
---@param readers table<string, fun(file: rille.TokenizerFile, step: table)>
function File:read_stage(stage, stage_name, list_name, readers)
  if stage == nil or stage == json.null then
    return
  end
  local kind = self:field(stage, "type", "string")
  if kind == "Sequence" then
    for _, step in ipairs(self:field(stage, list_name, "list")) do
      self:read_stage(step, stage_name, list_name, readers)
    end
  elseif readers[kind] then
    readers[kind](self, stage)
  else
    local supported = table.concat(json.keys(readers), ", ")
    self:fail("the %s %s is not supported, only %s", stage_name, kind, supported)
  end
end

--- Turns one of Oniguruma's escapes, in which tokenizer.json is written, into PCRE2's.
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

---@param pattern string
---@return string
function File:translate_pattern(pattern)
  local parts, at, is_in_class = {}, 1, false
  while at <= #pattern do
    local part, taken = pattern:sub(at, at), 1
    local problem
    if part == "\\" then
      local escape, more = translate_escape(pattern, at)
      problem = not escape and pattern:sub(at, at + 1) or nil
      part, taken = escape or "", 2 + more
    end
    for _, syntax in ipairs(is_in_class and DIFFERS_IN_CLASS or DIFFERS_OUTSIDE) do
      problem = problem or pattern:match(syntax, at)
    end
    if problem then
      self:fail("%s in the split pattern %s is not supported", problem, pattern)
    end
    is_in_class = part == "[" or (is_in_class and part ~= "]")
    parts[#parts + 1], at = part, at + taken
  end
  return table.concat(parts)
end

---@param pattern string
---@param keeps_gaps boolean
function File:add_split(pattern, keeps_gaps)
  if self.is_byte_level then
    self:fail("a pre_tokenizer after ByteLevel is not supported")
  end
  local _, problem = self.bpe:add_split(self:translate_pattern(pattern), keeps_gaps)
  if problem then
    self:fail("%s, in %s", problem, pattern)
  end
end

local NORMALIZERS = {}

---@param file rille.TokenizerFile
function NORMALIZERS.NFC(file)
  file.is_nfc = true
end

local PRE_TOKENIZERS = {}

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.Split(file, step)
  local behavior = file:field(step, "behavior", "string")
  local is_inverted = file:field(step, "invert", "boolean", false)
  if behavior ~= "Isolated" and not (behavior == "Removed" and is_inverted) then
    file:fail("the Split behavior %s is not supported, only Isolated", behavior)
  end
  local pattern = file:field(step, "pattern", "object")
  local regex = file:field(pattern, "Regex", "string", false)
    or file:field(pattern, "String", "string"):gsub("%p", "\\%0")
  file:add_split(regex, behavior == "Isolated")
end

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.Digits(file, step)
  file:add_split(file:field(step, "individual_digits", "boolean") and [[\p{N}]] or [[\p{N}+]], true)
end

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.ByteLevel(file, step)
  if file:field(step, "add_prefix_space", "boolean") then
    file:fail("add_prefix_space in the ByteLevel pre_tokenizer is not supported")
  elseif file.is_byte_level then
    file:fail("a second ByteLevel pre_tokenizer is not supported")
  elseif file:field(step, "use_regex", "boolean", true) then
    file:add_split(GPT2_PATTERN, true)
  end
  file.is_byte_level = true
end

local POST_PROCESSORS = {}

-- This one changes only offsets, which rille does not report.
function POST_PROCESSORS.ByteLevel() end

---@param file rille.TokenizerFile
---@param step table
function POST_PROCESSORS.TemplateProcessing(file, step)
  if #file.before + #file.after > 0 then
    file:fail("a second TemplateProcessing is not supported")
  end
  local texts = 0
  for _, item in ipairs(file:field(step, "single", "list")) do
    if file:field(item, "Sequence", "object", false) then
      texts = texts + 1
    else
      local name = file:field(file:field(item, "SpecialToken", "object"), "id", "string")
      local token = file:field(file:field(step, "special_tokens", "object"), name, "object")
      for _, id in ipairs(file:field(token, "ids", "list")) do
        if math.type(id) ~= "integer" or id < 0 or id >= file.size then
          file:fail("the post_processor gives %s the id %s, which no token has", name, id)
        end
        table.insert(texts == 0 and file.before or file.after, id)
      end
    end
  end
  if texts ~= 1 then
    file:fail("a TemplateProcessing that holds the text %d times is not supported", texts)
  end
end

---@param model table
function File:check_model(model)
  for _, name in ipairs({ "dropout", "continuing_subword_prefix", "end_of_word_suffix" }) do
    local value = model[name]
    if value ~= nil and value ~= json.null and value ~= "" and value ~= 0 then
      self:fail("model.%s is not supported", name)
    end
  end
  self:field(model, "ignore_merges", "boolean", false)
  -- These two act only on a byte that has no token.
  local fallback = self:field(model, "byte_fallback", "boolean", false) and "byte_fallback"
    or self:field(model, "unk_token", "string", false) and "unk_token"
  for byte = 0, 255 do
    if fallback and not self.bpe:id(host.spell(string.char(byte))) then
      self:fail("model.%s is not supported", fallback)
    end
  end
end

--- Applies the normalizer.
---@param text string
---@return string
function File:normalize(text)
  return self.is_nfc and unicode.nfc(text) or text
end

--- Adds an entry of `added_tokens`.
---@param entry any
---@param id integer
function File:add_token(entry, id)
  local token = { id = id, content = self:field(entry, "content", "string") }
  for _, flag in ipairs({ "special", "lstrip", "rstrip", "single_word" }) do
    token[flag] = self:field(entry, flag, "boolean", false)
  end
  token.normalized = self:field(entry, "normalized", "boolean", not token.special)
  -- The tokenizers library numbers added tokens itself, whatever the file says.
  local due = self.added_ids[token.content] or self.bpe:id(token.content) or self.size
  if token.content == "" then
    self:fail("the added token %d is empty", id)
  elseif id ~= due then
    self:fail("the added token %s has the id %d, where %d is due", token.content, id, due)
  end
  self.size = math.max(self.size, id + 1)
  self.added[#self.added + 1], self.added_ids[token.content] = token, id
  token.content = token.normalized and self:normalize(token.content) or token.content
end

--- Reads the file.
---@param path string
---@return rille.TokenizerFile
function M.read(path)
  local bpe, rest = host.load(fs.read(path))
  if not bpe then
    errors.fail("%s: %s", path, rest)
  end
  ---@cast bpe -nil
  local document = json.decode(rest, path)
  local file = setmetatable({ path = path, bpe = bpe, size = bpe:size(), is_nfc = false }, File)
  file.added, file.added_ids, file.before, file.after = {}, {}, {}, {}
  file:read_stage(document.normalizer, "normalizer", "normalizers", NORMALIZERS)
  for _, entry in ipairs(file:field(document, "added_tokens", "list", {})) do
    file:add_token(entry, file:field(entry, "id", "integer"))
  end
  file:read_stage(document.pre_tokenizer, "pre_tokenizer", "pretokenizers", PRE_TOKENIZERS)
  file:read_stage(document.post_processor, "post_processor", "processors", POST_PROCESSORS)
  local decoder = file:field(file:field(document, "decoder", "object"), "type", "string")
  if not file.is_byte_level then
    file:fail("a tokenizer without a ByteLevel pre_tokenizer is not supported")
  elseif decoder ~= "ByteLevel" then
    file:fail("the decoder %s is not supported, only ByteLevel", decoder)
  end
  file:check_model(document.model)
  -- transformers leaves its last call's settings in the files it saves, and resets them in use.
  for _, name in ipairs({ "truncation", "padding" }) do
    if file:field(document, name, "object", false) then
      require("rille.run.terminal").warn(("%s: its %s is not applied"):format(path, name))
    end
  end
  return file
end

return M
