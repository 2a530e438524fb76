local columns = require("rille.data.columns")
local errors = require("rille.errors")
local json = require("rille.json")
local plural = require("rille.plural")

--- Rows that hold token ids in place of text, as indexed data does.
---@class rille.data.tokens
local M = {}

--- The label of a token that is not learnt.
M.IGNORED = -100

---@class rille.data.Tokens
---@field ids integer[]
---@field labels integer[] One for each id and not shifted: the id itself, or -100.
---@field lengths? integer[] Of the samples that are packed into it. They may pass its end.

--- Where one of these columns has 0, a token is not learnt.
local MASKS = { "attention_mask", "completion_mask", "assistant_masks" }

--- A column of whole numbers, if the row has it.
---@param count? integer How many it must hold.
---@return integer[]?
local function integers(row, where, name, count)
  local list, key = columns.find(row, { name })
  if key and not json.is_array(list) then
    errors.fail('%s: "%s" must be a list of whole numbers', where, key)
  elseif key and count and #list ~= count then
    errors.fail('%s: "%s" has %s for %s', where, key, plural(#list, "entry", "entries"),
      plural(count, "token"))
  end
  for _, entry in ipairs(list or {}) do
    if math.type(entry) ~= "integer" then
      errors.fail('%s: "%s" holds %s, which is not a whole number', where, key, json.encode(entry))
    end
  end
  return list
end

local function packed_lengths(row, where, name, needed)
  local lengths, sum = integers(row, where, name), 0
  for _, length in ipairs(lengths or {}) do
    sum = length > 0 and sum + math.min(length, needed) or -math.huge
  end
  if lengths and sum < needed then
    errors.fail('%s: "%s" must be lengths above 0 that cover the tokens to learn', where, name)
  end
  return lengths
end

--- A row's `input_ids` and `labels`, if it has ids. Without labels or masks, every token is learnt.
--- What follows the last labelled token is padding or has no effect, and is cut off.
---@param row table
---@param where string
---@param prefix string Begins the columns' names: "", "chosen_" or "rejected_".
---@return rille.data.Tokens?
function M.read(row, where, prefix)
  local ids = integers(row, where, prefix .. "input_ids")
  if not ids then
    return nil
  end
  local labels_key, last = prefix .. "labels", 0
  local labels = table.move(integers(row, where, labels_key, #ids) or ids, 1, #ids, 1, {})
  for _, name in ipairs(MASKS) do
    for at, bit in ipairs(integers(row, where, prefix .. name, #ids) or {}) do
      labels[at] = bit == 0 and M.IGNORED or labels[at]
    end
  end
  for at, label in ipairs(labels) do
    if label ~= M.IGNORED and label ~= ids[at] then
      errors.fail('%s: entry %d of "%s" is neither -100 nor the token at that place', where, at,
        labels_key)
    end
    last = label ~= M.IGNORED and at or last
  end
  if last == 0 then
    errors.fail("%s: its labels and masks leave no token to learn", where)
  end
  local attended, first = integers(row, where, prefix .. "attention_mask") or {}, 1
  while attended[first] == 0 do -- padding on the left
    first = first + 1
  end
  return { ids = table.move(ids, first, last, 1, {}),
    labels = table.move(labels, first, last, 1, {}),
    lengths = packed_lengths(row, where, prefix .. "seq_lengths", last - first + 1) }
end

--- The samples that are packed into a row's tokens, or else those alone.
---@param packed rille.data.Tokens|rille.data.Conversation
---@return rille.data.Tokens[]
function M.unpack(packed)
  local parts, done, count = {}, 0, #packed.ids
  for _, length in ipairs(packed.lengths or { count }) do
    local last = done + math.min(length, count - done)
    parts[#parts + 1] = last > done and { ids = table.move(packed.ids, done + 1, last, 1, {}),
      labels = table.move(packed.labels, done + 1, last, 1, {}) } or nil
    done = last
  end
  return parts
end

return M
