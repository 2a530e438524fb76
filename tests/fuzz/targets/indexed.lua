-- An input is the four files of two fields, with a mark between them.
local Indexed = require("rille.data.indexed")
local format = require("rille.data.indexed.format")
local mutations = require("tests.fuzz.mutations")
local support = require("tests.support")

local MARK, FIELDS, folder = "<file>", { "input_ids", "labels" }, support.temp_path()
local TOKENIZER = { size = 100, decode = function(_, ids) return table.concat(ids) end }

local function field(kind, rows)
  local lengths, offsets, boundaries, data = {}, {}, { 0 }, ""
  for index, row in ipairs(rows) do
    lengths[index], offsets[index], boundaries[index + 1] = #row, #data, index
    data = data .. format.pack(format.TYPES[kind], row)
  end
  return string.pack(format.HEADER, format.MAGIC, format.VERSION, kind, #rows, #boundaries)
    .. format.pack("i4", lengths) .. format.pack("i8", offsets) .. format.pack("i8", boundaries)
    .. MARK .. data .. MARK
end

local ROWS = { { 1, 2, 3 }, {}, { 4, 5 } }

return {
  seeds = function()
    require("rille.fs").make_folder(folder)
    return { field(4, ROWS) .. field(4, { { -100, 2, 3 }, {}, { 4, 5 } }),
      field(8, ROWS) .. field(5, { { 7 }, { 8, 9 }, {} }), field(1, ROWS) .. field(7, ROWS) }
  end,
  -- Sets a field in place, since the format has no slack.
  mutate = function(input, random)
    local at, width = random(#input + 1), 1 << random(0, 3)
    return input:sub(1, at - 1) .. string.pack("<i8", mutations.integer(4, random)):sub(1, width)
      .. input:sub(at + width)
  end,
  read = function(input)
    local next_file = (input .. MARK:rep(4)):gmatch("(.-)" .. MARK)
    for _, name in ipairs(FIELDS) do
      for _, suffix in ipairs({ ".idx", ".bin" }) do
        local path = format.stem(folder .. "/data", name) .. suffix
        os.remove(path) -- to overwrite a file makes some file systems wait for the disk
        support.write(path, next_file())
      end
    end
    local source = Indexed.open(folder .. "/data")
    source.tokenizer = TOKENIZER
    for index = 1, source.count do
      source:digested(index)
      source:row(index)
    end
  end,
}
