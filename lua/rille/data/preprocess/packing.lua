local IGNORED = require("rille.data.tokens").IGNORED
local format = require("rille.data.indexed.format")
local fs = require("rille.fs")
local numbers = require("rille.host.rows").numbers
local search = require("rille.data.search")

--- Packs samples into rows of one length. They wait in a temporary file until all are known.
---@class rille.data.Packer
---@field private spool file*
---@field private add_to_spool fun(bytes: string)
---@field private offsets table<integer, integer[]> Of the samples of each length.
---@field private lengths integer[] Those that some sample has.
local Packer = {}
Packer.__index = Packer

--- A packer with no sample yet.
---@return rille.data.Packer
function Packer.new()
  local spool, add_to_spool = fs.temporary_file()
  return setmetatable({ spool = spool, add_to_spool = add_to_spool, offsets = {}, lengths = {} },
    Packer)
end

--- Adds a sample that has `input_ids` and `labels`. Nil stands for one that is left out.
---@param sample? table<string, integer[]>
function Packer:add(sample)
  if not sample then
    return
  end
  local length = #sample.input_ids
  if not self.offsets[length] then
    self.offsets[length], self.lengths[#self.lengths + 1] = numbers(), length
  end
  self.offsets[length][#self.offsets[length] + 1] = self.spool:seek()
  self.add_to_spool(format.pack("i4", sample.input_ids) .. format.pack("i4", sample.labels))
end

--- Writes rows of `seq_length` tokens. Each is filled up to one less than that, always with the
--- longest sample that still fits, and then padded. `seq_lengths` tells its samples apart.
---@param writer rille.data.indexed.Writer
---@param seq_length integer Greater than the length of any sample.
---@param pad_id integer
function Packer:write(writer, seq_length, pad_id)
  local lengths, taken, room = self.lengths, {}, 0
  local function fits(index)
    return lengths[index] <= room
  end
  table.sort(lengths)
  while #lengths > 0 do
    local row = { input_ids = {}, labels = {}, attention_mask = {}, seq_lengths = {} }
    room = seq_length - 1
    while #lengths > 0 and fits(1) do
      local place = search(#lengths, fits)
      local length = lengths[place]
      taken[length] = (taken[length] or 0) + 1
      self.spool:seek("set", self.offsets[length][taken[length]])
      local both = format.unpack("i4", self.spool:read(8 * length))
      table.move(both, 1, length, #row.input_ids + 1, row.input_ids)
      table.move(both, length + 1, 2 * length, #row.labels + 1, row.labels)
      row.seq_lengths[#row.seq_lengths + 1], room = length, room - length
      if taken[length] == #self.offsets[length] then
        table.remove(lengths, place)
      end
    end
    for at = 1, seq_length do
      row.attention_mask[at] = row.input_ids[at] and 1 or 0
      row.input_ids[at], row.labels[at] = row.input_ids[at] or pad_id, row.labels[at] or IGNORED
    end
    writer:add(row)
  end
end

return Packer
