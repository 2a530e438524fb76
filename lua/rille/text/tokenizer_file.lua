local STAGES = require("rille.text.tokenizer_steps")
local decoders = require("rille.text.decoders")
local errors = require("rille.errors")
local host = require("rille.host.tokenizer")
local json = require("rille.json")
local model_files = require("rille.hub.model_files")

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
---@field has_splits? boolean
---@field package steps integer
local File = {}
File.__index = File

local MOST_STEPS, MOST_TOKEN_BYTES, MOST_GROWTH = 64, 1024, 4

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
function File:read_stage(stage, stage_name)
  local readers = STAGES[stage_name].readers
  self.steps = self.steps + 1
  if stage == nil or stage == json.null then
    return
  elseif self.steps > MOST_STEPS then
    self:fail("more than %d steps are not supported", MOST_STEPS)
  end
  local kind = self:field(stage, "type", "string")
  if kind == "Sequence" then
    for _, step in ipairs(self:field(stage, STAGES[stage_name].list, "list")) do
      self:read_stage(step, stage_name)
    end
  elseif readers[kind] then
    readers[kind](self, stage)
  else
    local supported = table.concat(json.keys(readers), ", ")
    self:fail("the %s %s is not supported, only %s", stage_name, kind, supported)
  end
end

---@param decoder table
function File:read_decoder(decoder)
  local kind = self:field(decoder, "type", "string")
  if self.is_byte_level and kind ~= "ByteLevel" then
    self:fail("the decoder %s is not supported after a ByteLevel pre_tokenizer", kind)
  elseif kind == "ByteLevel" and not self.is_byte_level then
    self:fail("a ByteLevel decoder without a ByteLevel pre_tokenizer is not supported")
  elseif not self.is_byte_level then
    self:read_stage(decoder, "decoder")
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

--- Tells whether a text has grown more than any one step makes it. Steps that feed each other would
--- lengthen it without bound.
---@param text string
---@param original string
---@return boolean
local function is_overgrown(text, original)
  return #text > MOST_GROWTH * (#original + MOST_STEPS)
end

--- Applies the normalizer.
---@param text string
---@param is_inside? boolean It goes on from other text, so nothing is put before it.
---@return string
function File:normalize(text, is_inside)
  local normal = text
  for _, step in ipairs(self.normalizers) do
    normal = step(normal, is_inside)
    if is_overgrown(normal, text) then
      self:fail("the normalizer makes a text more than %d times as long", MOST_GROWTH)
    end
  end
  return normal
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
    if is_overgrown(spelling, bytes) then
      return nil
    end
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
  elseif #token.content > MOST_TOKEN_BYTES then
    self:fail("the added token %d is longer than %d bytes", id, MOST_TOKEN_BYTES)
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
  local bpe, rest = host.load(model_files.read(path))
  if not bpe then
    errors.fail("%s: %s", path, rest)
  end
  ---@cast bpe -nil
  local document = json.decode(rest, path)
  local file = setmetatable({ path = path, bpe = bpe, size = bpe:size(), steps = 0 }, File)
  file.normalizers, file.decoders, file.replacements = {}, {}, {}
  file.added, file.added_ids, file.before, file.after = {}, {}, {}, {}
  file:read_stage(document.normalizer, "normalizer")
  for _, entry in ipairs(file:field(document, "added_tokens", "list", {})) do
    file:add_token(entry, file:field(entry, "id", "integer"))
  end
  file:read_stage(document.pre_tokenizer, "pre_tokenizer")
  file:read_stage(document.post_processor, "post_processor")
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
