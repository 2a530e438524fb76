local File = require("rille.data.file")
local errors = require("rille.errors")
local format = require("rille.data.indexed.format")
local json = require("rille.json")
local plural = require("rille.plural")
local tokens = require("rille.data.tokens")

--- The rows of indexed data. A row has a list of numbers for each field, unless it is a prompt for
--- RL: then it has `prompt_ids`, its other fields as text, and `labels` as its `answer`.
---@class rille.data.Indexed: rille.data.Source
---@field private prefix string
---@field private fields table[]
local Indexed = {}
Indexed.__index = Indexed

local HEADER_BYTES = string.packsize(format.HEADER)

local function open_field(prefix, name)
  local index = File.open(format.stem(prefix, name) .. ".idx")
  local magic, version, kind, count, boundaries = string.unpack(format.HEADER,
    index:head(HEADER_BYTES) .. ("\0"):rep(HEADER_BYTES))
  local room = index.size - HEADER_BYTES
  local problem = magic ~= format.MAGIC and "it does not begin with MMIDIDX"
    or version ~= format.VERSION and ("it has version %d, and rille reads 1"):format(version)
    or not format.TYPES[kind] and ("its elements have the unknown type %d"):format(kind)
    or (count < 0 or count > room // 12 or boundaries < 1 or boundaries > (room - 12 * count) // 8)
    and "it is cut short"
    or string.unpack("<i8", index:read(HEADER_BYTES + 12 * count + 8 * boundaries - 8, 8)) ~= count
    and "its last boundary is not its number of sequences"
  if problem then
    errors.fail("%s is not a sound index: %s", index.path, problem)
  end
  return { name = name, index = index, count = count, element = format.TYPES[kind],
    data = File.open(format.stem(prefix, name) .. ".bin") }
end

--- Opens the fields under a prefix. Gives nil if there is none.
---@param prefix string
---@return rille.data.Indexed?
function Indexed.open(prefix)
  local fields = {}
  for number, name in ipairs(format.fields(prefix)) do
    fields[number] = open_field(prefix, name)
    if fields[number].count ~= fields[1].count then
      errors.fail("%s: the field %s has %s, but %s has %d", prefix, fields[1].name,
        plural(fields[1].count, "row"), name, fields[number].count)
    end
  end
  return fields[1]
    and setmetatable({ prefix = prefix, fields = fields, count = fields[1].count }, Indexed)
end

local function bytes_of(field, row)
  local length = string.unpack("<i4", field.index:read(HEADER_BYTES + 4 * (row - 1), 4))
  local offset = string.unpack("<i8",
    field.index:read(HEADER_BYTES + 4 * field.count + 8 * (row - 1), 8))
  local size = length * string.packsize(field.element)
  if size < 0 or offset < 0 or size > field.data.size - offset then
    errors.fail("%s is cut short or does not go with its index: it lacks row %d", field.data.path,
      row)
  end
  field.data:check_row_size(size, row)
  return field.data:read(offset, size)
end

--- Labels for supervised training mirror the ids. Any others are the tokens of an answer.
local function is_prompt(ids, labels)
  if not labels or #labels ~= #ids then
    return true
  end
  local differs = false
  for at, label in ipairs(labels) do
    if label == tokens.IGNORED then
      return false
    end
    differs = differs or label ~= ids[at]
  end
  return differs
end

---@private
---@param ids integer[]
---@param index integer
---@return string|integer[]
function Indexed:as_text(ids, index)
  for _, id in ipairs(self.tokenizer and ids or {}) do
    if math.type(id) ~= "integer" or id < 0 or id >= self.tokenizer.size then
      errors.fail("%s: the model has no token %s; preprocess the data with its tokenizer",
        self:where(index), id)
    end
  end
  return self.tokenizer and self.tokenizer:decode(ids) or ids
end

--- Reads a row.
---@param index integer
---@return table
function Indexed:row(index)
  local row = json.object()
  for _, field in ipairs(self.fields) do
    row[field.name] = json.array(format.unpack(field.element, bytes_of(field, index)))
  end
  if not (row.input_ids and is_prompt(row.input_ids, row.labels)) then
    return row
  end
  local prompt = json.object({ prompt_ids = row.input_ids })
  row.input_ids, row.attention_mask = nil, nil
  for _, name in ipairs(json.keys(row)) do
    prompt[name] = self:as_text(row[name], index)
  end
  prompt.answer = prompt.labels or prompt.answer
  return prompt
end

--- A row's bytes in all fields.
---@param index integer
---@return string
function Indexed:digested(index)
  local parts = {}
  for number, field in ipairs(self.fields) do
    parts[number] = string.pack("<s4", bytes_of(field, index))
  end
  return table.concat(parts)
end

--- The prefix, and the row's number.
---@param index integer
---@return string
function Indexed:where(index)
  return ("%s, row %d"):format(self.prefix, index)
end

return Indexed
