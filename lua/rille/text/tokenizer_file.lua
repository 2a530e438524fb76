local decoders = require("rille.text.decoders")
local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.tokenizer")
local json = require("rille.json")
local to_pcre2 = require("rille.text.to_pcre2")
local unicode = require("rille.unicode")

--- Reads a tokenizer.json, and refuses by name whatever in it rille would not carry out.
---@class rille.text.tokenizer_file
local M = {}

---@class rille.TokenizerFile
---@field path string
---@field bpe rille.host.Bpe With its split patterns added.
---@field size integer The highest id + 1.
---@field added rille.AddedToken[]
---@field added_ids table<string, integer> By content.
---@field normalizers (fun(text: string, is_inside?: boolean): string)[]
---@field metaspace? { mark: string, scheme: string }
---@field decoders rille.DecoderStep[] None if it is byte-level.
---@field replacements string[][] What the decoders replace in any token, and by what.
---@field has_byte_tokens? boolean
---@field before integer[] The ids that the post-processor puts before a text.
---@field after integer[]
---@field is_byte_level? boolean
---@field package has_splits? boolean
---@field package steps integer
local File = {}
File.__index = File

local MOST_STEPS = 64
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
  self.steps = self.steps + 1
  if stage == nil or stage == json.null then
    return
  elseif self.steps > MOST_STEPS then
    self:fail("more than %d steps are not supported", MOST_STEPS)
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

---@param pattern string
---@param keeps_gaps boolean
---@param joins? "previous"|"next"
function File:add_split(pattern, keeps_gaps, joins)
  if self.is_byte_level then
    self:fail("a pre_tokenizer after ByteLevel is not supported")
  end
  local translated, part = to_pcre2(pattern)
  if not translated then
    self:fail("%s in the split pattern %s is not supported", part, pattern)
  end
  local _, problem = self.bpe:add_split(translated --[[@as string]], keeps_gaps, joins)
  if problem then
    self:fail("%s, in %s", problem, pattern)
  end
  self.has_splits = true
end

--- A field that holds a short text, as what replaces or precedes other text must be.
---@param object any
---@param name string
---@return string
function File:short_text(object, name)
  local text = self:field(object, name, "string")
  return #text > 0 and #text <= 4 and text or self:fail('"%s" must have 1 to 4 bytes', name)
end

--- What a Replace step looks for, and what it puts there.
---@param step table
---@return string, string
function File:replacement(step)
  local pattern = self:field(step, "pattern", "object")
  if self:field(pattern, "Regex", "string", false) then
    self:fail("a Replace with a Regex is not supported")
  end
  return self:short_text(pattern, "String"), self:short_text(step, "content")
end

--- A Metaspace step's mark for a space, and where it puts one before a text.
---@param step table
---@return string, string
function File:metaspace_of(step)
  local has_prefix = self:field(step, "add_prefix_space", "boolean", true)
  local scheme = self:field(step, "prepend_scheme", "string", has_prefix and "always" or "never")
  if scheme ~= "always" and scheme ~= "first" and scheme ~= "never" then
    self:fail("the prepend_scheme %s is not supported", scheme)
  end
  return self:short_text(step, "replacement"), scheme
end

local NORMALIZERS = {}

---@param file rille.TokenizerFile
function NORMALIZERS.NFC(file)
  table.insert(file.normalizers, unicode.nfc)
end

---@param file rille.TokenizerFile
---@param step table
function NORMALIZERS.Prepend(file, step)
  local prefix = file:short_text(step, "prepend")
  table.insert(file.normalizers, function(text, is_inside)
    return (text == "" or is_inside) and text or prefix .. text
  end)
end

---@param file rille.TokenizerFile
---@param step table
function NORMALIZERS.Replace(file, step)
  local old, new = file:replacement(step)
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
  local mark, scheme = file:metaspace_of(step)
  file.metaspace = { mark = mark, scheme = scheme }
  if file:field(step, "split", "boolean", true) then
    file:add_split(mark:gsub("%p", "\\%0"), true, "next")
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
  file:add_split(regex, behavior ~= "Removed", joins)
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

local DECODERS = {}

---@param file rille.TokenizerFile
---@param step table
function DECODERS.Replace(file, step)
  local old, new = file:replacement(step)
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
  local mark, scheme = file:metaspace_of(step)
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
    decoders.strip(file:short_text(step, "content"), file:field(step, "start", "integer")))
end

---@param decoder table
function File:read_decoder(decoder)
  local kind = self:field(decoder, "type", "string")
  if self.is_byte_level and kind ~= "ByteLevel" then
    self:fail("the decoder %s is not supported after a ByteLevel pre_tokenizer", kind)
  elseif kind == "ByteLevel" and not self.is_byte_level then
    self:fail("a ByteLevel decoder without a ByteLevel pre_tokenizer is not supported")
  elseif not self.is_byte_level then
    self:read_stage(decoder, "decoder", "decoders", DECODERS)
  end
end

---@param model table
function File:read_model(model)
  for _, name in ipairs({ "dropout", "continuing_subword_prefix", "end_of_word_suffix" }) do
    local value = model[name]
    if value ~= nil and value ~= json.null and value ~= "" and value ~= 0 then
      self:fail("model.%s is not supported", name)
    end
  end
  self:field(model, "ignore_merges", "boolean", false)
  local byte_fallback = self:field(model, "byte_fallback", "boolean", false)
  local unknown = self:field(model, "unk_token", "string", false)
  if not self.is_byte_level then
    local id = unknown and (self.bpe:id(unknown) or self:fail("model.unk_token is no token")) or nil
    self.bpe:use_characters(byte_fallback, id, self:field(model, "fuse_unk", "boolean", false))
    return
  end
  -- These two act only on a byte that has no token.
  local fallback = byte_fallback and "byte_fallback" or unknown and "unk_token"
  for byte = 0, 255 do
    if fallback and not self.bpe:id(host.spell(string.char(byte))) then
      self:fail("model.%s is not supported", fallback)
    end
  end
end

--- Applies the normalizer.
---@param text string
---@param is_inside? boolean It goes on from other text, so nothing is put before it.
---@return string
function File:normalize(text, is_inside)
  for _, step in ipairs(self.normalizers) do
    text = step(text, is_inside)
    if #text > host.max_text_bytes // 3 then -- leaves room for marking its spaces
      self:fail("the normalizer makes a text too long, of %d bytes", #text)
    end
  end
  return text
end

--- Applies a Metaspace pre-tokenizer, but for its split.
---@param text string
---@param place "first"|"later"|"inside" It is the start, or follows an added token or other text.
---@return string
function File:mark_spaces(text, place)
  if not self.metaspace then
    return text
  end
  local mark, scheme = self.metaspace.mark, self.metaspace.scheme
  local is_due = scheme == "always" and place ~= "inside" or scheme == "first" and place == "first"
  text = decoders.replaced(text, " ", mark)
  return is_due and text:sub(1, #mark) ~= mark and mark .. text or text
end

--- The bytes of a token's spelling, where it is not the first of a text.
---@param spelling string
---@return string
function File:unspell(spelling)
  for _, pair in ipairs(self.replacements) do
    spelling = decoders.replaced(spelling, pair[1], pair[2])
  end
  return self.is_byte_level and host.unspell(spelling)
    or self.has_byte_tokens and decoders.byte_of(spelling) or spelling
end

--- The id of the model's token that is exactly these bytes.
---@param bytes string
---@return integer?
function File:id_of(bytes)
  local spelling = self.is_byte_level and host.spell(bytes) or bytes
  for _, pair in ipairs(self.replacements) do
    spelling = decoders.replaced(spelling, pair[2], pair[1])
  end
  local is_byte = self.has_byte_tokens and #bytes == 1
  return self.bpe:id(spelling) or is_byte and self.bpe:id(("<0x%02X>"):format(bytes:byte())) or nil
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
  local file = setmetatable({ path = path, bpe = bpe, size = bpe:size(), steps = 0 }, File)
  file.normalizers, file.decoders, file.replacements = {}, {}, {}
  file.added, file.added_ids, file.before, file.after = {}, {}, {}, {}
  file:read_stage(document.normalizer, "normalizer", "normalizers", NORMALIZERS)
  for _, entry in ipairs(file:field(document, "added_tokens", "list", {})) do
    file:add_token(entry, file:field(entry, "id", "integer"))
  end
  file:read_stage(document.pre_tokenizer, "pre_tokenizer", "pretokenizers", PRE_TOKENIZERS)
  file:read_stage(document.post_processor, "post_processor", "processors", POST_PROCESSORS)
  file:read_decoder(file:field(document, "decoder", "object"))
  file:read_model(document.model)
  -- transformers leaves its last call's settings in the files it saves, and resets them in use.
  for _, name in ipairs({ "truncation", "padding" }) do
    if file:field(document, name, "object", false) then
      require("rille.terminal").warn(("%s: its %s is not applied"):format(path, name))
    end
  end
  return file
end

return M
