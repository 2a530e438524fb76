--- Reads the steps of a tokenizer.json, each of which adds what it does to the file in hand.
local decoders = require("rille.text.decoders")
local to_pcre2 = require("rille.text.to_pcre2")
local unicode = require("rille.unicode")

local MOST_PATTERN_BYTES, MOST_IDS_AROUND = 4096, 1024
local GPT2_PATTERN = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

---@param file rille.TokenizerFile
---@param pattern string
---@param keeps_gaps boolean
---@param joins? "previous"|"next"
local function add_split(file, pattern, keeps_gaps, joins)
  if file.is_byte_level then
    file:fail("a pre_tokenizer after ByteLevel is not supported")
  elseif #pattern > MOST_PATTERN_BYTES then
    file:fail("a split pattern is longer than %d bytes", MOST_PATTERN_BYTES)
  end
  local translated, part = to_pcre2(pattern)
  if not translated then
    file:fail("%s in the split pattern %s is not supported", part, pattern)
  end
  local _, problem = file.bpe:add_split(translated --[[@as string]], keeps_gaps, joins)
  if problem then
    file:fail("%s, in %s", problem, pattern)
  end
  file.has_splits = true
end

--- A field that holds a short text, as what replaces or precedes other text must be.
---@param file rille.TokenizerFile
---@param object any
---@param name string
---@return string
local function short_text(file, object, name)
  local text = file:field(object, name, "string")
  return #text > 0 and #text <= 4 and text or file:fail('"%s" must have 1 to 4 bytes', name)
end

--- What a Replace step looks for, and what it puts there.
---@param file rille.TokenizerFile
---@param step table
---@return string, string
local function replacement(file, step)
  local pattern = file:field(step, "pattern", "object")
  if file:field(pattern, "Regex", "string", false) then
    file:fail("a Replace with a Regex is not supported")
  end
  return short_text(file, pattern, "String"), short_text(file, step, "content")
end

--- A Metaspace step's mark for a space, and where it puts one before a text.
---@param file rille.TokenizerFile
---@param step table
---@return string, string
local function metaspace_of(file, step)
  local has_prefix = file:field(step, "add_prefix_space", "boolean", true)
  local scheme = file:field(step, "prepend_scheme", "string", has_prefix and "always" or "never")
  if scheme ~= "always" and scheme ~= "first" and scheme ~= "never" then
    file:fail("the prepend_scheme %s is not supported", scheme)
  end
  return short_text(file, step, "replacement"), scheme
end

local NORMALIZERS = {}

---@param file rille.TokenizerFile
function NORMALIZERS.NFC(file)
  table.insert(file.normalizers, unicode.nfc)
end

---@param file rille.TokenizerFile
---@param step table
function NORMALIZERS.Prepend(file, step)
  local prefix = short_text(file, step, "prepend")
  table.insert(file.normalizers, function(text, is_inside)
    return (text == "" or is_inside) and text or prefix .. text
  end)
end

---@param file rille.TokenizerFile
---@param step table
function NORMALIZERS.Replace(file, step)
  local old, new = replacement(file, step)
  table.insert(file.normalizers, function(text) return decoders.replaced(text, old, new) end)
end

local PRE_TOKENIZERS = {}

local JOINS = { MergedWithPrevious = "previous", MergedWithNext = "next" }

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.Metaspace(file, step)
  if file.has_splits or file.metaspace or file.is_byte_level then
    file:fail("a Metaspace after another pre_tokenizer is not supported")
  end
  local mark, scheme = metaspace_of(file, step)
  file.metaspace = { mark = mark, scheme = scheme }
  if file:field(step, "split", "boolean", true) then
    add_split(file, mark:gsub("%p", "\\%0"), true, "next")
  end
end

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.Split(file, step)
  local behavior = file:field(step, "behavior", "string")
  local is_inverted = file:field(step, "invert", "boolean", false)
  local pattern = file:field(step, "pattern", "object")
  local joins = not is_inverted and not pattern.Regex and JOINS[behavior] or nil
  if behavior ~= "Isolated" and not (behavior == "Removed" and is_inverted) and not joins then
    file:fail("the Split behavior %s is not supported with this pattern", behavior)
  end
  local regex = file:field(pattern, "Regex", "string", false)
    or file:field(pattern, "String", "string"):gsub("%p", "\\%0")
  add_split(file, regex, behavior ~= "Removed", joins)
end

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.Digits(file, step)
  local is_each_alone = file:field(step, "individual_digits", "boolean")
  add_split(file, is_each_alone and [[\p{N}]] or [[\p{N}+]], true)
end

---@param file rille.TokenizerFile
---@param step table
function PRE_TOKENIZERS.ByteLevel(file, step)
  if file:field(step, "add_prefix_space", "boolean") then
    file:fail("add_prefix_space in the ByteLevel pre_tokenizer is not supported")
  elseif file.is_byte_level then
    file:fail("a second ByteLevel pre_tokenizer is not supported")
  elseif file:field(step, "use_regex", "boolean", true) then
    add_split(file, GPT2_PATTERN, true)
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
        elseif #file.before + #file.after == MOST_IDS_AROUND then
          file:fail("the post_processor adds more than %d tokens", MOST_IDS_AROUND)
        end
        table.insert(texts == 0 and file.before or file.after, id)
      end
    end
  end
  if texts ~= 1 then
    file:fail("a TemplateProcessing that holds the text %d times is not supported", texts)
  end
end

local DECODERS = {}

---@param file rille.TokenizerFile
---@param step table
function DECODERS.Replace(file, step)
  local old, new = replacement(file, step)
  if #new > #old then
    file:fail("a Replace decoder that lengthens the text is not supported")
  end
  table.insert(file.replacements, { old, new })
  table.insert(file.decoders,
    decoders.each(function(token) return decoders.replaced(token, old, new) end))
end

---@param file rille.TokenizerFile
---@param step table
function DECODERS.Metaspace(file, step)
  local mark, scheme = metaspace_of(file, step)
  table.insert(file.replacements, { mark, " " })
  table.insert(file.decoders, decoders.each(function(token, place)
    return decoders.replaced(token, mark, place == 1 and scheme ~= "never" and "" or " ")
  end))
end

---@param file rille.TokenizerFile
function DECODERS.ByteFallback(file)
  file.has_byte_tokens = true
  table.insert(file.decoders, decoders.join_bytes)
end

---@param file rille.TokenizerFile
function DECODERS.Fuse(file)
  table.insert(file.decoders, decoders.fuse)
end

---@param file rille.TokenizerFile
---@param step table
function DECODERS.Strip(file, step)
  if file:field(step, "stop", "integer") ~= 0 then
    file:fail("a Strip decoder with a stop is not supported")
  end
  table.insert(file.decoders,
    decoders.strip(short_text(file, step, "content"), file:field(step, "start", "integer")))
end

--- By stage: the field of a Sequence that holds its steps, and the reader of each type of step.
---@type table<string, { list: string, readers: table<string, function> }>
return {
  normalizer = { list = "normalizers", readers = NORMALIZERS },
  pre_tokenizer = { list = "pretokenizers", readers = PRE_TOKENIZERS },
  post_processor = { list = "processors", readers = POST_PROCESSORS },
  decoder = { list = "decoders", readers = DECODERS },
}
