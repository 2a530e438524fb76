local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local safetensors = require("rille.safetensors")
local support = require("tests.support")
local tensor = require("rille.tensor")

local DTYPES = { "BOOL", "U8", "I8", "I16", "F16", "BF16", "I32", "F32", "I64", "F8_E4M3", "F64" }
local WORDS = { '"dtype"', '"shape"', '"data_offsets"', '"__metadata__"', "null", "[]", "{}", "0,",
  "1,", "\\u0000", "\\ud800", "version h", table.unpack(DTYPES) }

local function seed(tensors)
  local path = support.temp_path()
  safetensors.write(path, tensors)
  return support.read(path)
end

-- A file of one tensor of any dtype and shape, whose offsets fit them.
local function one_tensor(bytes, random)
  local entry, count = { dtype = mutations.pick(DTYPES, random), shape = json.array() }, 1
  for axis = 1, random(0, 9) do
    entry.shape[axis] = random(4) == 1 and mutations.integer(0, random) or random(0, 3)
    count = count * entry.shape[axis]
  end
  entry.data_offsets = { 0, count * (tonumber(entry.dtype:match("%d+")) or 8) // 8 }
  return string.pack("<s8", json.encode({ w = entry }))
    .. bytes:rep(8):sub(1, math.max(0, entry.data_offsets[2]))
end

return {
  words = WORDS,
  seeds = function()
    local all = {}
    for index = 1, 9 do
      all["t" .. index] = tensor.ones({ 2, index % 3 + 1 }, { dtype = DTYPES[index]:lower() })
    end
    return { seed(all), seed({ scalar = tensor.ones({}), empty = tensor.ones({ 0, 4 }) }),
      seed({ cube = tensor.ones({ 2, 3, 2 }, { dtype = "bf16" }) }) }
  end,
  mutate = function(input, random)
    local is_whole, header, after = pcall(string.unpack, "<s8", input)
    return random(4) == 1 and one_tensor(input, random) or is_whole
      and string.pack("<s8", mutations.apply(header, random, nil, WORDS)) .. input:sub(after)
  end,
  read = function(_, path)
    local file <close> = safetensors.open(path)
    for _, name in ipairs(file.names) do
      local shape = file.entries[name].shape
      file:read_part(name, 0, shape)
      file:read(name):to("f32"):sum():item()
      file:read_into(name, tensor.empty(shape, { dtype = "bf16" }))
    end
  end,
}
