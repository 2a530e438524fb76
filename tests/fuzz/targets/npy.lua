local mutations = require("tests.fuzz.mutations")
local npy = require("rille.series.npy")

local WORDS = { "'descr'", "'shape'", "'fortran_order'", "True", "False", "<f4", ">f8", "|b1",
  "<u8", "=i2", "<f2", "|O", "(", ")", ",", "L", "()", "(0,)", "(1,", "(2, 3, 4)" }

local function file_of(version, header, values)
  return "\x93NUMPY" .. string.pack(version == 1 and "<BBs2" or "<BBs4", version, 0, header)
    .. values
end

local function seed(version, descr, order, shape, bytes)
  return file_of(version, ("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }  \n")
    :format(descr, order, shape), ("\1\2\3\0"):rep(bytes // 4))
end

return {
  words = WORDS,
  seeds = function()
    return { seed(1, "<f4", "False", "3, 2", 24), seed(2, ">f8", "True", "2, 3", 48),
      seed(3, "|u1", "False", "24,", 24), seed(1, "<i8", "True", "1L, 3L", 24) }
  end,
  -- Changes the header, and keeps its length true.
  mutate = function(input, random)
    local header, values = input:match("({[^\n]*\n)(.*)")
    return header and file_of(random(2, 3), mutations.apply(header, random, nil, WORDS), values)
  end,
  read = function(_, path)
    npy.read(path).values:sum():item()
  end,
}
